"""Tell which values are physically possible, and which are fill values for missing data.

Analyses, forecasts, stations and best tracks are all checked against these limits. Values are in
ERA5's units. A level is in hPa, and may be an array with an entry for each value.
"""

from typing import Any, TypeAlias

import numpy as np

from weatherzoo.domain.variable_table import RECORDS
from weatherzoo.domain.variables import accumulation_hours, lookup

Level: TypeAlias = float | np.ndarray | None
Range: TypeAlias = tuple[Any, Any]  # floats, or arrays like the level

GAS_CONSTANT = 287.0  # J kg-1 K-1, of dry air
COLDEST_COLUMN, WARMEST_COLUMN = 185, 320  # K, as the mean below a pressure level
MOIST_LEVEL = 300  # hPa. From here down, some of the air always has a relative humidity over 3%.
JET_LEVEL = 700  # hPa. Below this level, the winds are no stronger than those at the surface.
MOST_RAIN = 0.9  # m. Gauges have caught more in a day, but 999.9 mm is a fill value.

_NINES = [10.0**digits - 1 for digits in range(2, 10)]
_DECIMAL_NINES = [99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99, 99999.9, 9.99e8]
FILL_VALUES = np.sort([*_NINES, *_DECIMAL_NINES, 8888, 32767, 32768])  # with either sign
HUGE = 9.9e14  # The fill values of MERRA-2, GrADS, wgrib2 and netCDF lie beyond this.


def limits_of(variable: str, level: Level = None) -> Range:
    """Return a variable's lowest and highest possible value, with room for forecast overshoot.

    The limits of geopotential depend on its level. A variable that is not in the table has none.
    """
    if variable == "geopotential" and level is not None:
        return _geopotentials(level, 850)[0], _geopotentials(level, 1100)[1]
    known = lookup(variable)
    return known.limits if known else (-np.inf, np.inf)


def least_peak(variable: str, level: float | None) -> float:
    """Return the value that the maximum of a map, or of a table's column, must at least reach.

    This catches heights in metres that are labelled as geopotential, and relative humidity given as
    a fraction, even on levels where a single value could be that low.
    """
    if variable == "geopotential" and level is not None and level <= 925:
        return float(_geopotentials(level, 945)[0])
    if variable == "relative_humidity" and level is not None and level >= MOIST_LEVEL:
        return 1.7  # As a fraction, air that is supersaturated over ice comes close to this.
    return -np.inf


def records_of(variable: str, level: Level = None) -> Range:
    """Return a range just wider than a variable's observed records. It lies within `limits_of`."""
    known = lookup(variable)
    if known is None:
        return -np.inf, np.inf
    if variable == "geopotential" and level is not None:
        return _geopotentials(level, 920)[0], _geopotentials(level, 1100)[1]
    low, high = RECORDS.get(known.name, known.limits)
    if known.kind == "upper" and known.units == "m s-1" and level is not None:
        surface_low, surface_high = RECORDS[f"10m_{known.name}"]
        is_low = np.greater_equal(level, JET_LEVEL)
        return np.where(is_low, surface_low, low), np.where(is_low, surface_high, high)
    if accumulation_hours(variable):
        high = MOST_RAIN if known.units == "m" else high
        low = -high if low == -known.limits[1] else 0  # Only some sums have either sign.
    return low, high


def _geopotentials(level: float | np.ndarray, sea_level_hpa: float) -> Range:
    """Return the geopotential of a level in the coldest and warmest air, lowest value first.

    `sea_level_hpa` is the pressure at sea level. The result is in m² s⁻².
    """
    per_kelvin = GAS_CONSTANT * np.log(sea_level_hpa / np.maximum(level, 1e-6))
    cold, warm = COLDEST_COLUMN * per_kelvin, WARMEST_COLUMN * per_kelvin
    return np.minimum(cold, warm), np.maximum(cold, warm)


def is_outside(values: np.ndarray, limits: Range) -> np.ndarray:
    """Tell for each value whether it lies outside a range. NaN counts as inside."""
    return (values < limits[0]) | (values > limits[1])


def looks_like_fill(written: np.ndarray, packing: float = 0) -> np.ndarray:
    """Tell for each value, as written in a file, whether it is a usual fill value such as -999.

    `packing` is the step between the values that the file can hold.
    """
    size = np.abs(written, dtype=np.float64)
    nearest = FILL_VALUES[np.searchsorted((FILL_VALUES[:-1] + FILL_VALUES[1:]) / 2, size)]
    return (np.abs(size - nearest) <= nearest * 1e-7 + packing) | (size > HUGE)


def stands_apart(fill: float, others: np.ndarray) -> bool:
    """Tell whether a suspected fill value is far from the field's `others`, which have no NaN."""
    if not others.size:
        return fill <= -999 or fill >= 9999
    return bool(np.abs(others - fill).min() > (abs(fill) / 2 if abs(fill) > 50 else 100))


def can_be_weather(variable: str, level: Level, written: Any, converted: Any) -> np.ndarray:
    """Tell whether values that look like fill values may be real, such as 999.9 hPa or 99%.

    `converted` are the `written` values in ERA5's units. For a variable that is not in the table,
    only values from 0 to 100 count as real, and the caller must compare the rest with its others.
    """
    if lookup(variable):
        return ~is_outside(np.asarray(converted), records_of(variable, level))
    return (np.asarray(written) >= 0) & (np.asarray(written) < 100)
