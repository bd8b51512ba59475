"""The one table of variables. `variables.py` looks them up by any of their names."""

from typing import Literal, NamedTuple

GRAVITY = 9.80665  # m s-2

LAND = "land_sea_mask"
GROUND = "geopotential_at_surface"
CARRIED = [LAND, GROUND]  # The static fields that a forecast carries, where they are known.
SST = "sea_surface_temperature"
SOLAR = "toa_incident_solar_radiation"
HUMIDITIES = ("specific_humidity", "relative_humidity")
WINDS = ("u_component_of_wind", "v_component_of_wind")


class Chart(NamedTuple):
    """How weather charts show a variable. In `units` it is ERA5's value × `scale` + `offset`."""

    title: str
    units: str
    scale: float = 1
    offset: float = 0
    palette: Literal["plain", "signed", "pressure", "heat", "moisture"] = "plain"
    contours: float | None = None  # the usual interval of its isolines, in `units`


class Variable(NamedTuple):
    """One row of the table: a variable's names, units, limits and conventions."""

    name: str  # as in WeatherBench 2
    aliases: str  # ERA5's short name first
    kind: Literal["upper", "surface", "static"]
    units: str  # ERA5's, in CF spelling
    limits: tuple[float, float]  # wide of any weather, with room for a forecast's overshoot
    standard_name: str  # CF's
    grib_id: int  # ECMWF's paramId, or 0
    chart: Chart | None = None
    height: float | None = None  # in metres above the ground
    changes_sign: bool = False  # when north and south are swapped
    is_accumulated: bool = False  # ERA5 sums it over the hour before its time
    is_categorical: bool = False
    is_at_sea: bool = False  # it has no value on land
    # One of the published models' fields, or akin to them. It has a value everywhere, so NaN in
    # it is never a mask, and a fault in it stops `open_era5` even if the caller named no variable.
    is_basic: bool = False
    ingredients: tuple[str, ...] = ()  # from which `data.derived` computes it, if it is absent
    ingredient_levels: tuple[float, ...] = ()  # in hPa, where they are not its own level
    is_column: bool = False  # it is derived from all the levels that there are
    # The paramId of WMO's GRIB 2 parameter and the factor to its units, where ECMWF's is local.
    wmo_grib: tuple[int, float] | None = None
    fits_grib: bool = True  # false where only ECMWF's local table has the parameter


def _celsius(title: str) -> Chart:
    return Chart(title, "°C", offset=-273.15, palette="heat")


def _wind(title: str) -> Chart:
    return Chart(title, "m s-1", palette="signed")


def _speed(height: int, aliases: str, grib_id: int) -> Variable:
    """The row of the wind speed at a height in metres."""
    chart = Chart(f"{height} m wind speed", "m s-1")
    winds = f"{height}m_u_component_of_wind", f"{height}m_v_component_of_wind"
    name, limits = f"{height}m_wind_speed", (-20, 200)
    row = Variable(name, aliases, "surface", "m s-1", limits, "wind_speed", grib_id, chart, height)
    return row._replace(ingredients=winds)


def _water(name: str, short: str, grib_id: int, wmo_id: int = 0, least: float = -0.01) -> Variable:
    """The row of an accumulated depth of water, which WMO's parameters give in kg m-2."""
    chart = Chart(name.replace("_", " ").capitalize(), "mm", 1000, palette="moisture")
    row = Variable(name, short, "surface", "m", (least, 5), "", grib_id, chart, is_accumulated=True)
    return row._replace(wmo_grib=(wmo_id, 1000)) if wmo_id else row._replace(fits_grib=False)


def _energy(name: str, short: str, grib_id: int, least: float = -1e6) -> Variable:
    """The row of an accumulated energy, positive downwards. The limits hold a month's sum."""
    chart = Chart(name.replace("_", " ").capitalize(), "MJ m-2", 1e-6)
    row = Variable(name, short, "surface", "J m-2", (least, 2e9), "", grib_id, chart)
    return row._replace(is_accumulated=True)


