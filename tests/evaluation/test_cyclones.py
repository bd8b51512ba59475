import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.forecasting.fakes import HOUR, MSL, START, Fake
from weatherzoo import WeatherZooError, open_era5, rollout
from weatherzoo.data.summary import holdings
from weatherzoo.domain.grid import Grid
from weatherzoo.evaluation.cyclones import track
from weatherzoo.evaluation.sphere import distances

BAND = Grid(tuple(np.arange(50.0, -51, -1)), tuple(np.arange(360.0)))


def storm(path, hours=None, spin=1.0, core=1, gust=1.0):
    """A Gaussian low at each position, with winds that circle it cyclonically."""
    latitude, longitude = np.array(BAND.latitude)[:, None], np.array(BAND.longitude)
    north, east = np.array(path, float).T[..., None, None]
    y, x = latitude - north, (longitude - east + 180) % 360 - 180
    bump = np.exp(-(x**2 + y**2) / 8)
    u, v = -20 * np.sign(north) * y * bump, 20 * np.sign(north) * x * bump
    flat, deep = ("time", "latitude", "longitude"), ("time", "level", "latitude", "longitude")
    return xr.Dataset(
        {
            "msl": (flat, 101_000 - 3000 * bump),
            "u10": (flat, gust * u),
            "v10": (flat, gust * v),
            "u": (deep, np.stack([0 * u, spin * u], 1)),
            "v": (deep, np.stack([0 * v, spin * v], 1)),
            "z": (deep, np.stack([118_000 + core * 500 * bump - 10 * y, 14_000 + 0 * bump], 1)),
        },
        {
            "time": START + HOUR * np.array(hours or range(0, 6 * len(path), 6)),
            "level": [200, 850],
            "latitude": latitude[:, 0],
            "longitude": longitude,
        },
    )


def positions(data, start):
    found = track(data, start)
    return list(zip(found.latitude, found.longitude, strict=True))


def test_distances():
    assert distances(Grid.globe(3, 4), 0, -90)[1] == pytest.approx(
        [10_008, 20_015, 10_008, 0], abs=1
    )


@pytest.mark.parametrize(
    "path", [[(15, 2), (16, 0), (17, 358)], [(-35, 178), (-36, 180), (-38, 182)]]
)
def test_both_hemispheres_and_both_seams(path):
    assert positions(storm(path), (path[0][0] + 1, path[0][1] - 361)) == path


def test_a_track_ends_at_a_jump_unless_the_step_is_long_too():
    path = [(15, 100), (15, 103), (15, 109), (15, 103)]
    assert positions(storm(path), path[0]) == path[:2]
    assert positions(storm(path, [0, 6, 18, 30]), path[0]) == path


@pytest.mark.parametrize(
    ("latitude", "change", "land", "found"),
    [
        (15, {"spin": -0.3}, 0, False),
        (-15, {"spin": 0.1}, 0, False),
        (40, {"core": -0.01}, 0, False),
        (15, {"core": -0.01}, 0, True),
        (15, {"gust": 0.2}, 1, False),
        (15, {"gust": 0.2}, 0, True),
        (15, {}, 1, True),
    ],
)
def test_each_rule(latitude, change, land, found):
    data = storm([(latitude, 100)], **change)
    data["lsm"] = xr.full_like(data.msl[0], land).drop_vars("time")
    if found:
        assert positions(data, (latitude, 100)) == [(latitude, 100)]
    else:
        with pytest.raises(WeatherZooError, match="No cyclone"):
            positions(data, (latitude, 100))


def test_each_member_of_a_forecast_gets_a_track(cli, tmp_path, caplog):
    paths = [[(15, 100), (15, 102), (15, 104)], [(15, 100), (17, 100), (19, 100)]]
    members = xr.concat([storm(path)[["msl"]] for path in paths], "number")
    members = members.assign_coords(time=members.time - START, number=[0, 1])
    members.rename(time="prediction_timedelta", msl=MSL).expand_dims(time=[START]).to_netcdf(
        tmp_path / "f.nc"
    )
    with caplog.at_level(logging.INFO):
        result = cli(
            *("track", tmp_path / "f.nc", "--start", "16,101", "--time", "2020-01-01T06"),
            *("--out", tmp_path / "t.csv"),
        )
    assert "vorticity rule is skipped" in result.err
    assert (tmp_path / "t.csv").read_text().splitlines() == [
        "init,number,time,latitude,longitude,msl,wind",
        "2020-01-01T00:00:00,0,2020-01-01T06:00:00,15.0,102.0,98000.0,",
        "2020-01-01T00:00:00,0,2020-01-01T12:00:00,15.0,104.0,98000.0,",
        "2020-01-01T00:00:00,1,2020-01-01T06:00:00,17.0,100.0,98000.0,",
        "2020-01-01T00:00:00,1,2020-01-01T12:00:00,19.0,100.0,98000.0,",
    ]


def test_the_land_that_a_rollout_writes_ends_a_weak_storms_track(tmp_path):
    data = storm([(15, 100)], gust=0.2)[["msl", "u10", "v10"]]
    model = Fake(holdings(open_era5(data)), grid=BAND, rule=lambda x, _: x[:, 0].roll(2, -1))
    model.task = replace(model.task, step_hours=6)
    coast = xr.ones_like(data.msl[0]).drop_vars("time") * (data.longitude > 103)
    for name, given, count in (("sea.nc", data, 4), ("land.nc", data.assign(lsm=coast), 2)):
        rollout(model, given, lead="18h", out=tmp_path / name).close()
        assert len(positions(tmp_path / name, (15, 100))) == count


def test_a_real_cyclone(samples):
    week = xr.open_dataset(samples / "cyclone_week.zarr", consolidated=False)
    times = np.datetime64("1940-01-01", "ns") + week.time_index.values * HOUR
    week = week.assign_coords(time_index=times)
    found = track(week, (-17, 120), "2026-03-25")[:8]
    assert list(found.latitude) == [-17, -18, -18, -19, -19, -20, -21, -23]
    assert list(found.longitude) == [120, 119, 118, 117, 116, 115, 114, 114]
    assert found.time.iloc[-1] == pd.Timestamp("2026-03-27T02")
    assert found.msl.min() == pytest.approx(96_300, abs=10)
