"""Read a table from a CSV file or a DataFrame, and write one so that its text stays text."""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from io import BytesIO, TextIOWrapper
from itertools import groupby, islice, product
from pathlib import Path
from typing import TypeAlias, TypeGuard

import numpy as np
import orjson
import pandas as pd
from bs4 import UnicodeDammit

from weatherzoo.arguments import local_path
from weatherzoo.errors import WeatherZooError, abridged
from weatherzoo.runtime.files import atomic_output, check_output
from weatherzoo.tables.foreign import binary_format, text_format
from weatherzoo.tables.headers import SYNONYMS, Heading, read_header
from weatherzoo.tables.table import FORMULA, INDEX, MISSING, Table
from weatherzoo.tables.timestamps import TIME_COLUMNS, has_time

TableLike: TypeAlias = str | Path | pd.DataFrame

MAX_BYTES = 2 * 10**9  # All of IBTrACS is a sixth of this.
MAX_TITLE_LINES = 100
CHUNK_CELLS = 2**22
WRITTEN_CELLS = 2**18  # So many are formatted at once.
SEPARATORS = ",;\t|"
# A file with one of the later suffixes is taken for a table so that its refusal names the cause.
SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".psv", ".csv.gz", ".parquet", ".xlsx", ".xls", ".bufr")

_NUMBERS = re.compile(r"-?[\d.]+(, *-?[\d.]+)+")  # A region such as -10,0,-40,30 is no formula.
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_MEASURED = re.compile(r"\s*(?!1\s*$)[-+]?[\d.,]+\s*")  # A number, other than the unit "1".


def is_table(given: object) -> TypeGuard[TableLike]:
    """Tell whether an argument that could also be gridded data, or a place, is a table."""
    is_named = isinstance(given, str | Path) and str(given).lower().endswith(SUFFIXES)
    return is_named or isinstance(given, pd.DataFrame)


