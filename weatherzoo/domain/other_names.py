"""Other tools' names for the variables in our table, in gridded files and in tables alike.

These are not aliases, because each means a variable only in context, such as beside an axis of
levels. The names are in lower case, and come from NCEP, CMIP, MERRA-2, wgrib2 and Earth2Studio.
"""

import re

from weatherzoo.domain.variable_table import VARIABLES
from weatherzoo.domain.variables import is_upper

GRIB_NAMES = {"pwat": "tcwv", "acpcp": "cp"}  # ecCodes' names for NCEP's fields

ALOFT = {"air": "t", "uwnd": "u", "vwnd": "v", "shum": "q", "rhum": "r", "omega": "w"}
ALOFT |= {"tmp": "t", "ugrd": "u", "vgrd": "v", "rh": "r", "vvel": "w"}
ALOFT |= {"ta": "t", "ua": "u", "va": "v", "hus": "q", "hur": "r", "wap": "w", "zg": "gh"}
ALOFT |= {"h": "gh", "qv": "q"}

SURFACE = GRIB_NAMES | {"slp": "msl", "mslp": "msl", "prwtr": "tcwv", "apcp": "tp", "sic": "siconc"}
SURFACE |= {"t2": "t2m", "u100m": "u100", "v100m": "v100", "ws10m": "ws10", "ws100m": "ws100"}
SURFACE |= {"psl": "msl", "ps": "sp", "tas": "t2m", "uas": "u10", "vas": "v10", "prw": "tcwv"}
SURFACE |= {"sfcwind": "ws10", "tqv": "tcwv", "t2mdew": "d2m", "phis": "z_surface"}

ON_GROUND = {"pres": "sp", "hgt": "orog", "z": "z_surface", "tmp": "skt", "land": "lsm"}

# wgrib2 writes a parameter and its level as one name, such as TMP_2maboveground or HGT_500mb.
_WGRIB2 = re.compile(
    r"([a-z\d]+)_(?:(\d+)mb|(\d+)maboveground|(surface)|meansealevel|entireatmosphere\w*)"
)
_ABOVE_GROUND = {"tmp2": "t2m", "dpt2": "d2m", "ugrd10": "u10", "vgrd10": "v10", "wind10": "ws10"}
_ABOVE_GROUND |= {"ugrd100": "u100", "vgrd100": "v100"}
_OTHER_STANDARD_NAMES = {
    "geopotential_height": "gh",
    "surface_altitude": "orog",
    "air_pressure_at_sea_level": "msl",
    "atmosphere_relative_vorticity": "vo",
    "atmosphere_water_vapor_content": "tcwv",
    "land_binary_mask": "lsm",
}


def wgrib2_meaning(name: str) -> tuple[str, float | None] | None:
    """Translate a wgrib2 name such as `HGT_500mb` to a variable and its level in hPa, or None."""
    if not (match := _WGRIB2.fullmatch(name.lower())):
        return None
    word, hpa, metres, surface = match.groups()
    if hpa:
        usual = ALOFT.get(word, word)
        return (usual, float(hpa)) if is_upper(usual) else None
    if metres:
        found = _ABOVE_GROUND.get(word + metres)
    elif surface and word in ON_GROUND:
        found = ON_GROUND[word]
    else:
        found = "msl" if word == "prmsl" else SURFACE.get(word)
    return (found, None) if found else None


def by_standard_name(standard_name: str, is_aloft: bool, height: float | None) -> str:
    """Find the variable with a CF standard name, or return '' if there is none.

    `is_aloft` says that the field is on pressure levels, and `height` is in metres above ground.
    """
    if usual := _OTHER_STANDARD_NAMES.get(standard_name):
        return usual if is_upper(usual) == is_aloft else ""
    for variable in VARIABLES:
        is_placed = (variable.kind == "upper") == is_aloft and variable.height in (None, height)
        if standard_name and variable.standard_name == standard_name and is_placed:
            return variable.name
    return ""
