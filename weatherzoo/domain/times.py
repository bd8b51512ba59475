"""Times and durations as users type them. Times are UTC; durations are whole hours."""

import re
from collections.abc import Iterable
from datetime import date, timedelta

import numpy as np
import pandas as pd

from weatherzoo.errors import WeatherZooError

HOUR = np.timedelta64(1, "h")
LEAD = "prediction_timedelta"  # the axis of a forecast's leads, as WeatherBench 2 names it
MAX_HOURS = 100 * 366 * 24
MAX_TIMES = 100_000
TOLERANCE, MAX_TOLERANCE_HOURS = "30min", 12  # between an observation and a valid time
WEATHER_MEMORY = 6 * 24 * HOUR  # how long one kind of weather, and so one kind of error, lasts
MATERIAL_SHARE = 0.02  # of a mean; a score against that mean is flattered by about as much
Time = str | date | np.datetime64
Duration = str | timedelta | np.timedelta64


def parse_hours(duration: Duration) -> int:
    """The hours in `6h`, `6H`, `5d`, `1.5 days` or a timedelta."""
    if isinstance(duration, timedelta | np.timedelta64):
        hours = pd.Timedelta(duration) / HOUR
    elif match := re.fullmatch(
        r"(\d+(?:\.\d+)?) *(h|hours?|d|days?)", str(duration).strip().lower()
    ):
        hours = float(match[1]) * (24 if match[2][0] == "d" else 1)
    else:
        raise WeatherZooError(f"'{duration}' is not a duration. Write it like 6h or 5d.")
    if not (0 < hours <= MAX_HOURS and hours == int(hours)):
        raise WeatherZooError(f"'{duration}' must be whole hours, from 1 hour to 100 years.")
    return int(hours)


def parse_tolerance(tolerance: Duration | int) -> np.timedelta64:
    """Read how far an observation may lie from a valid time: `30min`, `1h`, `0` or a timedelta."""
    text = str(tolerance).strip().lower()
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *(s|sec|second|min|minute|h|hour)s?", text)
    if isinstance(tolerance, timedelta | np.timedelta64):
        seconds = pd.Timedelta(tolerance).total_seconds()
    elif match:
        seconds = float(match[1]) * {"s": 1, "m": 60, "h": 3600}[match[2][0]]
    elif re.fullmatch(r"0+(\.0*)?", text):
        seconds = 0
    else:
        raise WeatherZooError(f"--tolerance is like 30min, 1h or 0, and not '{tolerance}'.")
    if not 0 <= seconds <= MAX_TOLERANCE_HOURS * 3600:
        raise WeatherZooError(f"--tolerance must be from 0 to {MAX_TOLERANCE_HOURS} h.")
    return np.timedelta64(round(seconds), "s")


def parse_time(time: Time) -> np.datetime64:
    """An ISO 8601 time as UTC. Other spellings are refused, since 01/02 is ambiguous."""
    given = time.strip() if isinstance(time, str) else time
    try:
        stamp = pd.to_datetime(given, format="ISO8601", utc=True)
        # pandas takes the words "now" and "today" in any format.
        if not (pd.isna(stamp) or str(given) in ("now", "today")):
            return stamp.tz_localize(None).as_unit("ns").to_datetime64()
    except (ValueError, TypeError):
        pass
    raise WeatherZooError(f"'{time}' is not a time. Write it like 2026-02-01 or 2026-02-01T06.")


def parse_period(period: str) -> tuple[np.datetime64, np.datetime64]:
    """The first and last moment of `START/END`. An end like 2026-01-31 or 2017 is taken whole."""
    _refuse_slashed_dates(period)
    parts = [part.strip() for part in period.split("/")]
    if len(parts) != 2:
        raise WeatherZooError(f"'{period}' is not a period. Write it like 2025-12-01/2026-01-28.")
    start, end = map(parse_time, parts)
    if not re.search(r"[T ]", parts[1]):
        end = parse_time(pd.Period(parts[1]).end_time.floor("s"))
    if end < start:
        raise WeatherZooError(f"The period '{period}' ends before it starts.")
    return start, end