# fmt: off
_BASIC = (
    Variable("geopotential", "z gh hgt geopotential_height", "upper", "m2 s-2", (-2e4, 6e5),
             "geopotential", 129,
             Chart("Geopotential height", "dam", 0.1 / GRAVITY, palette="heat", contours=6)),
    Variable("specific_humidity", "q spfh", "upper", "kg kg-1", (-0.02, 0.1),
             "specific_humidity", 133,
             Chart("Specific humidity", "g kg-1", 1000, palette="moisture"),
             ingredients=("relative_humidity", "temperature")),
    Variable("temperature", "t", "upper", "K", (120, 400),
             "air_temperature", 130, _celsius("Temperature")),
    Variable("u_component_of_wind", "u", "upper", "m s-1", (-300, 300),
             "eastward_wind", 131, _wind("Eastward wind")),
    Variable("v_component_of_wind", "v", "upper", "m s-1", (-300, 300),
             "northward_wind", 132, _wind("Northward wind"), changes_sign=True),
    Variable("vertical_velocity", "w", "upper", "Pa s-1", (-200, 200),
             "lagrangian_tendency_of_air_pressure", 135,
             Chart("Vertical velocity", "Pa s-1", palette="signed")),
    Variable("vorticity", "vo", "upper", "s-1", (-0.1, 0.1),
             "atmosphere_upward_relative_vorticity", 138,
             Chart("Relative vorticity", "10-5 s-1", 1e5, palette="signed"), changes_sign=True,
             ingredients=WINDS),
    Variable("relative_humidity", "r", "upper", "%", (-50, 250),
             "relative_humidity", 157, Chart("Relative humidity", "%", palette="moisture"),
             ingredients=("specific_humidity", "temperature")),
    Variable("mean_sea_level_pressure", "msl prmsl", "surface", "Pa", (8e4, 1.15e5),
             "air_pressure_at_mean_sea_level", 151,
             Chart("Mean sea level pressure", "hPa", 0.01, palette="pressure", contours=4)),
    Variable("10m_u_component_of_wind", "u10 10u var_10u", "surface", "m s-1", (-200, 200),
             "eastward_wind", 165, _wind("10 m eastward wind"), height=10),
    Variable("10m_v_component_of_wind", "v10 10v var_10v", "surface", "m s-1", (-200, 200),
             "northward_wind", 166, _wind("10 m northward wind"), height=10, changes_sign=True),
    Variable("2m_temperature", "t2m 2t var_2t", "surface", "K", (150, 360),
             "air_temperature", 167, _celsius("2 m temperature"), height=2),
    Variable("surface_pressure", "sp", "surface", "Pa", (2.5e4, 1.15e5),
             "surface_air_pressure", 134, Chart("Surface pressure", "hPa", 0.01)),
    Variable(GROUND, "z_surface orog orography", "static", "m2 s-2", (-1e4, 1e5),
             "surface_geopotential", 129, Chart("Orography", "m", 1 / GRAVITY)),
    Variable(LAND, "lsm", "static", "1", (-0.01, 1.01),
             "land_area_fraction", 172),
    Variable("soil_type", "slt", "static", "1", (-0.01, 20),
             "soil_type", 43, is_categorical=True),
)

