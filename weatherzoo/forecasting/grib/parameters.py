"""Between variables and WMO's GRIB 2 parameters, which ecCodes knows by their paramId."""

from typing import NamedTuple

from weatherzoo.domain.variable_table import OTHER_VARIABLES, VARIABLES, Variable
from weatherzoo.domain.variables import accumulated_name, accumulation_hours, identify


class Parameter(NamedTuple):
    number: int
    scale: float  # from ERA5's units to the parameter's
    hours: int  # of an accumulation, and otherwise 0
    height: float | None  # in metres above the ground


def parameter_of(name: str) -> Parameter:
    """That of a variable in the table."""
    variable = identify(name)
    assert variable is not None
    return Parameter(*_wmo(variable), accumulation_hours(name) or 0, variable.height)


def variable_of(number: int, hours: int, height: float | None) -> str:
    """The long name of a parameter, with the period of an accumulation."""
    forecast = (one for one in VARIABLES + OTHER_VARIABLES if one.kind != "static")
    variable = {(_wmo(one)[0], one.height): one for one in forecast}[number, height]
    return accumulated_name(variable.name, hours) if variable.is_accumulated else variable.name


def _wmo(variable: Variable) -> tuple[int, float]:
    return variable.wmo_grib or (variable.grib_id, 1)
