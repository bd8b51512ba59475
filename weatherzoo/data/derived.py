"""Fields that follow from others: specific humidity from r and t, and vorticity from the winds."""

import logging
from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np
import xarray as xr

from weatherzoo.data.annotations import Holding, coverage_of, origin_of, with_holding, with_origin
from weatherzoo.data.lazy import lazy_maps
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.variables import era5_units, ingredients, short_name

log = logging.getLogger(__name__)

EARTH_RADIUS = 6_371_229  # m, as in ERA5

_MASS_RATIO = 287.0597 / 461.5250  # water vapour to dry air
_FREEZING, _ALL_ICE = 273.16, 250.16  # K


def specific_humidity(relative: np.ndarray, temperature: np.ndarray, hpa: np.ndarray) -> np.ndarray:
    """In kg/kg, from % and K. Saturation is ERA5's: over water, over ice, or a blend of both."""
    above = temperature.astype(np.float64) - _FREEZING
    water = 611.21 * np.exp(17.502 * above / (temperature - 32.19))
    ice = 611.21 * np.exp(22.587 * above / (temperature + 0.7))
    liquid = np.clip((temperature - _ALL_ICE) / (_FREEZING - _ALL_ICE), 0, 1) ** 2
    vapour = relative / 100 * (liquid * water + (1 - liquid) * ice)
    return _MASS_RATIO * vapour / (100 * hpa - (1 - _MASS_RATIO) * vapour)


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


def with_derived(data: xr.Dataset, name: str) -> xr.Dataset:
    """A canonical dataset with that field added, lazily, if it lacks it and has what it takes."""
    inputs = [data.get(one) for one in ingredients(name) or [name]]
    if name in data or any(one is None or "level" not in one.dims for one in inputs):
        return data
    first, second = (data[one] for one in ingredients(name))
    grid = Grid.of(data)
    if name == "vorticity" and min(grid.shape) < 2:
        return data
    formula = partial(_vorticity, grid) if name == "vorticity" else specific_humidity
    read = partial(_read, formula, first.variable, second.variable, data.level.values)
    derived = lazy_maps(first.dims, first.shape, read, 8 * prod(grid.shape))
    derived.attrs["units"] = era5_units(name)
    derived = with_holding(derived, Holding(coverage_of(first) & coverage_of(second)))

    short = " and ".join(map(short_name, ingredients(name)))
    log.warning("The data has no %s, so it is derived from %s.", name.replace("_", " "), short)
    note = f"{name} derived from {' and '.join(ingredients(name))}"
    origin = origin_of(data)
    return with_origin(
        data.assign({name: derived}), origin, conversions=(*origin.conversions, note)
    )


def _vorticity(grid: Grid, u: np.ndarray, v: np.ndarray, hpa: np.ndarray) -> np.ndarray:
    return vorticity(u, v, grid)


def _read(
    formula: Callable,
    first: xr.Variable,
    second: xr.Variable,
    levels: np.ndarray,
    *positions: np.ndarray,
) -> np.ndarray:
    hpa = levels[positions[-1], None, None]
    return formula(first[positions].values, second[positions].values, hpa)
