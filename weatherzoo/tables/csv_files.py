"""Tables as CSV: read as spreadsheets save them, and written so that a name stays a name."""

import csv
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from itertools import islice, product
from pathlib import Path
from typing import TypeAlias, TypeGuard

import numpy as np
import pandas as pd
from bs4 import UnicodeDammit

from weatherzoo.errors import WeatherZooError, abridged
from weatherzoo.runtime.files import atomic_output, check_output

TableLike: TypeAlias = str | Path | pd.DataFrame

MAX_BYTES = 2 * 10**9  # all of IBTrACS is a sixth of this
MAX_TITLE_LINES = 100
ENCODINGS = ["utf-8", "cp1252"]  # of a file with no byte-order mark
BINARY = (b"PK\x03\x04", b"\xd0\xcf", b"\x1f\x8b", b"\x89HDF")  # workbooks, gzip and netCDF
SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
SEPARATORS = ",;\t|"
SYNONYMS = {"lat": "latitude", "lon": "longitude", "long": "longitude"}
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "-"}
DATES = ("%d.%m.%Y", "%d.%m.%y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y")
DAY_FIRST = (*DATES, "%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y")
MONTH_FIRST = (*DATES, "%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y")
CLOCKS = ("", "%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p")

_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBERS = re.compile(r"-?[\d.]+(, *-?[\d.]+)+")  # a region such as -10,0,-40,30 computes nothing
_NAME_AND_UNITS = re.compile(r"(.*?)\s*(?:[\[(](.*)[\])])?", re.DOTALL)
_DATE_AND_CLOCK = re.compile(r"(.*?)(?:,?[ T](\d\d?:.*))?", re.DOTALL)
_YEAR_FIRST = re.compile(r"(1[7-9]|2[01])\d\d([-/.]\d\d?[-/.]\d|\d{4})")
# By decimal mark: a number whose thousands are set apart.
_GROUPED = {
    ".": re.compile(r"[-+−]?[1-9]\d{0,2}([,\s'\u2019]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+−]?[1-9]\d{0,2}([.\s'\u2019]\d{3})+(,\d*)?"),
}


@dataclass(frozen=True)
class Table:
    """A user's table. Ask for all its numbers at once, and likewise for all its times.

    Then one cell, such as 12,5 or 31/01/2026, can show how the others are meant.
    """

    label: str
    cells: pd.DataFrame  # as given, under lower-case names; the index is a spreadsheet's row
    units: dict[str, str]  # by column, where the header or the row below it states them

    def __contains__(self, name: str) -> bool:
        return name in self.cells

    def text(self, name: str) -> pd.Series:
        return self._convert(name, lambda cells: [_from_text(cell) for cell in cells], object)

    def numbers(self, *names: str) -> pd.DataFrame:
        """Finite floats, with NaN for an empty cell. Absent columns are passed over."""
        found = self.cells.filter(names)
        written = [name for name in found if found[name].dtype.kind not in "iuf"]
        mark = self._decimal_mark(written)
        for name in written:
            found[name] = self._convert(
                name, lambda cells: [_number(c, mark) for c in cells], float
            )
        for name in found:
            self.require(~np.isinf(found[name].astype(float)), name, "is not a number")
        return found.astype(float)

    def times(self, *names: str) -> pd.DataFrame:
        """UTC, to the second, with NaT for an empty cell. Absent columns are passed over."""
        given = self.cells.filter(names)
        for name in given:
            if not re.search(r"^$|^z$|utc$|gmt$|yy|iso", self.units.get(name, "").lower()):
                raise WeatherZooError(
                    f"{self.label} has {name} in {self.units[name]}. Give times in UTC, or with "
                    "their offset, like 2026-02-01T07:00+01:00."
                )

        def read(name: str, dates: tuple[str, ...]) -> pd.Series:
            return self._convert(name, lambda cells: _times(cells, dates), "datetime64[ns]")

        readings = [
            pd.DataFrame({name: read(name, dates) for name in given}, given.index)
            for dates in (DAY_FIRST, MONTH_FIRST)
        ]
        other, found = sorted(readings, key=lambda reading: reading.count().sum())
        advice = "Write times like 2026-02-01T06:00"
        for name in given:
            self.require(found[name].notna() | given[name].isna(), name, f"is no time. {advice}")
        for name in given if other.count().sum() == found.count().sum() else ():
            is_clear = (found[name] == other[name]) | given[name].isna()
            self.require(is_clear, name, f"may have the day or the month first. {advice}")
        return found

    def require(self, is_right: pd.Series, name: str, problem: str) -> None:
        """Refuse the table, and name the first cell of a column that is not right."""
        if len(wrong := is_right.index[~is_right]):
            cell = self.cells.at[wrong[0], name]
            shown = "an empty cell" if pd.isna(cell) else f"'{cell!s:.60}'"
            more = f" Other such rows: {abridged(wrong[1:], 5)}." * (len(wrong) > 1)
            raise WeatherZooError(f"{self.label}, row {wrong[0]}, {name}: {shown} {problem}.{more}")

    def require_degrees(self, places: pd.DataFrame) -> None:
        """Refuse a row of its `numbers` that lies off the globe."""
        for name, limit in (("latitude", 90), ("longitude", 360)):
            is_right = places[name].abs() <= limit
            self.require(is_right, name, f"is not from -{limit} to {limit} degrees")

    def _convert(self, name: str, convert: Callable, dtype: type | str) -> pd.Series:
        """Each distinct cell is converted once."""
        codes, cells = pd.factorize(self.cells[name])
        values = np.array(convert([str(cell).strip() for cell in cells.tolist()]), dtype)
        return pd.Series(pd.api.extensions.take(values, codes, allow_fill=True), self.cells.index)

    def _decimal_mark(self, names: Sequence[str]) -> str:
        """A mark is the decimal one if some cell has it where it cannot set thousands apart."""

        def cells_with(mark: str) -> Iterable[tuple[str, str]]:
            columns = ((name, self.cells[name].tolist()) for name in names)
            return ((name, c) for name, cells in columns for c in cells if mark in str(c))

        if not (first := next(iter(cells_with(",")), None)):
            return "."
        for mark, other in (",.", ".,"):
            if any(not _GROUPED[other].fullmatch(str(c).strip()) for _, c in cells_with(mark)):
                return mark
        name, cell = first
        problem = "may have a decimal comma or a comma between thousands. Write it without a comma"
        self.require(self.cells[name] != cell, name, problem)
        raise AssertionError


