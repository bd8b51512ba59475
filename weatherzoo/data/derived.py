"""Fields that follow from others, in analyses and forecasts alike.

To add one, give its row in the variable table `ingredients`, and put its formula in `FORMULAS`.
"""

import logging
from collections.abc import Callable, Collection, Sequence
from functools import partial, reduce
from math import prod
from operator import and_

import numpy as np
import xarray as xr

from weatherzoo.data.annotations import Holding, coverage_of, origin_of, with_holding, with_origin
from weatherzoo.data.lazy import lazy_maps
from weatherzoo.data.readers.stored import StoredField
from weatherzoo.data.summary import levels_held
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.units import Unit
from weatherzoo.domain.variables import era5_units, ingredients, is_upper, short_name

log = logging.getLogger(__name__)

EARTH_RADIUS = 6_371_229  # m, as in ERA5

_MASS_RATIO = 287.0597 / 461.5250  # water vapour to dry air
_FREEZING, _ALL_ICE = 273.16, 250.16  # K


def _saturation(temperature: np.ndarray) -> np.ndarray:
    """ERA5's vapour pressure in Pa: over water, over ice, or a blend of both."""
    above = temperature.astype(np.float64) - _FREEZING
    water = 611.21 * np.exp(17.502 * above / (temperature - 32.19))
    ice = 611.21 * np.exp(22.587 * above / (temperature + 0.7))
    liquid = np.clip((temperature - _ALL_ICE) / (_FREEZING - _ALL_ICE), 0, 1) ** 2
    return liquid * water + (1 - liquid) * ice


def specific_humidity(relative: np.ndarray, temperature: np.ndarray, hpa: np.ndarray) -> np.ndarray:
    """In kg/kg, from % and K."""
    vapour = relative / 100 * _saturation(temperature)
    return _MASS_RATIO * vapour / (100 * hpa - (1 - _MASS_RATIO) * vapour)


def relative_humidity(specific: np.ndarray, temperature: np.ndarray, hpa: np.ndarray) -> np.ndarray:
    """In %, from kg/kg and K."""
    vapour = 100 * hpa * specific / (_MASS_RATIO + (1 - _MASS_RATIO) * specific)
    return 100 * vapour / _saturation(temperature)


def vorticity(u: np.ndarray, v: np.ndarray, grid: Grid) -> np.ndarray:
    """Relative vorticity in s⁻¹, from winds (…, latitude, longitude) in m/s.

    Differences are centred, and one-sided at the edges of a region.
    """
    latitude, longitude = np.deg2rad(grid.latitude), np.deg2rad(grid.longitude)
    cosine = np.cos(latitude)[:, None]
    if grid.wraps:
        eastward = (np.roll(v, -1, -1) - np.roll(v, 1, -1)) / (4 * np.pi / len(longitude))
    else:
        eastward = np.gradient(v, longitude, axis=-1)
    northward = np.gradient(u * cosine, latitude, axis=-2)
    result = (eastward - northward) / (EARTH_RADIUS * cosine)
    for pole, beside in ((0, 1), (-1, -2)):
        if abs(grid.latitude[pole]) == 90:
            # The formula fails at a pole: take the circulation along the next row over its area.
            circulation = u[..., beside, :].mean(-1, keepdims=True) * cosine[beside]
            area = EARTH_RADIUS * (np.sin(latitude[pole]) - np.sin(latitude[beside]))
            result[..., pole, :] = circulation / area if grid.wraps else result[..., beside, :]
    return result


# Each takes the grid, the levels in hPa as (level, 1, 1) or None, and its ingredients' maps.
FORMULAS: dict[str, Callable[..., np.ndarray]] = {
    "specific_humidity": lambda grid, hpa, r, t: specific_humidity(r, t, hpa),
    "relative_humidity": lambda grid, hpa, q, t: relative_humidity(q, t, hpa),
    "vorticity": lambda grid, hpa, u, v: vorticity(u, v, grid),
}