# `open_era5` gives each of these under its long name and in these units.
VARIABLES = (
    *(row._replace(is_basic=True) for row in _BASIC),
    Variable("total_precipitation", "tp", "surface", "m", (-0.01, 5),
             "lwe_thickness_of_precipitation_amount", 228,
             Chart("Precipitation", "mm", 1000, palette="moisture"),
             is_accumulated=True, wmo_grib=(228228, 1000)),
    Variable(SOLAR, "tisr", "surface", "J m-2", (-1e4, 2e8),
             "", 212, Chart("Solar radiation", "MJ m-2", 1e-6), is_accumulated=True),
    _water("convective_precipitation", "cp", 143, 228143),
    _water("large_scale_precipitation", "lsp", 142, 3062),
    _water("snowfall", "sf", 144, 228144),
    _water("runoff", "ro", 205),
    _water("surface_runoff", "sro", 8),
    _water("sub_surface_runoff", "ssro", 9),
    _water("evaporation", "e", 182, least=-5),
    _water("potential_evaporation", "pev", 228251, least=-5),
    _energy("surface_solar_radiation_downwards", "ssrd", 169),
    _energy("surface_thermal_radiation_downwards", "strd", 175),
    _energy("total_sky_direct_solar_radiation_at_surface", "fdir", 228021),
    _energy("surface_net_solar_radiation", "ssr", 176),
    _energy("top_net_solar_radiation", "tsr", 178),
    _energy("surface_net_thermal_radiation", "str", 177, least=-2e9),
    _energy("top_net_thermal_radiation", "ttr", 179, least=-2e9),
    _energy("surface_sensible_heat_flux", "sshf", 146, least=-2e9),
    _energy("surface_latent_heat_flux", "slhf", 147, least=-2e9),
    Variable("sea_surface_temperature", "sst", "surface", "K", (260, 320),
             "sea_surface_temperature", 34, _celsius("Sea surface temperature"), is_at_sea=True),
    Variable("sea_ice_cover", "siconc ci", "surface", "1", (-0.5, 1.5),
             "sea_ice_area_fraction", 31, is_at_sea=True),
    Variable("skin_temperature", "skt", "surface", "K", (150, 380),
             "surface_temperature", 235, _celsius("Skin temperature")),
    Variable("2m_dewpoint_temperature", "d2m 2d", "surface", "K", (150, 330),
             "dew_point_temperature", 168, _celsius("2 m dew point"), height=2),
    Variable("100m_u_component_of_wind", "u100 100u", "surface", "m s-1", (-200, 200),
             "eastward_wind", 228246, _wind("100 m eastward wind"),
             height=100, wmo_grib=(131, 1)),
    Variable("100m_v_component_of_wind", "v100 100v", "surface", "m s-1", (-200, 200),
             "northward_wind", 228247, _wind("100 m northward wind"),
             height=100, changes_sign=True, wmo_grib=(132, 1)),
    Variable("total_column_water_vapour", "tcwv", "surface", "kg m-2", (-20, 200),
             "atmosphere_mass_content_of_water_vapor", 137,
             Chart("Total column water vapour", "kg m-2", palette="moisture"),
             ingredients=("specific_humidity",), is_column=True),
    Variable("integrated_vapor_transport", "ivt", "surface", "kg m-1 s-1", (-500, 1e4), "", 0,
             Chart("Integrated vapour transport", "kg m-1 s-1", palette="moisture"),
             ingredients=("specific_humidity", *WINDS), is_column=True, fits_grib=False),
    Variable("thickness", "thickness", "surface", "m", (4000, 6800), "", 0,
             Chart("1000–500 hPa thickness", "dam", 0.1, palette="heat", contours=6),
             ingredients=("geopotential",), ingredient_levels=(500, 1000), fits_grib=False),
    _speed(10, "ws10 si10 10si", 207),
    _speed(100, "ws100 si100 100si", 228249)._replace(wmo_grib=(10, 1)),
    Variable("wind_speed", "ws", "upper", "m s-1", (-20, 300),
             "wind_speed", 10, Chart("Wind speed", "m s-1"), ingredients=WINDS),
    Variable("total_cloud_cover", "tcc", "surface", "1", (-0.5, 1.5),
             "cloud_area_fraction", 164, wmo_grib=(228164, 100)),
    Variable("divergence", "d", "upper", "s-1", (-0.1, 0.1),
             "divergence_of_wind", 155, Chart("Divergence", "10-5 s-1", 1e5, palette="signed"),
             ingredients=WINDS),
    Variable("potential_vorticity", "pv", "upper", "K m2 kg-1 s-1", (-1, 1),
             "ertel_potential_vorticity", 60, changes_sign=True),
    Variable("fraction_of_cloud_cover", "cc", "upper", "1", (-0.5, 1.5),
             "cloud_area_fraction_in_atmosphere_layer", 248),
    Variable("ozone_mass_mixing_ratio", "o3 o3mr", "upper", "kg kg-1", (-1e-4, 1e-3),
             "mass_fraction_of_ozone_in_air", 203),
    Variable("specific_cloud_ice_water_content", "ciwc", "upper", "kg kg-1", (-0.01, 0.1), "", 247),
    Variable("specific_cloud_liquid_water_content", "clwc", "upper", "kg kg-1", (-0.01, 0.1),
             "", 246),
    Variable("specific_rain_water_content", "crwc", "upper", "kg kg-1", (-0.01, 0.1), "", 75),
    Variable("specific_snow_water_content", "cswc", "upper", "kg kg-1", (-0.01, 0.1), "", 76),
)
# fmt: on

# The ranges that variables have by their nature, in ERA5's units. None leaves a side open.
# Relative humidity has no upper bound, because cold air is often supersaturated.
_NEVER_NEGATIVE = (
    "q r tcwv ivt ciwc clwc crwc cswc o3 tp cp lsp sf ro sro ssro "
    "tisr ssrd strd fdir ssr tsr ws ws10 ws100"
)
_FRACTIONS = "tcc cc siconc"
_LONG_NAMES = {variable.aliases.split()[0]: variable.name for variable in VARIABLES}
NATURAL_BOUNDS: dict[str, tuple[float | None, float | None]] = {
    **{_LONG_NAMES[name]: (0.0, None) for name in _NEVER_NEGATIVE.split()},
    **{_LONG_NAMES[name]: (0.0, 1.0) for name in _FRACTIONS.split()},
}

# Ranges just wider than anything observed, where a fill value could lie within the limits.
RECORDS: dict[str, tuple[float, float]] = {
    "temperature": (175, 335),
    "2m_temperature": (180, 335),
    "2m_dewpoint_temperature": (175, 310),
    "skin_temperature": (175, 360),
    "mean_sea_level_pressure": (85_000, 110_000),
    "relative_humidity": (0, 200),
    "specific_humidity": (0, 0.05),
    "wind_speed": (0, 200),
    "total_column_water_vapour": (0, 120),
    "integrated_vapor_transport": (0, 5000),
    GROUND: (-4500, 88_000),
    **{f"{height}m_wind_speed": (0, 98) for height in (10, 100)},
    **{f"{height}m_{wind}": (-98, 98) for height in (10, 100) for wind in WINDS},
}

# Under these names, a geopotential with no units is a height in metres.
HEIGHT_NAMES = frozenset({"gh", "hgt", "geopotential_height", "orog", "orography"})


# What CDO calls ECMWF's GRIB 1 fields, with and without `-t ecmwf`. 129 is `z`, as listed first.
CDO_NAMES = {f"var{row.grib_id}": row.aliases.split()[0] for row in VARIABLES[::-1] if row.grib_id}
CDO_NAMES |= {"u10m": "u10", "v10m": "v10", "sstk": "sst"}