def is_table(given: object) -> TypeGuard[TableLike]:
    """Whether something that may also be gridded data, or a place, is meant as a table."""
    is_named = isinstance(given, str | Path) and Path(given).suffix.lower() in SUFFIXES
    return is_named or isinstance(given, pd.DataFrame)


def read_table(
    given: TableLike,
    required: Sequence[str],
    optional: Collection[str] | None = None,
    synonyms: Mapping[str, str] = SYNONYMS,
) -> Table:
    """A CSV file or a DataFrame, with the `required` columns and the `optional` ones, or else all.

    The header is the first line with the required names, in any case. Units follow a name in
    brackets, or fill the next row. Empty rows are left out.
    """

    def columns_in(header: Iterable[object]) -> dict[int, tuple[str, str]]:
        parts = (_NAME_AND_UNITS.fullmatch(_from_text(str(word))) for word in header)
        pairs = [("_".join(part[1].lower().split()), part[2] or "") for part in parts if part]
        own = {name for name, _ in pairs}
        pairs = [(n if synonyms.get(n, n) in own else synonyms.get(n, n), u) for n, u in pairs]
        wanted = {name for name, _ in pairs if name} if optional is None else {*required, *optional}
        return {at: pair for at, pair in enumerate(pairs) if pair[0] in wanted}

    def absent(header: Iterable[object]) -> list[str]:
        names = {name for name, _ in columns_in(header).values()}
        return [name for name in required if name not in names]

    if isinstance(given, pd.DataFrame):
        label, header = "The table", list(given.columns)
    else:
        label, (encoding, lines) = str(given), _first_lines(path := Path(given).expanduser())
        headers = {
            (line, separator): next(csv.reader([text], delimiter=separator, skipinitialspace=True))
            for (line, text), separator in product(enumerate(lines), SEPARATORS)
        }
        (line, separator), header = min(headers.items(), key=lambda one: len(absent(one[1])))
    if lacking := absent(header):
        raise WeatherZooError(f"{label} lacks the columns {', '.join(lacking)}.")
    columns = columns_in(header)
    names, units = [name for name, _ in columns.values()], dict(columns.values())
    if repeated := [name for name in units if names.count(name) > 1]:
        raise WeatherZooError(f"{label} has several columns for {', '.join(repeated)}. Keep one.")
    if isinstance(given, pd.DataFrame):
        cells = given.iloc[:, list(columns)].set_axis(range(1, len(given) + 1))
    else:
        cells = _read_cells(path, encoding, line, separator, len(header), list(columns))
    cells = cells.set_axis(names, axis=1).dropna(how="all")
    if len(cells) and not re.search(r"\d", str(cells.filter([*required, "time"]).values[0])):
        units |= {
            name: units[name] or str(one).strip() for name, one in cells.iloc[0].dropna().items()
        }
        cells = cells[1:]
    if cells.empty:
        raise WeatherZooError(f"{label} has no rows below its header.")
    return Table(label, cells, {name: one for name, one in units.items() if one.strip("- ")})


