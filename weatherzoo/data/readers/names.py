"""Find which of the table's variables a file's map is, from its name, attributes and axes."""

import re
from collections.abc import Mapping

import xarray as xr

from weatherzoo.data.readers.axes import Axes
from weatherzoo.data.readers.header import Header
from weatherzoo.data.readers.periods import described_hours
from weatherzoo.domain.other_names import (
    ALOFT,
    ON_GROUND,
    SURFACE,
    by_standard_name,
    wgrib2_meaning,
)
from weatherzoo.domain.task import parse_channel
from weatherzoo.domain.units import unit_of
from weatherzoo.domain.variable_table import CDO_NAMES
from weatherzoo.domain.variables import accumulation_hours, is_upper, long_name, lookup
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.inputs import has_our_attributes

_NEAR_GROUND = {"t": "t2m", "u": "u10", "v": "v10"}

# The parameter, then the grid or the template, and the kind of level, as in U_GRD_2_ISBL.
_NCL = re.compile(r"(\w+?)_(?:(?:gds)?\d+_([a-z]+)|p\d+_(l\d+)_g[a-z]+\d+)(?:_acc\w*|_\d+)?")
_NCL_LEVELS = {"l100": "isbl", "l103": "htgl", "l1": "sfc", "l101": "msl", "l200": "eatm"}


def cdo_name(name: str, variable: xr.Variable) -> str:
    """Translate CDO's name for a GRIB 1 field, such as `var167`, from ECMWF's table 128."""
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
        """The table's name for a map, or else the file's own; and any level that the name holds."""
        variable = self._maps[name]
        plain = cdo_name(name, variable)
        if has_our_attributes(self._header.attrs):  # its model may know `slp` by no other name
            return plain, None
        if level := self._level_in(name, axes):
            word = name.lower().removesuffix(f"{level:g}").removesuffix("_")
            usual = ALOFT.get(word, word)
        elif lookup(plain):
            return plain, None
        elif in_name := wgrib2_meaning(name):
            usual, level = in_name
        else:
            usual = self._translated(name, axes) or self._by_standard_name(name, axes)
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
        """The level in a name such as Earth2Studio's `z500` or MERRA-2's `H500`.

        In Earth2Studio, `u100` is at 100 hPa too, and the 100 m wind is `u100m`.
        """
        match = re.fullmatch(r"([a-z_]+?)_?([1-9]\d{0,3})", name.lower())
        attrs = self._maps[name].attrs
        if not (match and is_upper(ALOFT.get(match[1], match[1]))):
            return None
        in_metres = re.search(r"metre|meter|\d ?m\b", str(attrs.get("long_name", "")).lower())
        if axes.has_level_axis or axes.heights or in_metres or (level := float(match[2])) > 1000:
            return None
        if level >= 50 and not lookup(name):
            return level if level % 25 == 0 or level == 70 else None
        if not name.islower():
            return None
        if f"{name}m" in self._maps or f"z{match[2]}" in self._maps:
            return level
        if level != 100 or {"u10", "v10"} & self._maps.keys():
            return None
        others = (parse_channel(other) for other in self._maps.keys() - {name})
        is_theirs = {"lead_time", "lat"} <= self._header.variables.keys() and not attrs.get("units")
        is_theirs |= bool({"u10m", "v10m"} & self._maps.keys())
        has_kin = any(
            channel.level == 100 or (channel.level and channel.variable == long_name(match[1]))
            for channel in others
        )
        return level if is_theirs or has_kin else None

    def _by_standard_name(self, name: str, axes: Axes) -> str:
        """The variable that a map's CF standard name identifies, or ''.

        A daily maximum has the standard name of the field itself, and a map that a user has
        computed often keeps that of its source. So the map must be the only one with that name
        on its axes, and no statistic other than a mean or a sum.
        """
        variable = self._maps[name]
        standard_name = str(variable.attrs.get("standard_name", ""))
        alike = [
            other
            for other in self._maps.values()
            if other.attrs.get("standard_name") == standard_name and other.dims == variable.dims
        ]
        methods = re.findall(r"time\w*: (\w+)", str(variable.attrs.get("cell_methods", "")))
        if len(alike) != 1 or set(methods) - {"point", "mean", "sum"}:
            return ""
        aloft = by_standard_name(standard_name, True, None) if axes.is_aloft else ""
        if axes.has_level_axis:
            return aloft
        return by_standard_name(standard_name, False, axes.height) or aloft

    def _translated(self, name: str, axes: Axes) -> str:
        """The variable that a name of NCEP's, NCL's, CMIP's or MERRA-2's stands for, or ''."""
        word, kind, attrs = name.lower(), "", self._maps[name].attrs
        if ncl := _NCL.fullmatch(word):
            word, kind = ncl[1], ncl[2] or _NCL_LEVELS.get(ncl[3], ncl[3])
        word = word.replace("_", "")
        upper = ALOFT.get(word, word if ncl else "")
        if is_upper(upper) and kind in ("", "isbl") and axes.is_aloft:
            is_sure = axes.has_level_axis or kind or "level_desc" in attrs or len(self._maps) == 1
            return upper if is_sure else ""
        near = lookup(_NEAR_GROUND.get(upper, ""))
        if word in ("ta", "ua", "va"):  # CMIP has other names for the fields near the ground.
            return ""
        if kind in ("", "htgl") and near:
            # NCEP has the same names at 2 m and 10 m, on its lowest sigma level and the tropopause.
            said = str(attrs.get("level_desc", attrs.get("level", near.height)))
            elsewhere = re.search(
                "sigma|tropopause|hpa|mb", str(attrs.get("long_name", "")).lower()
            )
            is_there = re.match(rf"{near.height:g}\b", said) and {*axes.heights} <= {near.height}
            return near.name if is_there and not elsewhere else ""
        if kind == "sfc" and word in ON_GROUND:
            return ON_GROUND[word]
        usual = SURFACE.get(word, word if ncl else "")
        known = lookup(usual)
        is_there = not axes.heights or (known is not None and axes.heights == [known.height])
        if kind in ("", "sfc", "msl", "eatm") and is_there and not is_upper(upper):
            return "" if axes.has_level_axis and not ncl else usual
        return ""
