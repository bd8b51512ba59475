"""Tables as CSV in which a name stays a name, also in a spreadsheet."""

import re
from pathlib import Path

import pandas as pd

from weatherzoo.runtime.files import atomic_output

_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBERS = re.compile(r"-?[\d.]+(, *-?[\d.]+)+")  # a region such as -10,0,-40,30 computes nothing


def as_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    table = table.apply(lambda column: column.map(_as_text) if column.dtype.kind == "O" else column)
    return table.rename(columns=_as_text).to_csv(
        index=False, lineterminator="\n", date_format="%Y-%m-%dT%H:%M:%S"
    )


def write_csv(table: pd.DataFrame, path: Path) -> None:
    with atomic_output(path) as draft:
        draft.write_text(as_csv(table), encoding="utf-8")


def _as_text(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBERS.fullmatch(cell):
        return f"'{cell}"
    return cell
