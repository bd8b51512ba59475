"""What other tools call the table's variables: CDO, NCEP, NCL, NOAA and Earth2Studio.

Such a name often means a variable only beside certain axes or neighbours, so it is not an alias.
"""

import re
from collections.abc import Mapping

import xarray as xr

from weatherzoo.data.readers.axes import Axes
from weatherzoo.data.readers.header import Header
from weatherzoo.data.readers.periods import described_hours
from weatherzoo.domain.task import parse_channel
from weatherzoo.domain.units import unit_of
from weatherzoo.domain.variable_table import CDO_NAMES
from weatherzoo.domain.variables import accumulation_hours, is_upper, long_name, lookup
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.inputs import has_our_attributes

GRIB_NAMES = {"pwat": "tcwv", "acpcp": "cp"}  # ecCodes' names for NCEP's fields

# In lower case, and without the underscores that NCL pads them with.
_ALOFT = {"air": "t", "uwnd": "u", "vwnd": "v", "shum": "q", "rhum": "r", "omega": "w"}
_ALOFT |= {"tmp": "t", "ugrd": "u", "vgrd": "v", "rh": "r", "vvel": "w"}
_NEAR_GROUND = {"t": "t2m", "u": "u10", "v": "v10"}
_SURFACE = GRIB_NAMES | {"slp": "msl", "prwtr": "tcwv", "apcp": "tp", "sic": "siconc"}
_SURFACE |= {"t2": "t2m", "u100m": "u100", "v100m": "v100"}
_ON_GROUND = {"pres": "sp", "hgt": "orog", "z": "z_surface", "tmp": "skt", "land": "lsm"}

# The parameter, then the grid or the template, and the kind of level, as in U_GRD_2_ISBL.
_NCL = re.compile(r"(\w+?)_(?:(?:gds)?\d+_([a-z]+)|p\d+_(l\d+)_g[a-z]+\d+)(?:_acc\w*|_\d+)?")
_NCL_LEVELS = {"l100": "isbl", "l103": "htgl", "l1": "sfc", "l101": "msl", "l200": "eatm"}


def cdo_name(name: str, variable: xr.Variable) -> str:
    """CDO names a GRIB 1 field by its number, which we know only in ECMWF's table 128."""
    if (usual := CDO_NAMES.get(name.lower())) and str(variable.attrs.get("table", 128)) == "128":
        return usual
    return name


class Names:
    """The meanings of the names of one dataset's maps."""

    def __init__(self, maps: Mapping[str, xr.Variable], header: Header) -> None:
        self._maps, self._header = maps, header
        plain = {cdo_name(name, variable): variable.ndim for name, variable in maps.items()}
        self._known = {long_name(name): axes for name, axes in plain.items() if lookup(name)}
        self.are_all_unknown = not self._known

    def meaning(self, name: str, axes: Axes) -> tuple[str, float | None]:
        """A name that the table knows, or else the file's own; and the level, if it holds one."""
        variable = self._maps[name]
        plain = cdo_name(name, variable)
        if has_our_attributes(self._header.attrs):  # its model may know `slp` by no other name
            return plain, None
        if level := self._level_in(name, axes):
            usual = name.removesuffix(f"{level:g}").removesuffix("_")
        else:
            usual = "" if lookup(plain) else self._translated(name, axes)
        # The dataset may have that variable itself. A `z` without levels is not `z500`, though.
        if not lookup(usual) or self._known.get(long_name(usual), 0) >= variable.ndim + bool(level):
            return plain, None
        if accumulation_hours(usual) and not described_hours(name, variable):
            return plain, None  # only ERA5's own names stand for ERA5's one hour
        try:
            unit_of(usual, str(variable.attrs.get("units", "")))
        except WeatherZooError:
            return plain, None  # another quantity
        return usual, level

    def _level_in(self, name: str, axes: Axes) -> float | None:
        """Earth2Studio's `z500`. There `u100` is at 100 hPa too, and the 100 m wind is `u100m`."""
        match, attrs = re.fullmatch(r"([a-z_]+?)_?([1-9]\d{0,3})", name), self._maps[name].attrs
        if not (match and is_upper(match[1])):
            return None
        has_levels = any(one.dims for one in axes.roles.get("level", {}).values())
        in_metres = re.search(r"metre|meter|\d ?m\b", str(attrs.get("long_name", "")).lower())
        if has_levels or axes.heights or in_metres or (level := float(match[2])) > 1000:
            return None
        if level >= 50 and not lookup(name):
            return level if level % 25 == 0 or level == 70 else None
        if f"{name}m" in self._maps or f"z{match[2]}" in self._maps:
            return level
        if level != 100 or {"u10", "v10"} & self._maps.keys():
            return None
        others = (parse_channel(other) for other in self._maps.keys() - {name})
        is_theirs = {"lead_time", "lat"} <= self._header.variables.keys() and not attrs.get("units")
        is_theirs |= bool({"u10m", "v10m"} & self._maps.keys())
        has_kin = any(
            one.level == 100 or (one.level and one.variable == long_name(match[1]))
            for one in others
        )
        return level if is_theirs or has_kin else None

    def _translated(self, name: str, axes: Axes) -> str:
        word, kind, attrs = name.lower(), "", self._maps[name].attrs
        if ncl := _NCL.fullmatch(word):
            word, kind = ncl[1], ncl[2] or _NCL_LEVELS.get(ncl[3], ncl[3])
        word = word.replace("_", "")
        upper = _ALOFT.get(word, word if ncl else "")
        if is_upper(upper) and kind in ("", "isbl") and axes.is_aloft:
            has_axis = any(one.dims for one in axes.roles["level"].values())
            return (
                upper if has_axis or kind or "level_desc" in attrs or len(self._maps) == 1 else ""
            )
        if kind in ("", "htgl") and (near := lookup(_NEAR_GROUND.get(upper, ""))):
            # NCEP has the same names at 2 m and 10 m, on its lowest sigma level and the tropopause.
            said = str(attrs.get("level_desc", attrs.get("level", near.height)))
            elsewhere = re.search(
                "sigma|tropopause|hpa|mb", str(attrs.get("long_name", "")).lower()
            )
            is_there = re.match(rf"{near.height:g}\b", said) and {*axes.heights} <= {near.height}
            return near.name if is_there and not elsewhere else ""
        if kind == "sfc" and word in _ON_GROUND:
            return _ON_GROUND[word]
        if kind in ("", "sfc", "msl", "eatm") and not (is_upper(upper) or axes.heights):
            return _SURFACE.get(word, word if ncl else "")
        return ""
