import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from weatherzoo import WeatherZooError
from weatherzoo.domain.times import parse_tolerance
from weatherzoo.tables.csv_files import read_table
from weatherzoo.tables.timestamps import read_times

# By header: how `strftime` writes a row.
FORMS = {
    "time": "%Y-%m-%dT%H:%M",
    "valid": "%Y-%m-%d %H:%M",
    "DATE": "%Y-%m-%dT%H:%M:%SZ",
    "time (UTC)": "%Y-%m-%d %H:%M UTC",
    "Timestamp": "%Y/%m/%d %H:%M:%S GMT",
    "time_utc": "%Y%m%d%H%M",
    "datetime": "%Y%m%d_%H%M",
    "date_time": "%Y-%m-%d %I:%M %p",
    "obs_time": "%d %b %Y %H:%M",
    "time,valid_time": "2000-01-01,%Y-%m-%d_%H:%M:%S",
    "date,time": "%Y-%m-%d,%H:%M",
    "Date,Time": "%d.%m.%Y,%I:%M %p",
    "DATE,TIME": "%Y%m%d,%H%MZ",
    "time,hour,minute": "%Y-%m-%d,%H,%M",
    "time,minute": "%Y%m%d%H,%M",
    "date,hour": "%Y-%m-%d,%H:%M",
    "time,year,month,day,hour": "%Y-%m-%dT%H:%M,%Y,%m,%d,%H",
    "Year,Month,Day,Hour,Minute": "%Y,%m,%d,%H,%M",
    "year,month,day,time": "%Y,%m,%d,%H%M",
    "#YY,MM,DD,hh,mm": "%Y,%m,%d,%H,%M",
    "time,tz": "%Y-%m-%d %H:%M,UTC",
}
MINUTES = st.lists(st.integers(-100 * 525_600, 100 * 525_600), min_size=1, max_size=4)


def read(table):
    return list(read_times(read_table(table, ["time"])).time)


def written(path, *lines):
    path.write_text("\n".join(lines) + "\n")
    return path


@settings(derandomize=True, max_examples=5, deadline=None)
@given(MINUTES)
def test_times_that_are_written_in_any_form_are_read_back(tmp_path_factory, minutes):
    path, times = tmp_path_factory.getbasetemp() / "a.csv", pd.to_datetime(minutes, unit="m")
    for header, form in FORMS.items():
        assert read(written(path, header, *times.strftime(form))) == list(times), header


@settings(derandomize=True, max_examples=10, deadline=None)
@given(MINUTES, st.sampled_from(["UTC", "Asia/Kolkata", "America/New_York"]))
def test_an_index_holds_times_in_any_zone(tmp_path_factory, minutes, zone):
    times = pd.to_datetime(np.abs(minutes), unit="m")
    table = pd.DataFrame({"msl": 1, "timezone": zone}, times.tz_localize("UTC").tz_convert(zone))
    table.to_csv(path := tmp_path_factory.getbasetemp() / "b.csv")
    by_station = table.rename_axis("date").assign(station="A").set_index("station", append=True)
    assert read(table) == read(by_station) == read(path) == list(times)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("date,time 2026-02-01,30 2026-02-01,1200", ["2026-02-01T00:30", "2026-02-01T12:00"]),
        ("date,hour 2026-02-01,0 2026-02-01,600", ["2026-02-01T00:00", "2026-02-01T06:00"]),
        ("date,time 2026-02-01,6 2026-02-01,24", ["2026-02-01T06:00", "2026-02-02T00:00"]),
        ("date,time 2026-02-01,00:30+01:00 2026-02-01,M", ["2026-01-31T23:30", "NaT"]),
        ("date,hour 2026-02-01,6.5 2026-02-01,", ["2026-02-01T06:30", "NaT"]),
        ("time 2026-02-01T07+01:00 2026-02-01T07", ["2026-02-01T06:00", "2026-02-01T07:00"]),
    ],
)
def test_no_part_of_a_time_is_dropped(tmp_path, lines, expected):
    assert read(written(tmp_path / "a.csv", *lines.split())) == list(pd.to_datetime(expected))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("time,hour 2026-02-01T06:00,7", "hour: '7' differs"),
        ("date,hour 2026-02-01,25", "not from 0 to 24"),
        ("date,time 2026-02-01,0675", "no time of day"),
        ("year,month,day 2026,2,30", "not a day of that month"),
        ("year,month,day 26,2,1", "year: '26'"),
        ("time,timezone 2026-02-01T06:00,CET", "'CET' is not UTC"),
        ("date,time(LST) 2026-02-01,06:00", "time in LST"),
        ("time_local 2026-02-01T06:00", "time in local"),
        ("time 2026-02-01T06:00EST", "is no time"),
        ("time 1769925600", "is no time"),
        ("time,step 2026-02-01,6h", "may be the initial time"),
    ],
)
def test_an_unclear_time_is_refused(tmp_path, lines, message):
    with pytest.raises(WeatherZooError, match=message):
        read(written(tmp_path / "a.csv", *lines.split()))


def test_a_tolerance_is_a_short_duration():
    given = ["30min", "1.5 h", "90s", 0, "0", pd.Timedelta(minutes=7)]
    assert [parse_tolerance(text).astype(int) for text in given] == [1800, 5400, 90, 0, 0, 420]
    for wrong in ("30", 30, "-1h", "13h", "30m"):
        with pytest.raises(WeatherZooError, match="tolerance"):
            parse_tolerance(wrong)
