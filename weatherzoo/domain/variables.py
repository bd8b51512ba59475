"""The variables that weatherzoo knows by name. Any other keeps its own name and units."""

from typing import Literal, NamedTuple

# In hPa: those of the published models and of WeatherBench 2.
STANDARD_LEVELS = (50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000)

LAND = "land_sea_mask"
DEVIATION = "_std"  # ends the name of a field's predicted standard deviation


class Variable(NamedTuple):
    name: str  # as in WeatherBench 2
    kind: Literal["upper", "surface", "static"]
    units: str  # ERA5's, in CF spelling
    limits: tuple[float, float]  # wide of any weather, with room for a forecast's overshoot
    aliases: str  # ERA5's short name first


VARIABLES = (
    Variable("geopotential", "upper", "m2 s-2", (-2e4, 6e5), "z gh hgt geopotential_height"),
    Variable("specific_humidity", "upper", "kg kg-1", (-0.02, 0.1), "q spfh"),
    Variable("temperature", "upper", "K", (120, 400), "t"),
    Variable("u_component_of_wind", "upper", "m s-1", (-300, 300), "u"),
    Variable("v_component_of_wind", "upper", "m s-1", (-300, 300), "v"),
    Variable("vertical_velocity", "upper", "Pa s-1", (-200, 200), "w"),
    Variable("vorticity", "upper", "s-1", (-0.1, 0.1), "vo"),
    Variable("relative_humidity", "upper", "%", (-50, 250), "r"),
    Variable("mean_sea_level_pressure", "surface", "Pa", (8e4, 1.15e5), "msl prmsl"),
    Variable("10m_u_component_of_wind", "surface", "m s-1", (-200, 200), "u10 10u var_10u"),
    Variable("10m_v_component_of_wind", "surface", "m s-1", (-200, 200), "v10 10v var_10v"),
    Variable("2m_temperature", "surface", "K", (150, 360), "t2m 2t var_2t"),
    Variable("surface_pressure", "surface", "Pa", (2.5e4, 1.15e5), "sp"),
    Variable(
        "geopotential_at_surface", "static", "m2 s-2", (-1e4, 1e5), "z_surface orog orography"
    ),
    Variable("land_sea_mask", "static", "1", (-0.01, 1.01), "lsm"),
    Variable("soil_type", "static", "1", (-0.01, 20), "slt"),
)

_BY_NAME = {
    name: variable for variable in VARIABLES for name in (variable.name, *variable.aliases.split())
}


def lookup(name: str) -> Variable | None:
    """The table's row for any of a variable's names, in any letter case."""
    return _BY_NAME.get(name.lower())


def long_name(name: str) -> str:
    return variable.name if (variable := lookup(name)) else name


def short_name(name: str) -> str:
    return variable.aliases.split()[0] if (variable := lookup(name)) else name


def units(name: str) -> str:
    return variable.units if (variable := lookup(name)) else ""


def is_static(name: str) -> bool:
    return (variable := lookup(name)) is not None and variable.kind == "static"
