"""Variables by any of their names. One that is not known keeps its own name and units."""

import re

from weatherzoo.domain.variable_table import LAND as LAND
from weatherzoo.domain.variable_table import OTHER_VARIABLES, VARIABLES, Variable

# In hPa: those of the published models and of WeatherBench 2.
STANDARD_LEVELS = (50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000)

DEVIATION = "_std"  # ends the name of a field's predicted standard deviation


def _by_name(variables: tuple[Variable, ...]) -> dict[str, Variable]:
    return {name: one for one in variables for name in (one.name, *one.aliases.split())}


_CANONICAL, _KNOWN = _by_name(VARIABLES), _by_name(VARIABLES + OTHER_VARIABLES)


def lookup(name: str) -> Variable | None:
    """The row of `VARIABLES` for any of a variable's names, in any letter case."""
    return _CANONICAL.get(name.lower())


def identify(name: str) -> Variable | None:
    """The row of either table. A sum over some hours, such as `tp06`, gives its variable's."""
    return _KNOWN.get(name.lower()) or _sum_in(name)[0]


def accumulation_hours(name: str) -> int | None:
    """The hours that a value covers: 6 for `total_precipitation_6hr` or `tp06`, and 1 for `tp`."""
    variable = identify(name)
    return (_sum_in(name)[1] or 1) if variable and variable.is_accumulated else None


def accumulated_name(name: str, hours: int) -> str:
    """WeatherBench 2's name for an accumulated variable's sum over `hours`."""
    variable = identify(name)
    assert variable is not None and variable.is_accumulated
    return f"{variable.name}_{hours}hr"


def _sum_in(name: str) -> tuple[Variable | None, int]:
    if match := re.fullmatch(r"([a-z_]+?)(?:_(\d{1,4})hr|(\d{2,4}))", name.lower()):
        variable, hours = _KNOWN.get(match[1]), int(match[2] or match[3])
        if variable and variable.is_accumulated and hours:
            return variable, hours
    return None, 0


def is_same_variable(name: str, other: str) -> bool:
    """Whether two names, such as `sst` and `sea_surface_temperature`, mean one quantity."""
    variable = identify(name)
    return name == other or (
        variable is not None
        and (variable, accumulation_hours(name)) == (identify(other), accumulation_hours(other))
    )


def long_name(name: str) -> str:
    return variable.name if (variable := lookup(name)) else name


def short_name(name: str) -> str:
    summed, hours = _sum_in(name)
    if summed:
        return f"{summed.aliases.split()[0]}{hours:02}"
    return variable.aliases.split()[0] if (variable := lookup(name)) else name


def units(name: str) -> str:
    """The units of a model's channel, or nothing where they are those of its training data."""
    return variable.units if (variable := lookup(name) or _sum_in(name)[0]) else ""


def is_static(name: str) -> bool:
    return (variable := lookup(name)) is not None and variable.kind == "static"


def cf_attributes(name: str) -> dict[str, str]:
    """A field's `long_name` and, as far as they are known, its units and standard name."""
    attributes = {"long_name": name.replace("_", " ")}
    if (variable := identify(name)) and units(name):
        attributes |= {"units": variable.units, "standard_name": variable.standard_name}
        if variable.units == "K":
            attributes["units_metadata"] = "temperature: on_scale"
    return {key: text for key, text in attributes.items() if text}


def changes_sign(name: str) -> bool:
    """Whether a variable is known to change its sign when north and south are swapped."""
    return (variable := identify(name)) is not None and variable.changes_sign
