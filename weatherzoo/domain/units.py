"""Convert between units by their meaning, however they are spelled."""

import re
import unicodedata
from functools import cache
from typing import NamedTuple

import numpy as np

from weatherzoo.domain.variable_table import GRAVITY, HEIGHT_NAMES
from weatherzoo.domain.variables import lookup
from weatherzoo.errors import WeatherZooError


class Unit(NamedTuple):
    """A conversion from the units `label` to others: value × `scale` + `offset`."""

    label: str
    scale: float = 1
    offset: float = 0

    @property
    def is_identity(self) -> bool:
        """Whether the conversion leaves values as they are."""
        return self.scale == 1 and self.offset == 0

    def convert(self, values: np.ndarray) -> np.ndarray:
        """Convert values, in float64. The identity returns the same array."""
        return values if self.is_identity else values.astype(np.float64) * self.scale + self.offset


SAME = Unit("")

# Each word's size in SI units, and its powers of the metre, kilogram, second and kelvin.
_SIZES = {
    "m meter metre gpm": (1, (1, 0, 0, 0)),
    "mm millimeter millimetre": (1e-3, (1, 0, 0, 0)),
    "cm centimeter centimetre": (1e-2, (1, 0, 0, 0)),
    "dam gpdam gpdm decameter decametre": (10, (1, 0, 0, 0)),
    "km kilometer kilometre": (1e3, (1, 0, 0, 0)),
    "in inch inches": (0.0254, (1, 0, 0, 0)),
    "ft foot feet": (0.3048, (1, 0, 0, 0)),
    "mi mile": (1609.344, (1, 0, 0, 0)),
    "kg kilogram": (1, (0, 1, 0, 0)),
    "g gram": (1e-3, (0, 1, 0, 0)),
    "s sec second": (1, (0, 0, 1, 0)),
    "min minute": (60, (0, 0, 1, 0)),
    "h hr hour": (3600, (0, 0, 1, 0)),
    "k kelvin": (1, (0, 0, 0, 1)),
    "pa pascal": (1, (-1, 1, -2, 0)),
    "hpa hectopascal mb mbar millibar": (100, (-1, 1, -2, 0)),
    "kpa kilopascal": (1e3, (-1, 1, -2, 0)),
    "inhg": (3386.389, (-1, 1, -2, 0)),
    "mmhg torr": (133.3224, (-1, 1, -2, 0)),
    "j joule": (1, (2, 1, -2, 0)),
    "kj kilojoule": (1e3, (2, 1, -2, 0)),
    "mj megajoule": (1e6, (2, 1, -2, 0)),
    "kwh": (3.6e6, (2, 1, -2, 0)),
    "w watt": (1, (2, 1, -3, 0)),
    "kt kts kn knot": (1852 / 3600, (1, 0, -1, 0)),
    "mph": (0.44704, (1, 0, -1, 0)),
    "kph kmph": (1 / 3.6, (1, 0, -1, 0)),
    "mps": (1, (1, 0, -1, 0)),
    "pvu": (1e-6, (2, -1, -1, 1)),
    "% percent": (0.01, (0, 0, 0, 0)),
    "okta octa": (1 / 8, (0, 0, 0, 0)),
    "1 0-1 fraction proportion dimensionless": (1, (0, 0, 0, 0)),
}
_WORDS = {word: meaning for words, meaning in _SIZES.items() for word in words.split()}
_WORDS |= {f"{word}s": meaning for word, meaning in _WORDS.items() if len(word) > 3}
# A word and its exponent, perhaps after a division. Long words come first, so `mb` is not `m b`.
_FACTOR = re.compile(
    rf"(/|per(?!cent))? *({'|'.join(sorted(_WORDS, key=len)[::-1])}) *(-?[1-4])? *"
)
# The scale and offset to kelvin.
_TEMPERATURES = {
    "k|kelvins?": (1, 0),
    "c|celsius": (1, 273.15),
    "f|fahrenheit": (5 / 9, 459.67 * 5 / 9),
}
# Words that change nothing, such as the remark in `kg(water)`. A remark on the scale is not one.
_FILLER = re.compile(
    r"(?<=\w) ?\((?!tenth|hundredth)[a-z]+\)|deg(?:rees?)?|°|geopotential|of water.*|\*\*|[\^+()]"
)
# A factor before the units, as in `0.1 mm`, `1e-5 s-1` or `tenths of degrees C`.
_SCALED = re.compile(r"(0\.0*1|10+|1e-?\d\d?|tenths?|hundredths?)(?: of)? +(.+)", re.IGNORECASE)
_FRACTIONS = {"tenth": "0.1", "hundredth": "0.01"}
# Letter case is ignored, except in these: a megametre, a millijoule and a kilonewton.
_OTHER_PREFIX = re.compile(r"(?<![A-Za-z])(Mm|mJ|kN)(?![A-Za-z])")

