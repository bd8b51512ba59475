"""A user's keyword arguments as keys of a config."""

import inspect
from collections.abc import Callable
from typing import Any, get_type_hints

from pydantic import Field


def config_keys(function: Callable[..., Any], after: int) -> dict[str, Any]:
    """Fields for pydantic's `create_model`: the named arguments that follow the first `after`.

    Text in an `Annotated` type is the key's description.
    """
    hints = get_type_hints(function, include_extras=True)
    keys = {}
    for argument in list(inspect.signature(function).parameters.values())[after:]:
        if argument.kind in (argument.KEYWORD_ONLY, argument.POSITIONAL_OR_KEYWORD):
            default = ... if argument.default is argument.empty else argument.default
            kind = hints.get(argument.name) or _kind_of(default)
            notes = [note for note in getattr(kind, "__metadata__", ()) if isinstance(note, str)]
            field = Field(default, description=" ".join(notes) or None, validate_default=True)
            keys[argument.name] = kind, field
    return keys


def _kind_of(default: Any) -> Any:
    """A config's values arrive as text, so an argument with no annotation follows its default."""
    if isinstance(default, tuple | list) and default:
        return tuple[_kind_of(default[0]), ...]  # type: ignore[misc]
    return Any if default is ... or default is None else type(default)