def read_table(
    given: TableLike,
    required: Sequence[str],
    optional: Collection[str] | None = None,
    synonyms: Mapping[str, str] = SYNONYMS,
) -> Table:
    """Load the `required` and the `optional` columns of a CSV file or a DataFrame, or else all.

    The header is the first line with the required names, in any case. The name `time` stands for
    any columns that `read_times` takes. Units follow a name in brackets, or fill the next row.
    Empty rows, and repeats of the header, are left out.
    """
    known = {*required, *(optional or ()), *([] if optional is not None else synonyms.values())}
    if "time" in known:
        known.update(TIME_COLUMNS)

    def headings_of(words: Iterable[object]) -> list[Heading]:
        return read_header(words, known, synonyms)

    def lacking(words: Iterable[object]) -> list[str]:
        names = {heading.name for heading in headings_of(words)}
        names |= {"time"} if has_time(names) else set()
        return [name for name in required if name not in names]

    if isinstance(given, pd.DataFrame):
        label, lines, frame = "The table", [], _with_index(given)
        words = list(frame.columns)
    else:
        label, data = str(given), _read_utf8(local_path(given))
        lines = [line[: csv.field_size_limit()] for line in islice(_lines(data), MAX_TITLE_LINES)]
        line, separator, words = _find_header(lines, lacking)
    if lacking(words) == ["time"] and headings_of(words)[0].name == INDEX:
        words[0] = "time"  # pandas wrote an index of times, which had no name.
    if absent := lacking(words):
        raise WeatherZooError(_why_no_header(label, absent, words, lines))

    headings = headings_of(words)
    positions: dict[str, int] = {}
    for at, (name, _) in enumerate(headings):
        if name and (optional is None or name in known):
            positions.setdefault(name, at)
    if isinstance(given, pd.DataFrame):
        cells = frame.iloc[:, list(positions.values())].set_axis(range(1, len(frame) + 1))
    else:
        cells = _read_cells(label, data, line, separator, len(words), list(positions.values()))
        cells = _without_repeated_header(cells, words)
    cells = _without_empty_rows(cells.set_axis(list(positions), axis=1))
    units = {name: headings[at].units for name, at in positions.items()}
    if len(cells) and _is_row_of_units(cells.iloc[0].dropna(), required):
        below = {name: cell.strip("# ") for name, cell in cells.iloc[0].items() if _is_word(cell)}
        units = {name: stated or below.get(name, "") for name, stated in units.items()}
        cells = cells[1:]
    if cells.empty:
        raise WeatherZooError(f"{label} has no rows below its header.")
    units = {name: stated for name, stated in units.items() if stated.strip("- ")}
    return Table(label, cells, units, tuple(heading.name for heading in headings))


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Turn the levels of an index into columns, if they have names of their own or hold times."""
    for level, name in enumerate(frame.index.names):
        labels = frame.index.get_level_values(level)
        if name is None and isinstance(labels, pd.DatetimeIndex):
            names = [heading.name for heading in read_header(frame.columns, TIME_COLUMNS, SYNONYMS)]
            name = None if has_time(names) else "time"
        if name is not None and name not in frame.columns:
            frame = frame.assign(**{str(name): labels.array})
    return frame


def _read_utf8(path: Path) -> bytes:
    """Return a text file's content, encoded as UTF-8."""
    if not path.is_file():
        raise WeatherZooError(f"There is no file {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise WeatherZooError(f"{path} is over the limit of {MAX_BYTES / 1e9:g} GB for a table.")
    if not (raw := path.read_bytes()):
        raise WeatherZooError(f"{path} is empty.")
    if other := binary_format(raw):
        raise WeatherZooError(f"{path} is not CSV, but {other}.")
    text = UnicodeDammit(raw, user_encodings=["utf-8", "cp1252"]).unicode_markup
    del raw
    return str(text).encode()


def _lines(data: bytes) -> TextIOWrapper:
    return TextIOWrapper(BytesIO(data), "utf-8")


def _find_header(
    lines: list[str], lacking: Callable[[list[str]], list[str]]
) -> tuple[int, str, list[str]]:
    """Find the header: the first line that lacks the fewest of the required columns.

    Returns its line number, its separator and its words.
    """
    best: tuple[int, str, list[str]] = 0, SEPARATORS[0], [""]
    fewest = None
    for (number, line), separator in product(enumerate(lines), SEPARATORS):
        words = next(csv.reader([line], delimiter=separator, skipinitialspace=True)) or [""]
        if (count := len(lacking(words))) == 0:
            return number, separator, words
        if fewest is None or count < fewest:
            best, fewest = (number, separator, words), count
    return best


def _why_no_header(label: str, absent: list[str], words: list, lines: list[str]) -> str:
    if other := text_format(lines):
        return f"{label} is not CSV with a header, but seems to be {other}."
    return (
        f"{label} lacks the columns {', '.join(absent)}. Its header has "
        f"{abridged(f'{word!s:.30}' for word in words) or 'nothing'}. Rename or add them, as with "
        "pandas.read_csv(FILE).rename(columns=...).assign(...)."
    )


def _read_cells(
    label: str, data: bytes, line: int, separator: str, width: int, columns: list[int]
) -> pd.DataFrame:
    """Read some columns of the rows below the header, whose `line` counts from 0."""
    file = _lines(data)
    for _ in range(line):
        file.readline()
    try:
        # `usecols` would let a row with too many cells pass, so the columns are chosen afterwards.
        parts = pd.read_csv(
            file,
            sep=separator,
            names=range(width + 1),
            dtype=object,
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=True,
            skip_blank_lines=False,
            chunksize=max(1, CHUNK_CELLS // width),
        )
        cells = pd.concat(part[[*columns, width]] for part in parts)[1:]
    except ValueError as error:
        _refuse_stray_quotes(label, data, line, separator, width)
        raise WeatherZooError(f"{label} is not a table ({str(error).strip()}).") from error
    if b'"' in data and line + 1 + len(cells) < sum(1 for _ in _lines(data)):
        _refuse_stray_quotes(label, data, line, separator, width)
    cells.index += line + 1
    if len(long := cells[width].dropna()):
        raise WeatherZooError(f"{label}, row {long.index[0]}, has more cells than the header.")
    return cells[columns]


def _refuse_stray_quotes(label: str, data: bytes, line: int, separator: str, width: int) -> None:
    """Refuse a quoted cell that runs over several lines and holds what should be a row."""
    rows = csv.reader(islice(_lines(data), line, None), delimiter=separator, skipinitialspace=True)
    number = line
    try:
        for number, cells in enumerate(rows, line + 1):  # noqa: B007
            long = [cell for cell in cells if "\n" in cell]
            if long and (len(cells) != width or long[0].count(separator) >= width - 1):
                break
        else:
            return
    except csv.Error:  # The cell is longer than any real one.
        number += 1
    raise WeatherZooError(
        f'{label}, row {number}, has a quote (") that is not closed, and would swallow the rows '
        "below it. Close or remove it."
    )


def _without_repeated_header(cells: pd.DataFrame, words: list[str]) -> pd.DataFrame:
    """Leave out the copies of the header in files that were joined end to end."""
    copies = cells
    for at in reversed(cells.columns[-2:]):
        copies = copies[copies[at].to_numpy() == words[at]]
    return cells.drop(copies.index) if len(copies) else cells


def _without_empty_rows(cells: pd.DataFrame) -> pd.DataFrame:
    empty = cells
    for name in cells:
        empty = empty[empty[name].isna()]
    return cells.drop(empty.index) if len(empty) else cells


def _is_word(cell: object) -> bool:
    return isinstance(cell, str) and not _MEASURED.fullmatch(cell)


def _is_row_of_units(row: pd.Series, required: Sequence[str]) -> bool:
    """Tell whether a row states units: its filled cells are words, and not times or places.

    A position that was added to a DataFrame fills this row too, so beside a time it may be there.
    """
    is_time, is_key = row.index.isin(TIME_COLUMNS), row.index.isin([*required, *TIME_COLUMNS])
    keys = [str(cell).strip("- ") for cell in row[is_time if is_time.any() else is_key]]
    if any(re.search(r"\d", key) for key in keys):
        return False
    are_missing = any(keys) and all(MISSING.fullmatch(key) for key in keys)
    return not are_missing and all(_is_word(cell) or cell == 1 for cell in row[~is_key])


def as_csv(table: pd.DataFrame) -> str:
    """Format a table as CSV, with an apostrophe before text that would run as a formula."""
    return "".join(_blocks_of_lines(table))


def check_csv(path: Path, overwrite: bool, inputs: Iterable[object]) -> None:
    """Refuse an output that is not named .csv, or that may not be written."""
    if path.suffix.lower() != ".csv":
        raise WeatherZooError(f"The name {path} must end in .csv.")
    check_output(path, overwrite, inputs)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table to a CSV file, which appears only when it is complete."""
    with atomic_output(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(_blocks_of_lines(table))


def _blocks_of_lines(table: pd.DataFrame) -> Iterator[str]:
    """Yield the header and then the rows. `DataFrame.to_csv` would take ten times as long."""
    yield ",".join(map(_field, table.columns)) + "\n"
    block_size = max(1, WRITTEN_CELLS // max(1, table.shape[1]))
    for first in range(0, len(table), block_size):
        block, fields = table.iloc[first : first + block_size], []
        for dtype, neighbours in groupby(block.items(), lambda item: item[1].dtype):
            columns = [column for _, column in neighbours]
            if dtype in (np.float32, np.float64) and not np.isinf(columns).any():
                fields.append(_joined_numbers(np.column_stack(columns)))
            else:
                fields += map(_fields, columns)
        yield "\n".join(map(",".join, zip(*fields, strict=True))) + "\n"


def _joined_numbers(numbers: np.ndarray) -> list[str]:
    """Format each row with the fewest digits that give its numbers back. NaN stays empty."""
    rows = orjson.dumps(np.ascontiguousarray(numbers), option=orjson.OPT_SERIALIZE_NUMPY)
    return rows.decode()[2:-2].replace("null", "").split("],[")


def _fields(column: pd.Series) -> list[str]:
    """Format a column's cells. Times, names and counts repeat, so each is formatted once."""
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
        return list(map(_field, column))
    codes, distinct = column.factorize()
    if isinstance(distinct, pd.DatetimeIndex):
        texts = list(distinct.strftime("%Y-%m-%dT%H:%M:%S"))
    else:
        texts = list(map(_field, distinct.array))
    return np.array([*texts, ""], object)[codes].tolist()  # A missing cell has the code -1.


def _field(cell: object) -> str:
    """Format one cell, in quotes if it needs them."""
    if pd.isna(cell) is True:
        return ""
    text = str(cell)
    if isinstance(cell, str) and FORMULA.match(text) and not _NUMBERS.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