def parse_when(when: Time) -> np.ndarray:
    """The times in `TIME` or `START/END/EVERY`; the end is read as in `parse_period`."""
    if not isinstance(when, str) or "/" not in when:
        return np.array([parse_time(when)])
    _refuse_slashed_dates(when)
    if when.count("/") != 2:
        raise WeatherZooError(
            f"'{when}' is neither a time like 2026-02-01T06 nor a series like "
            "2026-02-01/2026-02-25/24h."
        )
    period, _, every = when.rpartition("/")
    start, end = parse_period(period)
    # In seconds, since a span of over 292 years overflows in nanoseconds.
    first, last = (time.astype("datetime64[s]") for time in (start, end))
    step = parse_hours(every) * HOUR
    count = (last - first) // step + 1
    if count > MAX_TIMES:
        raise WeatherZooError(f"'{when}' is {count:,} times; the limit is {MAX_TIMES:,}.")
    return (first + step * np.arange(count)).astype("datetime64[ns]")


def parse_times(times: Time | Iterable[Time]) -> np.ndarray:
    """The times in one `WHEN` or in several, in the order given."""
    if isinstance(times, Time):
        return parse_when(times)
    # The items of a DataArray are DataArrays themselves.
    whens = list(np.ravel(times) if hasattr(times, "shape") else times)  # type: ignore[call-overload]
    if not whens:
        raise WeatherZooError("There is no time in the list. Give at least one.")
    return np.concatenate([parse_when(when) for when in whens])


def _refuse_slashed_dates(text: str) -> None:
    if re.search(r"(^|[/ ])(\d{4}/\d\d?|\d\d?/\d\d?/\d{2,4})($|[/ T])", text.strip()):
        raise WeatherZooError(
            f"'{text}' has slashes in a date, but a slash separates a start from an end. "
            "Write dates like 2026-02-01."
        )


def format_time(time: np.datetime64) -> str:
    """A time for messages, such as 2026-02-01T06:00."""
    return str(np.datetime_as_string(time, unit="m"))


def epoch_seconds(times: np.ndarray) -> np.ndarray:
    """Times as forecasters take them: int64 seconds since 1970."""
    return times.astype("datetime64[s]").astype(np.int64)


def within(times: np.ndarray, periods: Iterable[str]) -> np.ndarray:
    """For each time, whether it lies in any of the periods `START/END`."""
    inside = np.zeros(np.shape(times), bool)
    for start, end in map(parse_period, periods):
        inside |= (times >= start) & (times <= end)
    return inside


def format_period(start: np.datetime64, end: np.datetime64) -> str:
    """`START/END`, as `parse_period` reads it."""
    return f"{format_time(start)}/{format_time(end)}"


def period_without(period: str, gap: str | None) -> list[str]:
    """What is left of a period when another is taken out: none, one or two periods."""
    start, end = parse_period(period)
    if gap is None:
        return [format_period(start, end)]
    (first, last), minute = parse_period(gap), np.timedelta64(1, "m")
    parts = (start, min(end, first - minute)), (max(start, last + minute), end)
    return [format_period(*part) for part in parts if part[0] <= part[1]]


def periods_of(times: np.ndarray) -> list[str]:
    """The stretches of some ascending times that have no gap of over a day."""
    runs = np.split(times, np.flatnonzero(np.diff(times) > 24 * HOUR) + 1)
    return [format_period(run[0], run[-1]) for run in runs if len(run)]


def holds_much_of_one_weather(days: float) -> bool:
    """Whether one spell of weather makes up a material share of a mean over so many days."""
    return bool(days * MATERIAL_SHARE < WEATHER_MEMORY / (24 * HOUR))


def days_in(periods: Iterable[str]) -> float:
    """The length of some periods together. Each counts as at least a day."""
    return sum(max(1.0, (end - start) / (24 * HOUR)) for start, end in map(parse_period, periods))
