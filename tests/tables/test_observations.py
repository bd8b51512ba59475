import numpy as np
import pandas as pd
import pytest

from weatherzoo import WeatherZooError
from weatherzoo.domain.task import Channel, Task, channel_names, parse_channel
from weatherzoo.tables.observations import read_observations

TABLE = """station,time,lat,lon,t2m [degC],MSL (hPa),ws10 [knots],gh500,CAPE [J/g],tp06 [mm],country
Oslo,2026-02-01T06:00,60,10.5,-3,999.9,36,5500,2,999.9,NO
,2026-02-01T13:00+01:00,-5,-20,-99.9,9999.9,,-9999,1e20,2,
Bergen,,60,5,1,1000,1,5000,1,1,NO
"""


def at_a_place(**columns):
    return pd.DataFrame({"time": ["2026-02-01"], "latitude": 0, "longitude": 0, **columns})


def test_values_are_in_era5s_units_and_a_fill_value_is_no_weather(tmp_path, caplog):
    (path := tmp_path / "a.csv").write_text(TABLE)
    found = read_observations(path)
    assert list(found.times) == list(pd.to_datetime(["2026-02-01T06", "2026-02-01T12"]))
    assert [*found.latitude, *found.longitude] == [60, -5, 10.5, -20] and found.station[0] == "Oslo"
    expected = {"t2m": 270.15, "msl": 99990, "ws10": 18.52, "z500": 5500 * 9.80665, "cape": 2}
    expected = {name: [one, np.nan] for name, one in expected.items()} | {"tp06": [np.nan, 0.002]}
    assert set(found.values) == set(map(parse_channel, expected))
    for name, values in expected.items():
        np.testing.assert_allclose(found.values[parse_channel(name)], values, 1e-9)
    assert "row 4" in caplog.text and "country are not used" in caplog.text

    cape = Channel("CAPE", units="J kg-1")
    found = read_observations(path, [cape, *Task.of(6, ["u10", "v10"]).channels])
    assert list(found.values) == [parse_channel("ws10"), cape] and found.values[cape][0] == 2000


@pytest.mark.parametrize("surface", [["msl"], ["u10", "u100"]])
def test_every_name_that_point_writes_means_its_channel(surface):
    channels = Task.of(6, surface, ["u", "Dust"], [10, 100, 850]).channels
    columns = {name: at for at, name in enumerate(channel_names(channels))}
    found = read_observations(at_a_place(init="x", number=0, **columns), channels)
    assert found.values == {one: at for at, one in enumerate(channels)}


def test_a_masts_wind_is_not_taken_for_that_at_100_hpa():
    found = read_observations(
        at_a_place(u100=1, z500=5e4), Task.of(6, [], "zu", [100, 500]).channels
    )
    assert list(found.values) == [parse_channel("z500")]


def test_the_caller_decides_about_impossible_values():
    found = read_observations(at_a_place(msl=1013, t2m=280))
    assert [found.is_impossible(one)[0] for one in found.values] == [True, False]
    with pytest.raises(WeatherZooError, match=r"row 1: 1013 Pa is beyond .*msl \[hPa\]"):
        found.refuse_impossible(found.values)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"msl [K]": 1}, "msl in 'K', which cannot be converted"),
        ({"msl": 1, "prmsl": 1}, "msl and prmsl, the same"),
        ({"msl": "high"}, "'high' is not a number"),
        ({"msl": 1, "latitude": 95}, "not from -90 to 90"),
        ({"country": "NO"}, "no column for a variable, only country"),
    ],
)
def test_what_is_wrong_is_named(columns, message):
    with pytest.raises(WeatherZooError, match=message):
        read_observations(at_a_place(**columns))