def with_derived(data: xr.Dataset, name: str) -> xr.Dataset:
    """A canonical dataset with that field added, lazily, if it lacks it and has what it takes."""
    if name in data or (derived := _derived(data, name)) is None:
        return data
    short = " and ".join(map(short_name, ingredients(name)))
    log.warning("The data has no %s, so it is derived from %s.", name.replace("_", " "), short)
    note = f"{name} derived from {' and '.join(ingredients(name))}"
    origin = origin_of(data)
    return with_origin(
        data.assign({name: derived}), origin, conversions=(*origin.conversions, note)
    )


def _derived(data: xr.Dataset, name: str) -> xr.Variable | None:
    if name not in FORMULAS or not all(one in data for one in ingredients(name)):
        return None
    inputs, grid = [data[one] for one in ingredients(name)], Grid.of(data)
    if any(("level" in one.dims) != is_upper(str(one.name)) for one in inputs):
        return None
    if name == "vorticity" and min(grid.shape) < 2:
        return None
    levels = data.level.values if "level" in inputs[0].dims else None
    read = partial(_read, name, grid, levels, [one.variable for one in inputs])
    derived = lazy_maps(inputs[0].dims, inputs[0].shape, read, 8 * prod(grid.shape))
    derived.attrs["units"] = era5_units(name)
    return with_holding(derived, Holding(reduce(and_, map(coverage_of, inputs))))


def _read(
    name: str,
    grid: Grid,
    levels: np.ndarray | None,
    inputs: list[xr.Variable],
    *positions: np.ndarray,
) -> np.ndarray:
    hpa = None if levels is None else levels[positions[-1], None, None]
    return FORMULAS[name](grid, hpa, *(one[positions].values for one in inputs))


def with_era5_humidity(data: xr.Dataset, fields: Sequence[StoredField]) -> xr.Dataset:
    """Replace WeatherBench 2's relative humidity, which is over water at all temperatures.

    It is a fraction with no units, which shows only when a map is read.
    """
    name = "relative_humidity"
    unstated = [one for one in fields if one.name == name and not one.units]
    if not unstated or (derived := _derived(data, name)) is None:
        return data
    stored, held = data.variables[name], coverage_of(data[name])
    read = partial(_read_humidity, unstated[0], stored, derived)
    either = lazy_maps(stored.dims, stored.shape, read, 8 * prod(stored.shape[-2:]))
    either.attrs = stored.attrs
    return data.assign({name: with_holding(either, Holding(held))})


def _read_humidity(
    field: StoredField, stored: xr.Variable, derived: xr.Variable, *positions: np.ndarray
) -> np.ndarray:
    # Reading the stored maps settles their units.
    maps = stored[positions].values if field.units != "1" else None
    return derived[positions].values if maps is None or field.units == "1" else maps


def with_stored_names(data: xr.Dataset, needed: Collection[str]) -> xr.Dataset:
    """Give a field that is asked for by its file's name, such as `slp`, that name and its units."""
    renamed = origin_of(data).renamed
    asked = {name: renamed[name] for name in needed if name in renamed and name not in data}
    asked = {name: one for name, one in asked.items() if one.variable in data}
    restored = {}
    for name, (variable, level, units, unit) in asked.items():
        field = data[variable] if level is None else data[variable].sel(level=level)
        read = partial(_read_back, field.variable, unit)
        restored[name] = lazy_maps(field.dims, field.shape, read, 2 * prod(field.shape[-2:]))
        restored[name].attrs = {"units": units} if units else {}
        with_holding(restored[name], Holding(coverage_of(field)))
    data = data.assign(restored).drop_vars({one.variable for one in asked.values()} - {*needed})
    if any(one.level for one in asked.values()):  # which may now be no variable's
        levels = {
            level for one in data.values() if "level" in one.dims for level in levels_held(one)
        }
        return data.sel(level=sorted(levels)) if levels else data.drop_dims("level")
    return data


def _read_back(field: xr.Variable, unit: Unit, *positions: np.ndarray) -> np.ndarray:
    return (field[positions].values.astype(np.float64) - unit.offset) / unit.scale
