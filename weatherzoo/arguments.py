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
    """One flat list of the values. Text, tables and xarray's objects are single values."""
    values = []
    for one in given:
        is_several = isinstance(one, Iterable) and not (
            isinstance(one, str) or hasattr(one, "dims") or hasattr(one, "columns")
        )
        values += list(one) if is_several else [one]
    return values


def as_words(given: Names | Levels | None) -> list[str]:
    """The words of `z,msl`, `z msl` or `["z", "msl"]`."""
    if given is None:
        return []
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return [word for item in items for word in str(item).replace(",", " ").split()]


def local_path(given: str | os.PathLike[str]) -> Path:
    """Make a path with `~` expanded. As in a shell, the home of an unknown user stays as typed."""
    return Path(os.path.expanduser(given))  # noqa: PTH111