# Quantities that stand for one another: by ERA5's unit, the other's unit and its worth.
_EQUIVALENTS = {"m2 s-2": ("m", GRAVITY), "m": ("kg m-2", 1e-3), "kg m-2": ("m", 1e3)}


@cache
def conversion(declared: str, wanted: str, hours: int | None = None) -> Unit | None:
    """The conversion from the declared units to the wanted ones, or None if there is none.

    Given the `hours` of a sum, a mean flux in W m-2 converts to an energy in J m-2, and back.
    """
    source, target = _tidy(declared), _tidy(wanted)
    if re.sub(r"[*^ ]", "", declared) == re.sub(r"[*^ ]", "", wanted):
        return Unit(declared)
    if _OTHER_PREFIX.search(declared):
        return None
    if scaled := _SCALED.fullmatch(declared.strip()):
        factor = float(_FRACTIONS.get(scaled[1].lower().rstrip("s"), scaled[1]))
        unit = conversion(scaled[2], wanted, hours)
        return unit and Unit(declared, factor * unit.scale, unit.offset)
    old, new = _to_kelvin(source), _to_kelvin(target)
    if old or new:
        return old and new and Unit(declared, old[0] / new[0], (old[1] - new[1]) / new[0])
    if (given := _meaning(source)) is None:
        return None
    ways = [(target, 1.0), _EQUIVALENTS.get(wanted, (target, 1))]
    if hours and wanted in ("J m-2", "W m-2"):
        ways += [("w m-2", 3600 * hours) if wanted == "J m-2" else ("j m-2", 1 / (3600 * hours))]
    for units, worth in ways:
        if (meant := _meaning(units)) and meant[1] == given[1]:
            return Unit(declared, float(f"{worth * given[0] / meant[0]:.12g}"))
    return None


def is_flux(units: str) -> bool:
    """Whether the units are those of a mean flux of energy, such as W m-2, and not of its sum."""
    return conversion(units, "W m-2") is not None


def _to_kelvin(text: str) -> tuple[float, float] | None:
    """The scale and offset from a unit of temperature to kelvin, or None for any other unit."""
    return next((way for names, way in _TEMPERATURES.items() if re.fullmatch(names, text)), None)


def _tidy(units: str) -> str:
    """One spelling, in lower case. Unicode's normal form turns ℃ into °C, and ² into 2."""
    text = unicodedata.normalize("NFKC", units.replace("º", "°")).lower()
    text = text.translate(str.maketrans("−–_·⋅.", "--    "))
    text = re.sub(r"^kmh$", "kph", text.strip())
    text = re.sub(r"\b(in|mm)(?:ch|ches)? *(?:hg|of mercury)", r"\1hg", text)
    return re.sub(r" *- *", "-", _FILLER.sub("", text).replace("*", " ")).strip()


def _meaning(text: str) -> tuple[float, tuple[int, ...]] | None:
    """The size and the powers of a product such as `m2 s-2`, `kg/kg` or `meters per second`."""
    if not text or _FACTOR.sub("", text):
        return None
    size, powers = 1.0, np.zeros(4, int)
    for division, word, power in _FACTOR.findall(text):
        exponent = int(power or 1) * (-1 if division else 1)
        size *= _WORDS[word][0] ** exponent
        powers += exponent * np.array(_WORDS[word][1])
    return size, tuple(powers.tolist())


def unit_of(name: str, declared: str) -> Unit:
    """The conversion of a file's variable to ERA5's units, from its name and `units` attribute.

    A flux is taken over one hour. Units that measure something else are refused.
    """
    variable = lookup(name)
    if variable is None:
        return SAME
    if declared.strip().lower() in ("", "unknown"):
        return Unit("m", GRAVITY) if name.lower() in HEIGHT_NAMES else SAME
    if unit := conversion(declared, variable.units, int(variable.is_accumulated)):
        return unit
    if variable.units == "1":  # a fraction or a code, whose spellings are countless
        return SAME
    raise WeatherZooError(
        f"'{name}' is in '{declared}', which cannot be converted to the {variable.units} of "
        f"{variable.name}. Correct its units attribute, or rename it if it is another quantity."
    )
