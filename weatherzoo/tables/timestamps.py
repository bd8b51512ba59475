"""Read the times of a table's rows, from the usual columns and spellings."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from functools import lru_cache, partial

import numpy as np
import pandas as pd

from weatherzoo.errors import WeatherZooError
from weatherzoo.tables.table import MISSING, Table

# The columns that may hold a whole time or a date. The first that a table has is used.
STAMPS = (
    *("valid_time", "time", "iso_time", "datetime", "date_time", "date/time", "timestamp"),
    *("valid", "observation_time", "obs_time", "date"),
)
DATE_PARTS = ("year", "month", "day")
# By column: its length in seconds, and how many of it make up the next larger part.
CLOCK_PARTS = {"hour": (3600, 24), "minute": (60, 60), "second": (1, 60)}
ZONES = ("timezone", "time_zone", "tz", "utc_offset")
LEADS = ("step", "lead_time", "prediction_timedelta")
TIME_COLUMNS = (*STAMPS, *DATE_PARTS, *CLOCK_PARTS, *ZONES, *LEADS)

DATES = (
    *("%d.%m.%Y", "%d.%m.%y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y"),
    *("%b %d, %Y", "%B %d, %Y"),
)
DAY_FIRST = (*DATES, "%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y")
MONTH_FIRST = (*DATES, "%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y")
CLOCKS = ("", "%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p", "%I %p")

_ADVICE = "Write times like 2026-02-01T06:00"
_UTC = re.compile(r"\s*\(?(UTC|GMT|Z)\)?$", re.IGNORECASE)
_ZONED = re.compile(r"(UTC\)?|GMT\)?|Z|:\d\d(\.\d+)? ?[-+]\d\d(:?\d\d)?)$", re.IGNORECASE)
_DIGITS = re.compile(r"((?:1[89]|2[01])\d{6})[ T_:]?((?:\d\d){0,3})(?:\.0)?")
_YEAR_FIRST = re.compile(r"(1[7-9]|2[01])\d\d([-/.]\d\d?[-/.]\d|\d{4}[ T])")
_DATE_AND_CLOCK = re.compile(r"(.*?)(?:,?[ T](\d\d?(?::.*| [AP]M)))?", re.DOTALL | re.IGNORECASE)
_CLOCK = re.compile(r"\d\d?:\d\d.*|\d{1,6}(\.0)?\s*(Z|UTC|GMT|[AP]M)?", re.IGNORECASE)
# What a header may state of a time in UTC: the zone, a pattern such as yyyy-mm-dd, or a unit.
_IN_UTC = re.compile(
    r"|z|.*(utc|gmt)|(?!.*(local|l[sd]t)).*(yy|iso|hh).*"
    r"|h|hr|hours?|mm|mn|min|minutes?|s|sec|seconds?",
    re.IGNORECASE,
)


def has_time(names: Collection[str]) -> bool:
    """Whether a table with these columns gives its rows a time."""
    return any(name in names for name in STAMPS) or all(part in names for part in DATE_PARTS)


def read_times(table: Table, *others: str) -> pd.DataFrame:
    """Read a table's column `time`, if it has a time, and any of the `others` that it has.

    Times are UTC, to the second, with NaT where any part is missing. A time may be split into a
    date and a clock, or into its year, month, day, hour, minute and second.
    """
    for name in filter(table.__contains__, ("time", "hour", *others)):
        _require_utc(table, name)
    stamps = [name for name in STAMPS if name in table]
    has_date_parts = all(part in table for part in DATE_PARTS)
    has_clock = "time" in stamps and (len(stamps) > 1 or has_date_parts) and _holds_clocks(table)
    if has_clock:
        stamps.remove("time")
    stamp = stamps[0] if stamps else None
    found = _read_stamps(table, [name for name in (stamp, *others) if name and name in table])
    if stamp is None and not has_date_parts:
        return found

    times = _dates_from_parts(table) if stamp is None else found.pop(stamp)
    if has_clock:
        times = _with_part(table, times, "time", _clock_seconds(table, "time"), 86_400, 1)
    for name, (length, count) in CLOCK_PARTS.items():
        if name in table:
            seconds = _part_seconds(table, name)
            times = _with_part(table, times, name, seconds, length * count, length)
    _refuse_other_zones(table, "time" if has_clock else stamp)
    if stamp == "time" and not any(name in table for name in ("init", "init_time")):
        _refuse_leads(table)
    return found.assign(time=times)


def _require_utc(table: Table, name: str) -> None:
    if not _IN_UTC.fullmatch(table.units.get(name, "").strip()):
        raise WeatherZooError(
            f"{table.label} has {name} in {table.units[name]}. Give times in UTC, or with their "
            "offset, like 2026-02-01T07:00+01:00."
        )


def _first_text(table: Table, name: str) -> str:
    cells = (str(cell).strip() for cell in table.cells[name].dropna().head(100))
    return next((cell for cell in cells if not MISSING.fullmatch(cell)), "")


def _holds_clocks(table: Table) -> bool:
    """Whether the column `time` has only the time of day."""
    is_duration = table.cells["time"].dtype.kind == "m"
    return is_duration or bool(_CLOCK.fullmatch(_first_text(table, "time")))


def _read_stamps(table: Table, names: list[str]) -> pd.DataFrame:
    """Read columns of timestamps. One clear date, such as 31/01/2026, fixes the order for all."""
    for name in names:
        _require_utc(table, name)

    def read(dates: tuple[str, ...]) -> pd.DataFrame:
        return pd.DataFrame({name: _column(table, name, dates) for name in names}, rows)

    rows = table.cells.index
    found = other = read(DAY_FIRST)
    if any(_has_short_dates(table, name) for name in names):
        other, found = sorted([found, read(MONTH_FIRST)], key=lambda times: times.count().sum())
    for name in names:
        _require_read(table, name, found[name], f"is no time. {_ADVICE}")
    if other.count().sum() == found.count().sum():
        for name in names:
            is_clear = (found[name] == other[name]) | found[name].isna()
            table.require(is_clear, name, f"may have the day or the month first. {_ADVICE}")
    return found


def _has_short_dates(table: Table, name: str) -> bool:
    """Whether any cell is text that does not begin with its year."""
    cells = table.cells[name]
    if cells.dtype.kind != "O":
        return False
    return not all(_YEAR_FIRST.match(str(cell)) for cell in cells.dropna().unique())


def _require_read(table: Table, name: str, values: pd.Series, problem: str) -> None:
    """Refuse a cell that gave no value, unless it is empty or marks a missing one."""
    unread = table.cells[name][values.isna()].dropna()
    is_missing = unread.map(lambda cell: bool(MISSING.fullmatch(str(cell).strip())))
    table.require(is_missing.astype(bool), name, problem)


def _column(table: Table, name: str, dates: tuple[str, ...]) -> pd.Series:
    cells = table.column(name)
    if cells.dtype.kind == "M":
        utc = cells if cells.dt.tz is None else cells.dt.tz_convert(None)
        return utc.dt.round("s").astype("datetime64[ns]")
    return table.convert(name, partial(_times, dates=dates), "datetime64[ns]")


def _times(cells: list[str], dates: tuple[str, ...]) -> np.ndarray:
    """Parse ISO 8601, digits, or one of the formats `dates`. Anything else becomes NaT."""
    iso = [_as_iso(cell, dates) for cell in cells]
    times = pd.to_datetime(iso, format="ISO8601", utc=True, errors="coerce")
    return times.tz_localize(None).round("s").to_numpy("datetime64[ns]")


def _as_iso(cell: str, dates: tuple[str, ...]) -> str:
    if not cell[-1:].isdigit():
        cell = _UTC.sub("", cell)
    if digits := _DIGITS.fullmatch(cell):
        return f"{digits[1]}T{digits[2]:0<6}"
    is_year_first = bool(_YEAR_FIRST.match(cell))
    if is_year_first and cell[-1:] not in "Mm":
        return cell.replace("_", "T")
    parts = _DATE_AND_CLOCK.fullmatch(" ".join(cell.split()))
    assert parts is not None
    day = _parse(parts[1], ("%Y-%m-%d", "%Y/%m/%d") if is_year_first else dates)
    clock = _parse(parts[2] or "", CLOCKS)
    return f"{day.date()}T{clock.time()}" if day and clock and 1700 <= day.year < 2200 else ""


@lru_cache(2**16)
def _parse(text: str, forms: tuple[str, ...]) -> datetime | None:
    for form in forms:
        with suppress(ValueError):
            return datetime.strptime(text, form)
    return None


def _dates_from_parts(table: Table) -> pd.Series:
    parts = table.numbers(*DATE_PARTS)
    for name, (first, last) in {"year": (1700, 2200), "month": (1, 12), "day": (1, 31)}.items():
        is_right = parts[name].between(first, last) & (parts[name] % 1 == 0)
        table.require(is_right | parts[name].isna(), name, f"is not from {first} to {last}")
    whole = parts.dropna().astype(int)
    dates = pd.to_datetime(whole, errors="coerce").astype("datetime64[ns]")
    table.require(dates.notna(), "day", "is not a day of that month")
    return dates.reindex(parts.index)


def _part_seconds(table: Table, name: str) -> pd.Series:
    """Convert a column of hours, minutes or seconds to seconds. Hours may be written like 0630."""
    length, count = CLOCK_PARTS[name]
    if name == "hour" and re.search(r"[:a-zA-Z]|^\d{3}", _first_text(table, name)):
        return _clock_seconds(table, name)
    values = table.numbers(name)[name]
    if name == "hour" and values.max() >= 100:
        return _clock_seconds(table, name)
    table.require(values.between(0, count) | values.isna(), name, f"is not from 0 to {count}")
    return (values * length).round()


def _clock_seconds(table: Table, name: str) -> pd.Series:
    """Convert times of day, such as 06:30, 630 or 6:30 AM, to seconds since midnight UTC."""
    if table.cells[name].dtype.kind == "m":
        return table.column(name).dt.total_seconds().round()

    def read(cells: list[str]) -> np.ndarray:
        cells = [_UTC.sub("", cell).removesuffix(".0") for cell in cells]
        # Leading zeros are often lost, so the longest cell shows whether 30 is 00:30.
        width = max((len(cell) + len(cell) % 2 for cell in cells if cell.isdigit()), default=2)
        clocks = [cell.zfill(width) if cell.isdigit() else cell for cell in cells]
        stamps = [f"20000101 {c}" if c.isdigit() else f"2000-01-01 {c or '?'}" for c in clocks]
        seconds = (_times(stamps, ()) - np.datetime64("2000-01-01")) / np.timedelta64(1, "s")
        is_day_end = [bool(re.fullmatch(r"24(:?00)*", clock)) for clock in clocks]
        return np.where(is_day_end, 86_400, seconds)

    seconds = table.convert(name, read, float)
    _require_read(table, name, seconds, "is no time of day. Write it like 06:00")
    return seconds


def _with_part(
    table: Table, times: pd.Series, name: str, seconds: pd.Series, span: int, length: int
) -> pd.Series:
    """Add a column's `seconds` to times that lack that part, or else check that the two agree.

    The part counts in steps of `length` seconds, and begins anew every `span` seconds.
    """
    within = (times - pd.Timestamp(0)).dt.total_seconds() % span
    if not (within > 0).any():
        return times + pd.to_timedelta(seconds, "s")
    agrees = (within // length == seconds // length) | within.isna() | seconds.isna()
    table.require(agrees, name, "differs from the rest of the row's time. Keep one of the two")
    return times


def _refuse_other_zones(table: Table, stamp: str | None) -> None:
    """Refuse a column of time zones other than UTC, unless the times state their own."""
    if stamp is not None:
        is_aware = getattr(table.cells[stamp].dtype, "tz", None) is not None
        if is_aware or _ZONED.search(f"{_first_text(table, stamp)}{table.units.get(stamp, '')}"):
            return
    for name in filter(table.__contains__, ZONES):
        zones = table.text(name).dropna()
        is_utc = zones.str.fullmatch(r"(?i)(etc/)?(utc|gmt|z)|[-+]?0+([:.]0+)?").astype(bool)
        problem = "is not UTC. Give the times in UTC without this column, or with their offsets"
        table.require(is_utc, name, problem)


def _refuse_leads(table: Table) -> None:
    """Refuse a `time` beside leads, as in a forecast's DataFrame, where it is the initial time."""
    for name in filter(table.__contains__, LEADS):
        is_zero = ~table.text(name).dropna().str.contains("[1-9]").astype(bool)
        problem = "is a lead, so `time` may be the initial time. Give a column valid_time"
        table.require(is_zero, name, problem)
