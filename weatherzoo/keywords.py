"""Checks that a public function is called with keywords that it has, and values of their kinds."""

import inspect
import reprlib
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from functools import cache, wraps
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from weatherzoo.errors import WeatherZooError

Function = TypeVar("Function", bound=Callable[..., Any])

_KIND_NAMES: dict[Any, str] = {
    NoneType: "None",
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
    Callable: "a function",
    Mapping: "a dict",
    Iterable: "a list",
}


class CallError(WeatherZooError, TypeError):
    """A call with an unknown keyword or a value of the wrong kind. Python's own is a TypeError."""


def checks_keywords(function: Function) -> Function:
    """Make a function refuse unknown keywords, and values that do not fit their annotations.

    An unknown keyword is answered with the nearest known one. NumPy's numbers count as numbers,
    and any iterable but text counts as a list.
    """
    signature = inspect.signature(function)

    @wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        problems = [
            _unknown_keyword(name, signature)
            for name in keywords
            if name not in signature.parameters
        ]
        if not problems:
            given = signature.bind_partial(*arguments, **keywords).arguments
            problems = _wrong_kinds(given, signature, _annotations(function))
        if problems:
            raise CallError(f"{function.__name__}: {' '.join(problems)}")
        return function(*arguments, **keywords)

    return cast(Function, checked)


def _unknown_keyword(name: str, signature: inspect.Signature) -> str:
    known = [
        parameter.name
        for parameter in signature.parameters.values()
        if parameter.kind != parameter.VAR_POSITIONAL
    ]
    if nearest := get_close_matches(name, known, 1):
        return f"There is no keyword `{name}`. Did you mean `{nearest[0]}`?"
    return f"There is no keyword `{name}`. The keywords are {', '.join(known)}."


@cache
def _annotations(function: Callable[..., Any]) -> dict[str, Any]:
    """Resolve a function's annotations, some of which name xarray without importing it."""
    try:
        return get_type_hints(function)
    except NameError:
        import xarray

        return get_type_hints(function, localns={"xr": xarray})


def _wrong_kinds(
    given: Mapping[str, Any], signature: inspect.Signature, annotations: Mapping[str, Any]
) -> list[str]:
    """Describe each given value that does not fit its argument's annotation."""
    problems = []
    for name, value in given.items():
        kind = annotations[name]
        is_variadic = signature.parameters[name].kind == inspect.Parameter.VAR_POSITIONAL
        for item in value if is_variadic else [value]:
            if not _fits(item, kind):
                choices = " or ".join(dict.fromkeys(_describe(kind)))
                problems.append(f"`{name}` must be {choices}, not {reprlib.repr(item)}.")
    return problems


def _fits(value: Any, kind: Any) -> bool:
    """Tell whether a value is of an annotated kind."""
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if kind is Any:
        return True
    if origin in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if origin is Literal:
        return isinstance(value, str) and value in parts
    if _is_list(origin):
        if isinstance(value, list | tuple) and len(parts) == 1:
            return all(_fits(item, parts[0]) for item in value)
        # Looking into any other iterable might use it up.
        return isinstance(value, Iterable) and not isinstance(value, str)
    if origin is Path:
        return isinstance(value, PathLike)
    if origin in (bool, int, float):
        return _fits_number(value, origin)
    return isinstance(value, origin)


def _fits_number(value: Any, kind: type) -> bool:
    """Tell whether a value is a bool, int or float, as Python, NumPy or xarray holds it."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bool):
        return kind is bool
    return kind is not bool and isinstance(value, Integral if kind is int else Real)


def _is_list(kind: Any) -> bool:
    """Tell whether a type is a list, a tuple or one of their abstract base classes."""
    return kind in (list, tuple) or (
        kind.__module__ == "collections.abc" and issubclass(list, kind)
    )


def _describe(kind: Any) -> list[str]:
    """Name each alternative of an annotated kind in words."""
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType):
        return [words for part in parts for words in _describe(part)]
    if origin is Literal:
        return list(map(repr, parts))
    if _is_list(origin):
        origin = Iterable
    return [_KIND_NAMES.get(origin) or f"a {origin.__name__}"]
