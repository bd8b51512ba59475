import numpy as np
import pandas as pd
import pytest

from weatherzoo import WeatherZooError
from weatherzoo.tables import csv_files
from weatherzoo.tables.csv_files import read_table, write_csv
from weatherzoo.tables.timestamps import read_times

PLAIN = """station,time,latitude,msl
Zürich,2026-02-01T06:00,-47.25,98000.5
NA,2026-02-13T18:00,5,
"""
FIRST, SECOND = "2026-02-01T06:00", "2026-02-13T18:00"
GERMAN = PLAIN.replace(",", ";").replace(".", ",")


def read(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    table = read_table(path, ["time", "latitude"])
    found = table.numbers("latitude", "msl").join(read_times(table))
    return found.assign(station=table.text("station")).reset_index(drop=True)


def with_times(first, second):
    return PLAIN.replace(FIRST, first).replace(SECOND, second)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((PLAIN, encoding) for encoding in ("utf-8", "utf-8-sig", "cp1252")),
        (PLAIN.replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        (PLAIN.replace("\n", "\r").replace("ü", "u\u0308"), "utf-8"),
        (PLAIN.replace(",", " , ").replace("time", "TIME").replace("latitude", "Lat"), "utf-8"),
        ("Stations, 2026\n\nsep=,\n" + PLAIN.replace("\n", ",\n") + ",,,\n  \n", "utf-8"),
        (PLAIN.replace("msl\n", "msl\n,UTC,degrees,Pa\n").replace("5,\n", "5,#N/A\n"), "utf-8"),
        (PLAIN.replace("98000.5", '"98,000.5"').replace("-47", "−47"), "utf-8"),
        *((PLAIN.replace("5,\n", f"5,{mark}\n"), "utf-8") for mark in ("M", "MM", "---", "***")),
        (PLAIN.replace("-47.25", "47.25S").replace(",5,", ",5°N,"), "utf-8"),
        (
            PLAIN.replace("latitude", "lat [°S]").replace("-47", "47").replace(",5,", ",-5,"),
            "utf-8",
        ),
        (PLAIN.replace("\nNA", "\nstation,time,latitude,msl\nNA"), "utf-8"),
        (PLAIN.replace("msl\n", "msl,note\n").replace(".5\n", '.5,"wet,\ncold"\n'), "utf-8"),
        (PLAIN.replace("msl\n", "msl,flag,flag\n"), "utf-8"),
        (GERMAN, "utf-8"),
        (GERMAN.replace("98000", "98.000"), "utf-8"),
        (GERMAN.replace("98000", "98\xa0000"), "cp1252"),
        (with_times("01/02/2026 06:00", "13/02/2026 18:00"), "utf-8"),
        (with_times("2/1/26 6:00 AM", "2/13/26 6:00 PM"), "utf-8"),
        (with_times("01.02.2026 06:00:00", "13 Feb 2026 18:00"), "utf-8"),
        (with_times("2026/02/01 05:59:59.997", "2026-02-13T19:00+01:00"), "utf-8"),
    ],
)
def test_a_table_as_it_is_saved_gives_the_same_values(tmp_path, text, encoding):
    expected = {
        "latitude": [-47.25, 5],
        "msl": [98000.5, np.nan],
        "time": np.array([FIRST, SECOND], "datetime64[ns]"),
        "station": ["Zürich", "NA"],
    }
    found = read(tmp_path / "a.csv", text, encoding)
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected), check_dtype=False, rtol=0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_times("01/02/2026 06:00", "02/02/2026"), "row 2, time: '01/02.*day or the month"),
        (with_times("13/02/2026", "02/14/2026"), "is no time"),
        (with_times(FIRST, "46066.75"), "row 3, time: '46066.75' is no time"),
        (with_times(FIRST, "18:00"), "is no time"),
        (PLAIN.replace("time", "time (CET)"), "time in CET"),
        ("time;latitude;station\n2026-02-01;47,250;a\n", "decimal comma or a comma between"),
        (GERMAN.replace("98000,5", "98000.5"), "'98000.5' is not a number"),
        ("title\n\n" + PLAIN.replace("98000.5", "#DIV/0!"), "row 4, msl: '#DIV/0!' is not a"),
        (PLAIN.replace("98000.5", "98000,5"), "row 2, has more cells"),
        (PLAIN.replace(".", ","), "not a table"),
        (PLAIN.replace("msl", "Time"), "several columns for time"),
        (PLAIN.replace("latitude", "y"), "lacks the columns latitude"),
        (PLAIN.splitlines()[0], "no rows"),
        ("", "is empty"),
        (PLAIN.replace("Zürich", '"Zürich').replace("NA", '"NA'), "row 2, has a quote"),
        (PLAIN.replace("NA", '"NA'), "row 3, has a quote"),
        (PLAIN.replace("98000.5", '"98000.5').replace("NA", 'NA"'), "row 2, has a quote"),
        (PLAIN.replace("latitude", "latitude [km]"), "latitude in 'km'"),
        (PLAIN.replace("98000.5", '"10132,1"'), "'10132,1' is not a number.*ISD"),
        ('time,latitude,msl\n2026-02-01,5,"+0056,1"', "ISD"),
        ("AL092011,              IRENE,     39,\n20110821, 0000,  , TS, 15.0N", "HURDAT2"),
        ("AL, 09, 2011082100,   , BEST,   0, 150N,  590W,  45, 1006", "ATCF"),
        ("METAR EGLL 010650Z 24010KT 9999 FEW020 08/05 Q1002", "METAR.*metpy"),
        ("AAXX 01064 03772 12970", "SYNOP"),
        ("#YY  MM DD hh mm PRES\n" + "2026 02 01 06 00 1002.1\n" * 2, "separated by spaces"),
        ("PAR1\x15", "read_parquet"),
        ("BUFR\x00", "pdbufr"),
        ("PK\x03\x04 a workbook", "Save it as CSV"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, text, message):
    with pytest.raises(WeatherZooError, match=message):
        read(tmp_path / "a.csv", text)


