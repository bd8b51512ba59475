import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from weatherzoo.domain.units import conversion

# By ERA5's unit: the spellings of another, and one of it in ERA5's, from its definition.
MILE, INCH, MERCURY = 1760 * 36 * 0.0254, 0.0254, 13_595.1 * 9.80665
DEFINED = {
    "m s-1": {
        ("mph", "MPH", "mi/h", "miles per hour", "mi hr-1"): MILE / 3600,
        ("kn", "kt", "KTS", "knots"): 1852 / 3600,
        ("km/h", "kph", "km h⁻¹", "kilometres per hour"): 1 / 3.6,
        ("m/s", "ms-1", "m·s⁻¹", "mps", "m s**-1"): 1,
        ("ft/min",): 12 * INCH / 60,
    },
    "Pa": {
        ("inHg", "in Hg", "inches of mercury"): INCH * MERCURY,
        ("mmHg", "mm Hg"): MERCURY / 1000,
        ("hPa", "mb", "MB", "millibars"): 100,
        ("0.1 hPa", "tenths of hPa"): 10,
    },
    "m": {
        ("in", "inch", "Inches"): INCH,
        ("mm", "MM", "kg m-2", "kg/m²", "mm (water)"): 1e-3,
        ("0.1 mm", "tenths of mm"): 1e-4,
        ("hundredths of inches",): INCH / 100,
    },
    "J m-2": {("MJ m-2", "MJ/m²", "MJ/m^2"): 1e6, ("kJ/m2",): 1e3, ("kWh/m2",): 1000 * 3600},
    "m2 s-2": {("gpm", "m"): 9.80665, ("dam",): 98.0665, ("ft",): 12 * INCH * 9.80665},
    "1": {("oktas",): 0.125, ("%",): 0.01},
}
UNITS = [
    (spelling, wanted, size)
    for wanted, others in DEFINED.items()
    for spellings, size in others.items()
    for spelling in spellings
]
FROM_KELVIN = {
    **dict.fromkeys(["℃", "°C", "ºC", "degC", "deg. C", "Celsius"], lambda k: k - 273.15),
    **dict.fromkeys(["℉", "°F", "degrees_Fahrenheit"], lambda k: (k - 273.15) * 1.8 + 32),
    "tenths of degrees C": lambda k: 10 * (k - 273.15),
}


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.floats(0.001, 1e5), st.sampled_from(["{}", " {} "]))
def test_a_value_that_is_written_in_any_unit_is_read_back(value, padding):
    for spelling, wanted, size in UNITS:
        unit = conversion(padding.format(spelling), wanted)
        assert value / size * unit.scale + unit.offset == pytest.approx(value, 1e-6), spelling
    for spelling, write in FROM_KELVIN.items():
        unit = conversion(padding.format(spelling), "K")
        assert write(value) * unit.scale + unit.offset == pytest.approx(value, abs=1e-6), spelling


@pytest.mark.parametrize(
    ("declared", "wanted"),
    [
        ("Mm", "m"),
        ("mJ m-2", "J m-2"),
        ("kN", "m s-1"),
        ("mm (tenths)", "m"),
        ("degC (x10)", "K"),
        ("mm/h", "m"),
        ("in", "Pa"),
    ],
)
def test_another_unit_is_not_mistaken_for_a_usual_one(declared, wanted):
    assert conversion(declared, wanted) is None
