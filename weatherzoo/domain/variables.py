"""Look up variables by any of their names. An unknown variable keeps its own name and units."""

import re

import numpy as np

from weatherzoo.domain.variable_table import NATURAL_BOUNDS, VARIABLES, Variable

# In hPa: those of the published models and of WeatherBench 2.
STANDARD_LEVELS = (50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000)
MOST_MODEL_LEVELS = 137  # The IFS has so many.
HIGH_LEVELS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 40, 50, 70, 100, 125)  # The usual ones, in hPa.
DEVIATION = "_std"  # ends the name of a field's predicted standard deviation

_BY_NAME = {name: row for row in VARIABLES for name in (row.name, *row.aliases.split())}
# Files give these one name at the ground and aloft. The key is a name and whether it has levels.
_NAMESAKES = {
    ("geopotential", False): "geopotential_at_surface",
    ("total_cloud_cover", True): "fraction_of_cloud_cover",
}


def lookup(name: str) -> Variable | None:
    """The table's row for any of a variable's names, in any letter case, or for a sum of it."""
    return _BY_NAME.get(name.lower()) or _sum_in(name)[0]


def stated_hours(name: str) -> int | None:
    """The period in a sum's name: 6 for `total_precipitation_6hr` or `tp06`, and None for `tp`."""
    return _sum_in(name)[1]


def accumulation_hours(name: str) -> int | None:
    """The hours that a value covers: 6 for `tp06`, 1 for `tp`, and None if it is no sum."""
    variable = lookup(name)
    return (stated_hours(name) or 1) if variable and variable.is_accumulated else None


def accumulated_name(name: str, hours: int) -> str:
    """WeatherBench 2's name for an accumulated variable's sum over `hours`."""
    variable = lookup(name)
    assert variable is not None and variable.is_accumulated
    return f"{variable.name}_{hours}hr"


def _sum_in(name: str) -> tuple[Variable | None, int | None]:
    """Split a name such as `tp06` into its accumulated variable and its hours, or give Nones."""
    if match := re.fullmatch(r"([a-z_]+?)(?:_(\d{1,4})hr|(\d{2,4}))", name.lower()):
        variable, hours = _BY_NAME.get(match[1]), int(match[2] or match[3])
        is_level = match[3] and hours >= 100 and hours % 24  # as in sf500, a stream function
        if variable and variable.is_accumulated and hours and not is_level:
            return variable, hours
    return None, None


def long_name(name: str) -> str:
    """The one name by which weatherzoo knows a variable, such as `sea_surface_temperature`."""
    if hours := stated_hours(name):
        return accumulated_name(name, hours)
    return variable.name if (variable := lookup(name)) else name


def canonical_name(name: str, has_levels: bool) -> str:
    """The long name of a file's variable. `z` with no levels is the orography."""
    if has_levels and accumulation_hours(name):
        return f"{short_name(name)}_aloft"  # no sum has levels: `sf` is then the stream function
    return _NAMESAKES.get((long_name(name), has_levels), long_name(name))


def short_name(name: str) -> str:
    """ERA5's short name, such as `sst` or `tp06`."""
    if not (variable := lookup(name)):
        return name
    return variable.aliases.split()[0] + (f"{hours:02}" if (hours := stated_hours(name)) else "")


def quantity(name: str) -> str:
    """The long name without a sum's period, so that `tp` and `tp06` give the same."""
    return variable.name if (variable := lookup(name)) else name


def era5_units(name: str) -> str:
    """A variable's units in ERA5, in CF's spelling. Empty if it is not in the table."""
    return variable.units if (variable := lookup(name)) else ""


def natural_bounds(name: str) -> tuple[float | None, float | None]:
    """The lowest and highest value that a variable can have, in ERA5's units. None is no bound."""
    return NATURAL_BOUNDS.get(quantity(name), (None, None))


def is_basic(name: str) -> bool:
    """Whether a variable is one of the published models' kind, which has a value everywhere."""
    return (variable := lookup(name)) is not None and variable.is_basic


def is_static(name: str) -> bool:
    """Whether a variable is known never to change, as the orography is."""
    return (variable := lookup(name)) is not None and variable.kind == "static"


def is_upper(name: str) -> bool:
    """Whether a variable is known to lie on pressure levels."""
    return (variable := lookup(name)) is not None and variable.kind == "upper"


def changes_sign(name: str) -> bool:
    """Whether a variable is known to change its sign when north and south are swapped."""
    return (variable := lookup(name)) is not None and variable.changes_sign


def ingredients(name: str) -> tuple[str, ...]:
    """The variables from which this one can be derived, if any."""
    return variable.ingredients if (variable := lookup(name)) else ()


def is_column(name: str) -> bool:
    """Whether a variable is derived from whatever levels there are, so that it depends on them."""
    return (variable := lookup(name)) is not None and variable.is_column


def are_model_levels(levels: np.ndarray) -> bool:
    """Whether levels with no units are numbered as a model's are, and so are no pressures."""
    if not levels.size or levels.max() > MOST_MODEL_LEVELS or (levels % 1).any():
        return False
    return not np.isin(levels, HIGH_LEVELS).all()


def cf_attributes(name: str, units: str) -> dict[str, str]:
    """A field's `long_name`, its units and, as far as they are known, its CF attributes."""
    attributes = {"long_name": name.replace("_", " "), "units": units}
    if variable := lookup(name):
        attributes["standard_name"] = variable.standard_name
        if variable.units == "K":
            attributes["units_metadata"] = "temperature: on_scale"
    return {key: text for key, text in attributes.items() if text}