def test_a_row_of_units_does_not_undo_the_headers(tmp_path):
    (tmp_path / "a.csv").write_text(f"time,ws10 [knots],t2m\n,-,degC\n{FIRST},1,1\n")
    assert read_table(tmp_path / "a.csv", ["time"]).units == {"ws10": "knots", "t2m": "degC"}


def test_a_file_that_is_absent_or_too_large_is_refused(tmp_path, monkeypatch):
    with pytest.raises(WeatherZooError, match=r"There is no file .*a\.csv"):
        read_table(tmp_path / "a.csv", ["time"])
    monkeypatch.setattr(csv_files, "MAX_BYTES", 10)
    with pytest.raises(WeatherZooError, match="over the limit"):
        read(tmp_path / "a.csv", PLAIN)


def test_what_we_write_is_read_back_as_the_dataframe_is(tmp_path):
    times = pd.to_datetime([FIRST, SECOND])
    given = pd.DataFrame({"=name": ["=1+1", "a,b"], "time": times, "T2m [degC]": [0.1 + 0.2, None]})
    write_csv(given, tmp_path / "a.csv")
    for table in (read_table(one, ["time"]) for one in (given, tmp_path / "a.csv")):
        assert list(table.text("=name")) == ["=1+1", "a,b"] and table.units == {"t2m": "degC"}
        assert list(read_times(table).time) == list(times)
        np.testing.assert_array_equal(table.numbers("t2m").t2m, [0.1 + 0.2, np.nan])


@pytest.mark.parametrize("cells", [1, 2**18])
def test_a_written_table_reads_back_as_that_of_pandas(tmp_path, monkeypatch, cells):
    monkeypatch.setattr(csv_files, "WRITTEN_CELLS", cells)
    table = pd.DataFrame(
        {
            "name, quoted": ['a "b"', None, "c,\nd"],
            "single": np.float32([0.1, np.nan, 1.2345678e-7]),
            "double": [1 / 3, 1e300, -0.0],
            "endless": np.float32([0.1, -np.inf, np.nan]),
            "time": pd.to_datetime(["2026-02-01T06:00", None, "2026-02-01T06:00"]),
            "mixed": [[0.5, 0.5], -1.5, None],
            "count": pd.array([1, None, 3], "Int64"),
            "flag": [True, False, True],
        }
    )
    write_csv(table, tmp_path / "ours.csv")
    table.to_csv(tmp_path / "theirs.csv", index=False, date_format="%Y-%m-%dT%H:%M:%S")
    ours, theirs = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("ours", "theirs"))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-15, atol=0)
