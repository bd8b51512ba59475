import numpy as np
import pytest

from weatherzoo.data.synthetic import synthetic_atmosphere


def test_it_has_the_papers_fields_and_says_that_it_is_made_up():
    data = synthetic_atmosphere(9, 16, steps=3)
    assert "not real" in data.attrs["synthetic"]
    assert sum(field[0].size for field in data.values() if "time" in field.dims) == 69 * 9 * 16
    assert sum("time" not in field.dims for field in data.values()) == 3
    assert {field.dtype for field in data.values()} == {np.dtype("float32")}


def test_magnitudes_are_earthly():
    data = synthetic_atmosphere(steps=40)
    assert float(data.geopotential.sel(level=500).mean()) == pytest.approx(54_000, rel=0.03)
    assert 180 < data.temperature.min() < data.temperature.max() < 330
    assert data.specific_humidity.min() > 0


def test_the_waves_travel_east():
    msl = synthetic_atmosphere(steps=2).mean_sea_level_pressure.values
    errors = [np.abs(np.roll(msl[0], shift, -1) - msl[1]).mean() for shift in (-1, 0, 1)]
    assert errors[0] > errors[1] > errors[2]


def test_the_seed_decides_the_weather():
    first, again, other = (synthetic_atmosphere(5, 8, seed=seed) for seed in (1, 1, 2))
    assert first.identical(again)
    assert not first.temperature.equals(other.temperature)


def test_the_stratosphere_is_physical():
    data = synthetic_atmosphere(rows=4, columns=8, steps=1, levels=(1, 10))
    heights = data.geopotential.mean(["time", "latitude", "longitude"]).values / 9.80665
    assert np.allclose(heights, [47_800, 31_100], rtol=0.06)  # the 1976 US standard atmosphere
