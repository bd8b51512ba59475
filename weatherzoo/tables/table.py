"""A user's table with named columns, whose cells can be read as text or as numbers."""

import logging
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from weatherzoo.domain.limits import looks_like_fill
from weatherzoo.domain.units import Unit, conversion
from weatherzoo.errors import WeatherZooError, abridged
from weatherzoo.tables.foreign import is_packed

log = logging.getLogger(__name__)

MISSING = re.compile(r"|m|mm|#?n/?a|<na>|nan|nat|null|none|missing|[-–—]+|\*+|/+", re.IGNORECASE)
FORMULA = re.compile(r"\s*[=+\-@]")  # A spreadsheet would run text that begins like this.
INDEX = "index"  # The name of a first column that has none, as pandas writes its index.
MAX_NAMED_COLUMNS = 40

# By column: the greatest size in degrees, and the positive and the negative direction.
_POSITIONS = {"latitude": (90, "north", "south"), "longitude": (360, "east", "west")}
# By decimal mark: a number whose thousands are set apart.
_GROUPED = {
    ".": re.compile(r"[-+−]?[1-9]\d{0,2}([,\s'\u2019]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+−]?[1-9]\d{0,2}([.\s'\u2019]\d{3})+(,\d*)?"),
}


@dataclass(frozen=True)
class Table:
    """A table as the user gave it, which remembers the columns that have been read.

    Ask for all its numbers in one call. Then one cell, such as 12,5, can show how the others
    are meant.
    """

    label: str  # The table's name in messages.
    cells: pd.DataFrame  # Names are in lower case. The index numbers rows as a spreadsheet does.
    units: dict[str, str]  # By column, where the header or the row below it states them.
    header: tuple[str, ...]  # Every column's name, including repeats and those that are not loaded.
    used: set[str] = field(default_factory=lambda: {"", INDEX})

    def __contains__(self, name: str) -> bool:
        return name in self.cells

    def rows(self, is_chosen: np.ndarray) -> Self:
        """Return a table with only some of the rows."""
        return self if is_chosen.all() else replace(self, cells=self.cells[is_chosen])

    def column(self, name: str) -> pd.Series:
        """Return a column's cells as they were given, and note that the column has been used."""
        if self.header.count(name) > 1:
            raise WeatherZooError(f"{self.label} has several columns for {name}. Keep one.")
        self.used.add(name)
        return self.cells[name]

    def convert(self, name: str, convert: Callable, dtype: type | str) -> pd.Series:
        """Convert a column by a function that gets a list of its distinct cells' texts."""
        codes, cells = pd.factorize(self.column(name), size_hint=1)
        values = np.array(convert([str(cell).strip() for cell in cells.tolist()]), dtype)
        converted = pd.api.extensions.take(values, codes, allow_fill=True)
        return pd.Series(converted, self.cells.index, values.dtype)

    def text(self, name: str) -> pd.Series:
        """Read a column as text, with NaN for an empty cell."""
        return self.convert(name, lambda cells: [plain_text(c) or np.nan for c in cells], object)

    def numbers(self, *names: str, with_trace: Collection[str] = ()) -> pd.DataFrame:
        """Read those of the columns that exist, as finite floats with NaN for a missing value.

        A `latitude` is in degrees north and a `longitude` in degrees east, whatever the table
        states. In the columns `with_trace`, a trace of rain, `T`, is 0.
        """
        names = tuple(name for name in dict.fromkeys(names) if name in self)
        plain = {name: _plain_numbers(self.column(name)) for name in names}
        has_comma = any(self._cells_with(",", name) for name in names if plain[name] is None)
        mark = self._decimal_mark(names) if has_comma else "."
        found = {}
        for name in names:
            values = plain[name]
            if values is None or (mark == "," and self.cells[name].dtype.kind not in "iuf"):
                values = self._spelled_numbers(name, mark, name in with_trace)
            if np.isinf(values).any():
                self._refuse_text(name, np.isinf(values))
            found[name] = self._degrees(name, values) if name in _POSITIONS else values
        return pd.DataFrame(found, self.cells.index, copy=False)

    def unit(self, name: str, wanted: str, unstated: str) -> Unit:
        """Return the conversion of a column to the units `wanted`. `unstated` is the default."""
        stated = self.units.get(name, unstated)
        if (unit := conversion(stated, wanted)) is None:
            raise WeatherZooError(
                f"{self.label} has {name} in '{stated}', which cannot be converted to {wanted}."
            )
        return unit

    def require(self, is_right: pd.Series, name: str, problem: str) -> None:
        """Refuse the table unless every cell of a column passes, and name the first that fails."""
        wrong = is_right.index[~is_right]
        if wrong.empty:
            return
        cell = self.cells.at[wrong[0], name]
        shown = "an empty cell" if pd.isna(cell) else f"'{cell!s:.60}'"
        others = f" Other such rows: {abridged(wrong[1:], 5)}." if len(wrong) > 1 else ""
        raise WeatherZooError(f"{self.label}, row {wrong[0]}, {name}: {shown} {problem}.{others}")

    def require_degrees(self, places: pd.DataFrame) -> None:
        """Refuse a row of the table's `numbers` that lies off the globe."""
        for name, (limit, _, _) in _POSITIONS.items():
            is_right = places[name].abs() <= limit
            self.require(is_right, name, f"is not from -{limit} to {limit} degrees")

    def report_unused(self, also: Sequence[str] = (), expected: Collection[str] = ()) -> None:
        """Warn once of all the columns that were never read, except those in `expected`."""
        unused = [name for name in self.header if name not in self.used and name not in expected]
        if names := dict.fromkeys([*unused, *also]):
            listed = abridged(names, MAX_NAMED_COLUMNS)
            log.warning("%s: the columns %s are not used.", self.label, listed)

    def _spelled_numbers(self, name: str, mark: str, has_trace: bool) -> np.ndarray:
        def read(cell: str) -> float:
            if has_trace and cell.lower() in ("t", "tr", "trace"):
                return 0
            if name in _POSITIONS:
                return self._position(name, cell, mark)
            return _number(cell, mark)

        return self.convert(name, lambda cells: [*map(read, cells)], float).to_numpy()

    def _position(self, name: str, cell: str, mark: str) -> float:
        """Read a cell such as `60.5W`, counted in the direction that the header states."""
        _, positive, negative = _POSITIONS[name]
        letter = cell[-1:].lower()
        if letter not in (positive[0], negative[0]) or MISSING.fullmatch(cell):
            return _number(cell.removesuffix("°"), mark)
        degrees = _number(cell[:-1].rstrip("° "), mark)
        if degrees < 0:
            return np.inf
        return degrees * (1 if letter == positive[0] else -1) * np.sign(self._degree_scale(name))

    def _degree_scale(self, name: str) -> float:
        """Return the factor from a position's stated units to degrees north or east."""
        _, positive, negative = _POSITIONS[name]
        stated = self.units.get(name, "")
        word = re.sub(r"decimal|deg(rees?)?|^dd$|wgs ?84|[°º_ .]", "", stated.lower())
        scales: dict[str, float] = {
            "": 1,
            positive: 1,
            positive[0]: 1,
            negative: -1,
            negative[0]: -1,
        }
        scales |= dict.fromkeys(("rad", "radian", "radians"), 180 / math.pi)
        if word not in scales:
            raise WeatherZooError(f"{self.label} has {name} in '{stated}'. Give it in degrees.")
        return scales[word]

    def _degrees(self, name: str, written: np.ndarray) -> np.ndarray:
        """Bring positions to degrees north or east. A fill value off the globe is missing."""
        degrees = written * self._degree_scale(name)
        beyond = np.flatnonzero(np.abs(degrees) > _POSITIONS[name][0])
        degrees[beyond[looks_like_fill(written[beyond])]] = np.nan
        return degrees

    def _refuse_text(self, name: str, is_text: np.ndarray) -> None:
        problem = "is not a number"
        if is_packed(str(self.cells[name].iloc[is_text.argmax()]).strip()):
            problem += (
                ", but seems to be a value with its flag, as in NOAA's ISD. Take the values with "
                "column.str.split(',').str[0].astype(float) / 10"
            )
        self.require(pd.Series(~is_text, self.cells.index), name, problem)

    def _cells_with(self, mark: str, name: str) -> list[str]:
        """Return the distinct cells of a column that are text and hold a decimal mark."""
        if self.cells[name].dtype.kind in "iuf":
            return []
        distinct = self.cells[name].unique().tolist()
        return [cell for cell in distinct if isinstance(cell, str) and mark in cell]

    def _decimal_mark(self, names: Sequence[str]) -> str:
        """Decide between a decimal point and a comma, by the first column that is unambiguous."""
        for name in names:
            for mark, other in (",.", ".,"):
                cells = self._cells_with(mark, name)
                if not all(_GROUPED[other].fullmatch(cell.strip()) for cell in cells):
                    return mark
        problem = "may have a decimal comma or a comma between thousands. Write it without a comma"
        for name in names:
            self.require(~self.cells[name].isin(self._cells_with(",", name)), name, problem)
        return "."


def _plain_numbers(cells: pd.Series) -> np.ndarray | None:
    """Read a column as floats, or return None unless each cell is empty or a plain number."""
    if cells.dtype.kind not in "mM":
        with suppress(ValueError, TypeError):
            return cells.astype(float).to_numpy()
    return None


def _number(cell: str, mark: str) -> float:
    """Read a number with the decimal mark `mark`. Infinity stands for text that is no number."""
    is_flagged = "," in cell and cell[:2] in ("+0", "-0") and cell[2:3].isdigit()
    if not is_flagged and (mark == "." or "." not in cell):
        with suppress(ValueError):
            return float(cell.replace(mark, ".").replace("−", "-"))
    if _GROUPED[mark].fullmatch(cell):
        return _number(re.sub(rf"[^-−\d{mark}]", "", cell), mark)
    return np.nan if MISSING.fullmatch(cell) else np.inf


def plain_text(cell: str) -> str:
    """Strip a cell's spaces and any apostrophe that guards a formula, and normalise its accents."""
    cell = unicodedata.normalize("NFC", cell.strip())
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell, 1) else cell
