from datetime import date, timedelta

import numpy as np
import pytest

from weatherzoo import WeatherZooError
from weatherzoo.domain.times import parse_hours, parse_period, parse_time, parse_when


@pytest.mark.parametrize("day", ["24h", "24H", "1d", " 1 day", "1.0D", timedelta(days=1)])
def test_durations(day):
    assert parse_hours(day) == 24


@pytest.mark.parametrize("bad", ["6", 6, "0h", "-6h", "1.5h", "6m", "9" * 400 + "d"])
def test_bad_durations(bad):
    with pytest.raises(WeatherZooError):
        parse_hours(bad)


@pytest.mark.parametrize(
    "time",
    ["2026-02-01", "2026-02-01 00:00", "2026-02-01T00Z", "2026-02-01T01+01:00", date(2026, 2, 1)],
)
def test_times_are_utc(time):
    assert parse_time(time) == np.datetime64("2026-02-01")


@pytest.mark.parametrize("bad", ["01.02.2026", "2026-02-30", "", "9999-01-01"])
def test_bad_times(bad):
    with pytest.raises(WeatherZooError, match="not a time"):
        parse_time(bad)


@pytest.mark.parametrize(
    ("end", "last"),
    [
        ("2026-01-28", "2026-01-28T23:59:59"),
        ("2026-01-28T06",) * 2,
        ("2026", "2026-12-31T23:59:59"),
    ],
)
def test_an_end_without_an_hour_is_taken_whole(end, last):
    assert parse_period(f"2025-12-01/{end}")[1] == np.datetime64(last)


def test_a_series_includes_both_ends():
    times = parse_when("2026-02-01/2026-02-25/24h")
    assert len(times) == 25
    assert times[-1] == np.datetime64("2026-02-25")
    with pytest.raises(WeatherZooError, match="ends before it starts"):
        parse_when("2026-02-02/2026-02-01/6h")
    with pytest.raises(WeatherZooError, match="the limit"):
        parse_when("1940/2026/1h")


def test_a_series_of_centuries_does_not_overflow():
    with pytest.raises(WeatherZooError, match="4,829,952 times"):  # 551 years, 133 of them leap
        parse_when("1700/2250/1h")
    assert parse_when("1700/2250/36500d")[-1] == np.datetime64("2199-09-02")


@pytest.mark.parametrize(
    "when", ["2026/02/01", "01/02/2026", "2026/02/01 06", "2026/2/1/2026/2/3/6h"]
)
def test_slashes_in_a_date_are_named_as_the_cause(when):
    with pytest.raises(WeatherZooError, match="slashes in a date"):
        parse_when(when)


def test_now_is_not_a_time():
    with pytest.raises(WeatherZooError, match="'now' is not a time"):
        parse_period("2020-01-01/now")
