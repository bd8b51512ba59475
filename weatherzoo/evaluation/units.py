"""The units in which a field is stored, and those in which people read it."""

from weatherzoo.domain import variables
from weatherzoo.domain.variable_table import Chart


def usual_chart(name: str, units: str) -> Chart:
    """A variable that is unknown, or not in ERA5's `units`, is shown as it is."""
    variable = variables.identify(name)
    if not (variable and variable.chart):
        return Chart(name, units)
    if not same_units(variables.units(name) or units, variable.units):
        return Chart(variable.chart.title, units, palette=variable.chart.palette)
    period = f" in {hours} h" if (hours := variables.accumulation_hours(name)) else ""
    return variable.chart._replace(title=variable.chart.title + period)


def same_units(one: str, other: str) -> bool:
    """Whether they differ only in spelling, as `m s**-1` and `m s-1`, or `C` and `°C`."""
    ignored = str.maketrans("", "", " *^°")
    return one.translate(ignored).lower() == other.translate(ignored).lower()
