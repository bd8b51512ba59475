"""The units that files declare, and the way from each to ERA5's."""

import re
from typing import NamedTuple

import numpy as np

from weatherzoo.domain.variables import lookup
from weatherzoo.errors import WeatherZooError

GRAVITY = 9.80665  # m s-2


class Unit(NamedTuple):
    label: str
    spellings: str  # as `_squeeze` leaves them
    scale: float = 1
    offset: float = 0

    def to_era5(self, values: np.ndarray) -> np.ndarray:
        if self.scale == 1 and self.offset == 0:
            return values
        return values.astype(np.float64) * self.scale + self.offset


SAME = Unit("", "")
METRES = Unit("metres of height", "m gpm meter meters metre metres geopotentialmeters", GRAVITY)

# By ERA5's unit, which comes first in its row.
UNITS = {
    "m2 s-2": (
        Unit("m2 s-2", "m2s-2 m2/s2 m+2s-2 jkg-1 j/kg"),
        METRES,
        Unit("decametres of height", "dam gpdm gpdam", 10 * GRAVITY),
    ),
    "Pa": (
        Unit("Pa", "pa pascal pascals"),
        Unit("hPa", "hpa hectopascal hectopascal(hpa) mb mbar millibar millibars", 100),
        Unit("kPa", "kpa", 1000),
    ),
    "K": (
        Unit("K", "k °k degk kelvin degreek degreesk degreeskelvin"),
        Unit("°C", "c °c degc celsius degreec degreesc degreecelsius degreescelsius", 1, 273.15),
    ),
    "kg kg-1": (Unit("kg kg-1", "kgkg-1 kg/kg g/g gg-1 1"), Unit("g/kg", "gkg-1 g/kg", 1e-3)),
    "m s-1": (
        Unit("m s-1", "ms-1 m/s m/sec meter/second meters/second meterspersecond metrespersecond"),
        Unit("knots", "kt kts knot knots", 1852 / 3600),
        Unit("km/h", "kmh-1 km/h", 1 / 3.6),
    ),
    "Pa s-1": (Unit("Pa s-1", "pas-1 pa/s pascal/s"), Unit("hPa/s", "hpas-1 hpa/s", 100)),
    "s-1": (Unit("s-1", "s-1 1/s /s"),),
    "%": (Unit("%", "% percent"), Unit("fractions", "1 (0-1) 0-1 fraction", 100)),
}

_HEIGHTS = {"gh", "hgt", "geopotential_height", "orog", "orography"}


def _squeeze(units: str) -> str:
    return re.sub(r"[\s*^_.·]", "", units.lower().translate(str.maketrans("²¹⁻−", "21--")))


def find_unit(era5_units: str, declared: str) -> Unit | None:
    """The unit that `declared` spells, among those that convert to `era5_units`."""
    spelling = _squeeze(declared)
    return next((unit for unit in UNITS[era5_units] if spelling in unit.spellings.split()), None)


def unit_of(name: str, declared: str) -> Unit:
    """The unit of a file's variable, from its name there and its `units` attribute."""
    variable = lookup(name)
    if variable is None:
        return SAME
    if variable.units not in UNITS:  # a fraction or a code, whose spellings are countless
        return Unit("%", "", 0.01) if declared == "%" else SAME
    if _squeeze(declared) in ("", "unknown"):
        return METRES if name.lower() in _HEIGHTS else SAME
    if unit := find_unit(variable.units, declared):
        return unit
    known = ", ".join(unit.label for unit in UNITS[variable.units])
    raise WeatherZooError(
        f"'{name}' is in '{declared}', but {variable.name} can only be read in {known}. "
        "Correct its units attribute, or rename it if it is another quantity."
    )
