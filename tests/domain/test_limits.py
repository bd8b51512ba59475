import numpy as np
import pytest
import xarray as xr

from weatherzoo import WeatherZooError, open_era5
from weatherzoo.data.plausibility import check_values
from weatherzoo.domain.limits import limits_of
from weatherzoo.domain.task import Channel

# The heights of the US Standard Atmosphere in metres, by hPa.
STANDARD = {1: 47_820, 10: 31_055, 50: 20_576, 250: 10_363, 500: 5574, 850: 1457, 925: 762}
GRID = {"time": [np.datetime64("2020-01-01", "ns")], "lat": [10.0, 0], "lon": [0.0, 10]}


def check(name, level, value):
    check_values(np.full((1, 1, 2, 2), value, np.float32), [Channel(name, level)], [""])


def read(name, values, level=None, **attrs):
    field = xr.DataArray(np.float32(values).reshape(1, 2, 2), GRID, name=name, attrs=attrs)
    (found,) = open_era5(field if level is None else field.expand_dims(level=[level])).values()
    return found.values.ravel()


@pytest.mark.parametrize(("level", "metres"), STANDARD.items())
def test_geopotential_must_suit_its_level_from_above_and_below(level, metres):
    for share in (0.85, 1.1):
        check("geopotential", level, share * metres * 9.80665)
    with pytest.raises(WeatherZooError, match="metres of height"):
        check("geopotential", level, metres)
    with pytest.raises(WeatherZooError, match="outside the physical limits"):
        check("geopotential", level, metres * 9.80665**2)


def test_the_deepest_cyclone_and_a_forecasts_overshoot_are_possible():
    low, high = limits_of("geopotential", 1000)
    assert low < 287 * 300 * np.log(870 / 1000) and 287 * 250 * np.log(1085 / 1000) < high
    check("specific_humidity", 850, -0.002)


def test_a_humidity_that_is_a_fraction_is_converted_or_refused():
    np.testing.assert_allclose(read("r", [0.1, 0.2, 0.3, 0.9], 500), [10, 20, 30, 90], 1e-6)
    with pytest.raises(WeatherZooError, match="states no units for r"):
        read("r", [0.1, 0.2, 0.3, 0.9], 200)
    with pytest.raises(WeatherZooError, match="fractions"):
        check("relative_humidity", 500, 0.9)


def test_weatherbenchs_vapour_transport_is_over_hectopascals():
    name = "integrated_vapor_transport"
    assert read(name, [0.5, 1, 2, 9]).tolist() == [50, 100, 200, 900]
    assert read(name, [50, 100, 200, 900]).tolist() == [50, 100, 200, 900]
    assert read(name, [0.5, 1, 2, 9], units="kg m-1 s-1").max() == 9
    with pytest.raises(WeatherZooError, match="states no units for ivt"):
        read("ivt", [0.5, 1, 2, 9])


@pytest.mark.parametrize(
    ("name", "units", "value", "is_fill"),
    [
        ("ivt", "kg m-1 s-1", 999, False),
        ("ivt", "kg m-1 s-1", 9999, True),
        ("tp", "mm", 99, False),
        ("tp", "mm", 999.9, True),
        ("t2m", "degC", -99.9, True),
        ("t2m", "degC", 1e15, True),
        ("dust", "", 99, False),
        ("dust", "", -999, True),
    ],
)
def test_a_fill_value_in_a_map_is_one_only_where_it_cannot_be_weather(name, units, value, is_fill):
    assert np.isnan(read(name, [1, 2, 3, value], units=units)).tolist() == [0, 0, 0, is_fill]
