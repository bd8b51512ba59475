"""Computed fields against derivations of their own."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.tasks import task_of
from weatherzoo.data.assembly.era5 import open_era5
from weatherzoo.data.frames import Frames
from weatherzoo.data.physics.solar import solar_radiation
from weatherzoo.domain.area import cut
from weatherzoo.domain.grid import Grid

GRID = Grid.globe(19, 24)


def spencer(end, hours):
    """Spencer's Fourier series of 1971, as NOAA gives them, summed minute by minute."""
    times = pd.Timestamp(end) - pd.to_timedelta(np.arange(60 * hours) + 0.5, "min")
    minutes = (times - times.normalize()).total_seconds().to_numpy()[:, None, None] / 60
    # Counted in mean years from 1950, the year that the series were fitted to.
    year = (times - pd.Timestamp("1950-01-01")).total_seconds().to_numpy() / 86_400 / 365.2422
    cos, sin = (
        f(2 * np.pi * year[:, None, None] * np.arange(4)[:, None, None, None])
        for f in (np.cos, np.sin)
    )
    declination = 0.006918 - 0.399912 * cos[1] + 0.070257 * sin[1] - 0.006758 * cos[2]
    declination += 0.000907 * sin[2] - 0.002697 * cos[3] + 0.00148 * sin[3]
    equation = 0.001868 * cos[1] - 0.032077 * sin[1] - 0.014615 * cos[2] - 0.040849 * sin[2]
    nearness = 1.00011 + 0.034221 * cos[1] + 0.00128 * sin[1] + 0.000719 * cos[2] + 7.7e-5 * sin[2]
    angle = np.deg2rad(minutes / 4 + np.array(GRID.longitude) - 180) + equation
    latitude = np.deg2rad(GRID.latitude)[:, None]
    height = np.sin(latitude) * np.sin(declination)
    height = height + np.cos(latitude) * np.cos(declination) * np.cos(angle)
    return (1361 * 60 * nearness * height.clip(0)).sum(0)


@pytest.mark.parametrize("hours", [1, 6])
@pytest.mark.parametrize(
    "time", ["1979-03-21T00", "2000-06-21T07", "2020-02-29T12", "2025-11-03T18", "2026-12-21T23"]
)
def test_solar_radiation_agrees_within_one_percent(time, hours):
    computed, expected = (
        solar_radiation(np.array([time], "M8[ns]"), GRID, hours)[0],
        spencer(time, hours),
    )
    np.testing.assert_allclose(computed, expected, 0, 0.01 * expected.max())
    assert computed.sum() == pytest.approx(expected.sum(), rel=0.002)


@pytest.mark.parametrize("area", [None, [70, -40, 20, 40]])
def test_vorticity_of_an_earth_that_turns_about_a_tilted_axis(area, caplog):
    grid = cut(Grid.globe(91, 180), area).grid
    coords = {"latitude": list(grid.latitude), "longitude": list(grid.longitude)}
    lat, lon = (np.deg2rad(xr.DataArray(values, {axis: values})) for axis, values in coords.items())
    u = 20 * np.cos(lat) + 10 * np.sin(lat) * np.cos(lon)
    winds = xr.Dataset({"u": u, "v": (-10 * np.sin(lon)).broadcast_like(u)})
    winds = winds.assign_coords(level=850, time=np.datetime64("2020-01-01", "ns"))
    expected = 2 * (20 * np.sin(lat) - 10 * np.cos(lat) * np.cos(lon)) / 6.371e6

    caplog.set_level("INFO", "weatherzoo")
    assert "vorticity" not in open_era5(winds)
    frames = Frames(open_era5(winds), task_of(6, upper=("vorticity",), levels=(850,)))
    np.testing.assert_allclose(
        derived := frames.read(frames.times)[0, 0], expected, atol=4e-7 if area else 5e-8
    )
    np.testing.assert_array_equal(open_era5(winds, needed=["vo"]).vorticity[0, 0], derived)
    assert "derived from u and v" in caplog.text