def _first_lines(path: Path) -> tuple[str, list[str]]:
    """A file's encoding, and the lines among which its header is."""
    if not path.is_file():
        raise WeatherZooError(f"There is no file {path}.")
    if not (size := path.stat().st_size):
        raise WeatherZooError(f"{path} is empty.")
    if size > MAX_BYTES:
        raise WeatherZooError(f"{path} is over the limit of {MAX_BYTES / 1e9:g} GB for a table.")
    if (raw := path.read_bytes()).startswith(BINARY):
        raise WeatherZooError(f"{path} is not text. Save it as CSV.")
    encoding = str(UnicodeDammit(raw, user_encodings=ENCODINGS).original_encoding)
    with path.open(encoding=encoding, errors="replace") as file:
        lines = [line[: csv.field_size_limit()] for line in islice(file, MAX_TITLE_LINES)]
    return encoding, [line.lstrip("\ufeff") for line in lines] or ["\n"]


def _read_cells(
    path: Path, encoding: str, line: int, separator: str, width: int, columns: list[int]
) -> pd.DataFrame:
    """Some columns of the rows below the header's `line`, which counts from 0."""
    with path.open(encoding=encoding, errors="replace") as file:
        for _ in range(line):
            file.readline()
        try:
            # `usecols` would let a row with too many cells pass, so the columns are chosen after.
            parts = pd.read_csv(
                file,
                sep=separator,
                names=range(width + 1),
                dtype=object,
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=True,
                skip_blank_lines=False,
                chunksize=max(1, 2**22 // width),
            )
            cells = pd.concat(part[[*columns, width]] for part in parts)[1:]
        except ValueError as error:
            raise WeatherZooError(f"{path} is not a table ({str(error).strip()}).") from error
    cells.index += line + 1
    if len(long := cells[width].dropna()):
        raise WeatherZooError(f"{path}, row {long.index[0]}, has more cells than the header.")
    return cells[columns]


def _number(cell: str, mark: str) -> float:
    """Infinity stands for what is no number."""
    if mark == "." or "." not in cell:
        with suppress(ValueError):
            return float(cell.replace(mark, ".").replace("−", "-"))
    if _GROUPED[mark].fullmatch(cell):
        return _number(re.sub(rf"[^-−\d{mark}]", "", cell), mark)
    return np.nan if cell.lower() in MISSING else np.inf


def _times(cells: list[str], dates: tuple[str, ...]) -> np.ndarray:
    """ISO 8601, or else one of the forms `dates`. NaT stands for what is no time."""
    iso = [cell if _YEAR_FIRST.match(cell) else _as_iso(cell, dates) for cell in cells]
    times = pd.to_datetime(iso, format="ISO8601", utc=True, errors="coerce")
    return times.tz_localize(None).round("s").to_numpy("datetime64[ns]")


def _as_iso(cell: str, dates: tuple[str, ...]) -> str:
    parts = _DATE_AND_CLOCK.fullmatch(" ".join(cell.split()))
    day, clock = parts and _parse(parts[1], dates), parts and _parse(parts[2] or "", CLOCKS)
    return f"{day.date()}T{clock.time()}" if day and clock and 1700 <= day.year < 2200 else ""


@lru_cache(2**16)
def _parse(text: str, forms: tuple[str, ...]) -> datetime | None:
    for form in forms:
        with suppress(ValueError):
            return datetime.strptime(text, form)
    return None


def as_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    table = table.apply(lambda column: column.map(_as_text) if column.dtype.kind == "O" else column)
    return table.rename(columns=_as_text).to_csv(
        index=False, lineterminator="\n", date_format="%Y-%m-%dT%H:%M:%S"
    )


def check_csv(path: Path, overwrite: bool, inputs: Iterable[object]) -> None:
    if path.suffix.lower() != ".csv":
        raise WeatherZooError(f"The name {path} must end in .csv.")
    check_output(path, overwrite, inputs)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    with atomic_output(path) as draft:
        draft.write_text(as_csv(table), encoding="utf-8")


def _as_text(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBERS.fullmatch(cell):
        return f"'{cell}"
    return cell


def _from_text(cell: str) -> str:
    """Undo `_as_text`. Accents get one spelling, whichever system wrote them."""
    cell = unicodedata.normalize("NFC", cell.strip())
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell
