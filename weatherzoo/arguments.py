"""Arguments that users may give as one value, as a list, or as text with commas."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

if TYPE_CHECKING:
    import xarray as xr

Source: TypeAlias = Union[str, Path, "xr.Dataset"]
Sources: TypeAlias = Source | Sequence[Source]
Names: TypeAlias = str | Iterable[str]
Levels: TypeAlias = str | float | Iterable[str | float]


def as_list(*given: Any) -> list:
    """Join single values and lists of values into one list.

    Text, DataFrames and xarray's objects count as single values. Only one level is flattened.
    """
    values = []
    for argument in given:
        is_several = isinstance(argument, Iterable) and not (
            isinstance(argument, str) or hasattr(argument, "dims") or hasattr(argument, "columns")
        )
        if is_several:
            values.extend(argument)
        else:
            values.append(argument)
    return values


def as_words(given: Names | Levels | None) -> list[str]:
    """Split `"z,msl"`, `"z msl"` or `["z", "msl"]` into a list of words. None gives no words."""
    if given is None:
        return []
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return [word for item in items for word in str(item).replace(",", " ").split()]


def local_path(given: str | os.PathLike[str]) -> Path:
    """Make a path with `~` expanded. As in a shell, the home of an unknown user stays as typed."""
    return Path(os.path.expanduser(given))  # noqa: PTH111
