"""Derive fields such as vorticity from others, in analyses, forecasts and a model's states.

To add a field, give its row in the variable table `ingredients`, and put its formula in `FORMULAS`.
A formula takes NumPy arrays or torch tensors, and is differentiable.
"""

import logging
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, reduce
from math import prod
from operator import and_
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from weatherzoo.data.assembly.annotations import (
    Holding,
    coverage_of,
    origin_of,
    with_holding,
    with_origin,
)
from weatherzoo.data.assembly.lazy import lazy_maps
from weatherzoo.data.physics.derivations import (
    DIFFERENCED,
    Derivation,
    derivation,
    describe_column,
    is_whole_column,
    record_of,
    recorded,
)
from weatherzoo.data.provenance import Provenance
from weatherzoo.data.readers.stored import StoredField
from weatherzoo.data.summary import levels_held
from weatherzoo.domain.area import Cut
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, by_variable, ingredients_of
from weatherzoo.domain.units import Unit
from weatherzoo.domain.variable_table import GRAVITY
from weatherzoo.domain.variables import era5_units, ingredients, is_column, is_upper, short_name
from weatherzoo.errors import WeatherZooError, abridged

log = logging.getLogger(__name__)

Maps = TypeVar("Maps", bound=Any)  # a NumPy array or a torch tensor

EARTH_RADIUS = 6_371_229  # m, as in ERA5

# Only these can be derived from their ingredients' means.
LINEAR = (*DIFFERENCED, "thickness", "total_column_water_vapour")

_MASS_RATIO = 287.0597 / 461.5250  # water vapour to dry air
_FREEZING, _ALL_ICE = 273.16, 250.16  # K


def library_of(maps: Any) -> Any:
    """Return the module `numpy` for an array and `torch` for a tensor, without importing torch."""
    return np if isinstance(maps, np.ndarray) else sys.modules["torch"]


def _beside(maps: Maps, constants: np.ndarray) -> Maps:
    """Convert constants to an array or tensor with the dtype and device of `maps`."""
    return library_of(maps).asarray(constants, dtype=maps.dtype, device=maps.device)


def _over_water(temperature: Maps) -> Maps:
    """Return the saturation vapour pressure over liquid water in Pa, at temperatures in K."""
    exponent = 17.502 * (temperature - _FREEZING) / (temperature - 32.19)
    return 611.21 * library_of(temperature).exp(exponent)


def as_era5_humidity(over_water: Maps, temperature: Maps) -> Maps:
    """Convert relative humidity over water, as sondes report it, to ERA5's definition.

    ERA5's is over ice in cold air. `temperature` is in K.
    """
    return over_water * _over_water(temperature) / _saturation(temperature)


def _saturation(temperature: Maps) -> Maps:
    """Return ERA5's saturation vapour pressure in Pa: over water, over ice, or a blend of both."""
    above, exp = temperature - _FREEZING, library_of(temperature).exp
    water = _over_water(temperature)
    ice = 611.21 * exp(22.587 * above / (temperature + 0.7))
    liquid = ((temperature - _ALL_ICE) / (_FREEZING - _ALL_ICE)).clip(0, 1) ** 2
    return liquid * water + (1 - liquid) * ice


def specific_humidity(relative: Maps, temperature: Maps, hpa: np.ndarray) -> Maps:
    """Compute specific humidity in kg/kg from relative humidity in %, temperature in K and hPa."""
    vapour = relative / 100 * _saturation(temperature)
    return _MASS_RATIO * vapour / (_beside(vapour, 100 * hpa) - (1 - _MASS_RATIO) * vapour)


def relative_humidity(specific: Maps, temperature: Maps, hpa: np.ndarray) -> Maps:
    """Compute relative humidity in % from specific humidity in kg/kg, temperature in K and hPa."""
    vapour = _beside(specific, 100 * hpa) * specific / (_MASS_RATIO + (1 - _MASS_RATIO) * specific)
    return 100 * vapour / _saturation(temperature)


def speed(u: Maps, v: Maps) -> Maps:
    """Compute a vector's length. At calm its gradient is zero, where a plain root's is infinite."""
    square = u * u + v * v
    is_calm = square == 0
    return (square + is_calm) ** 0.5 * ~is_calm


def column_total(maps: Maps, hpa: np.ndarray) -> Maps:
    """Integrate maps (…, level, latitude, longitude) over the mass of the air column.

    The trapezoid rule is used. The result is per square metre, and keeps a level axis of length 1.
    """
    padded = np.pad(100.0 * hpa.ravel(), 1, "edge")
    mass = (padded[2:] - padded[:-2]) / (2 * GRAVITY)  # kg m-2 that each level stands for
    return (maps * _beside(maps, mass[:, None, None])).sum(-3)[..., None, :, :]


def _slope(maps: Maps, degrees: Sequence[float], wraps: bool) -> Maps:
    """Differentiate along the last axis, per radian, by centred differences.

    The differences at the two ends are one-sided, unless the axis `wraps` round the globe.
    """
    first, last = maps[..., :1], maps[..., -1:]
    padded = library_of(maps).concatenate([last, maps, first] if wraps else [first, maps, last], -1)
    ends = (degrees[-1] - 360, degrees[0] + 360) if wraps else (degrees[0], degrees[-1])
    along = np.deg2rad([ends[0], *degrees, ends[1]])
    return (padded[..., 2:] - padded[..., :-2]) / _beside(maps, along[2:] - along[:-2])


def vorticity(u: Maps, v: Maps, grid: Grid) -> Maps:
    """Compute relative vorticity in s⁻¹ from winds (…, latitude, longitude) in m/s."""
    latitude, is_pole = np.deg2rad(grid.latitude), np.abs(grid.latitude) == 90
    cosine = np.cos(latitude)[:, None]
    eastward = _slope(v, grid.longitude, grid.wraps)
    northward = _slope(u.mT, grid.latitude, False).mT
    curvature = u * _beside(u, np.sin(latitude)[:, None])
    secant = _beside(u, ~is_pole[:, None] / cosine)
    result = ((eastward + curvature) * secant - northward) / EARTH_RADIUS
    for pole, beside in ((0, 1), (-1, -2)):
        if is_pole[pole]:
            # The formula fails at a pole: take the circulation along the next row over its area.
            area = EARTH_RADIUS * (np.sin(latitude[pole]) - np.sin(latitude[beside]))
            mean = u[..., beside, :].mean(-1)[..., None] * float(cosine[beside, 0] / area)
            result[..., pole, :] = mean if grid.wraps else result[..., beside, :]
    return result


# Each takes the grid, its ingredients' levels in hPa as (level, 1, 1), and their maps as
# (…, level, latitude, longitude). A surface field has one level.
FORMULAS: dict[str, Callable[..., Any]] = {
    "specific_humidity": lambda grid, hpa, r, t: specific_humidity(r, t, hpa),
    "relative_humidity": lambda grid, hpa, q, t: relative_humidity(q, t, hpa),
    "vorticity": lambda grid, hpa, u, v: vorticity(u, v, grid),
    "divergence": lambda grid, hpa, u, v: vorticity(-v, u, grid),  # of the wind turned left
    "wind_speed": lambda grid, hpa, u, v: speed(u, v),
    "10m_wind_speed": lambda grid, hpa, u, v: speed(u, v),
    "100m_wind_speed": lambda grid, hpa, u, v: speed(u, v),
    "thickness": lambda grid, hpa, z: (z[..., :1, :, :] - z[..., 1:, :, :]) / GRAVITY,
    "total_column_water_vapour": lambda grid, hpa, q: column_total(q, hpa),
    "integrated_vapor_transport": lambda grid, hpa, q, u, v: speed(
        column_total(q * u, hpa), column_total(q * v, hpa)
    ),
}


def _parts(channel: Channel, channels: Collection[Channel], grid: Grid | None) -> list[Channel]:
    """List those of `channels` from which a channel is derived. Empty if it cannot be derived."""
    has_no_neighbours = grid is not None and min(grid.shape) < 2
    if has_no_neighbours and channel.variable in DIFFERENCED:
        return []
    return ingredients_of(channel, channels)


def can_derive(channel: Channel, channels: Collection[Channel], grid: Grid | None = None) -> bool:
    """Tell whether `derive` can give a channel: it is among `channels`, or its ingredients are."""
    return channel in channels or bool(_parts(channel, channels, grid))


def derive(channel: Channel, channels: Sequence[Channel], state: Maps, grid: Grid) -> Maps:
    """Take a channel's map (…, latitude, longitude) from a state, deriving it if it is absent.

    `state` is an array or tensor (…, channel, latitude, longitude) of `channels`. Both it and the
    result are in ERA5's units.
    """
    if channel in channels:
        return state[..., channels.index(channel), :, :]
    if not (parts := by_variable(_parts(channel, channels, grid))):
        raise WeatherZooError(f"{channel} cannot be derived from {abridged(channels)}.")
    stack, inputs = library_of(state).stack, []
    for name, levels in parts.items():
        maps = [derive(Channel(name, level), channels, state, grid) for level in levels]
        inputs.append(stack(maps, -3))
    hpa = np.array(levels, float)[:, None, None]
    return FORMULAS[channel.variable](grid, hpa, *inputs)[..., 0, :, :]


def with_derived(data: xr.Dataset, name: str) -> xr.Dataset:
    """Add a lazily derived field to a canonical dataset that lacks it and has its ingredients."""
    if name in data:
        return data
    data = _with_humidity(data, name)
    levels = _levels_used(data, name)
    if not levels:
        return data
    short = " and ".join(map(short_name, ingredients(name))) + describe_column(name, levels)
    notice = f"The data has no {name.replace('_', ' ')}, so it is derived from {short}."
    if name == "specific_humidity":  # A model reads it, so the user has not asked for it.
        log.warning(notice)
    elif is_column(name) or name in DIFFERENCED:  # These depend on the levels or on the grid.
        log.info(notice)
    return _with(data, name, levels)


def with_derived_like(data: xr.Dataset, name: str, attrs: Mapping) -> xr.Dataset:
    """Add a derived field to a truth in the same way as it was derived for a forecast.

    `attrs` are the forecast's attributes. Column totals depend on the levels, and finite
    differences are smoother than a stored field, so a perfect forecast would otherwise have errors.
    """
    theirs = recorded(attrs).get(name)
    if is_column(name):
        return _with_column_like(data, name, theirs.levels if theirs else ())
    if name not in DIFFERENCED or theirs is None:
        return with_derived(data, name)
    data, levels = with_derived(data, name), _levels_used(data, name)
    if name in data and "level" in data[name].dims and {*levels_held(data[name])} <= {*levels}:
        return _with(data, name, levels, theirs.box_within(Grid.of(data)))
    return data


def _with_column_like(data: xr.Dataset, name: str, theirs: Sequence[float | None]) -> xr.Dataset:
    """Give the data a column total over the forecast's levels, `theirs`, or refuse.

    If `theirs` is empty, the forecast's total is that of a whole column.
    """
    data = _with_humidity(data, name) if theirs else data
    levels = _levels_used(data, name)
    if theirs and {*theirs} <= {*levels}:
        return _with(data, name, list(theirs))
    if name not in data and not levels:
        return data
    own = recorded(data.attrs).get(name, Derivation()).levels if name in data else levels
    if name in data and (
        own == theirs or (not (own and theirs) and is_whole_column(own or theirs))
    ):
        return data
    ours, forecasts = (
        f"total{describe_column(name, some)}" if some else "whole column" for some in (own, theirs)
    )
    raise WeatherZooError(f"its {ours} is not the forecast's {forecasts}.")


def _with_humidity(data: xr.Dataset, name: str) -> xr.Dataset:
    """Derive the specific humidity that a column total needs. FengWu and GFS have only relative."""
    return with_derived(data, "specific_humidity") if is_column(name) else data


def _with(
    data: xr.Dataset, name: str, levels: list[float | None], box: Cut | None = None
) -> xr.Dataset:
    """Add a derived field, and record how it was derived.

    The cells within `box` are derived from that box alone, as a regional forecast's were.
    """
    note = f"{name} derived from {' and '.join(ingredients(name))}{describe_column(name, levels)}"
    origin, data = origin_of(data), data.assign({name: _derived(data, name, levels, box)})
    how_derived = derivation(levels, box.grid if box else Grid.of(data))
    record = Provenance(derived_fields=record_of(recorded(data.attrs) | {name: how_derived}))
    conversions = dict.fromkeys([*origin.conversions, note])
    return with_origin(data.assign_attrs(record.attributes()), origin, conversions=(*conversions,))


def _levels_used(data: xr.Dataset, name: str) -> list[float | None]:
    """List the levels of a field's ingredients that go into it. Empty if it cannot be derived."""
    if not ingredients(name) or not all(ingredient in data for ingredient in ingredients(name)):
        return []
    held = [
        Channel(ingredient, level)
        for ingredient in ingredients(name)
        for level in (
            levels_held(data[ingredient]).tolist() if "level" in data[ingredient].dims else [None]
        )
    ]
    own = dict.fromkeys(channel.level for channel in held) if is_upper(name) else [None]
    parts = (_parts(Channel(name, level), held, Grid.of(data)) for level in own)
    return list(dict.fromkeys(channel.level for group in parts for channel in group))


def _derived(
    data: xr.Dataset, name: str, levels: list[float | None], box: Cut | None = None
) -> xr.Variable:
    """Build the lazy variable of a derived field, which has maps where all its ingredients do."""
    inputs, grid = [data[ingredient] for ingredient in ingredients(name)], Grid.of(data)
    if None not in levels and not is_upper(name):
        inputs = [ingredient.sel(level=levels) for ingredient in inputs]
    coverage, sizes = reduce(and_, map(coverage_of, inputs)), dict(inputs[0].sizes)
    depth = 1
    if "level" in sizes and not is_upper(name):
        coverage, depth = coverage.all("level"), sizes.pop("level")
    hpa = None if None in levels else inputs[0].level.values[:, None, None]
    read = partial(_read, name, grid, box, hpa, [ingredient.variable for ingredient in inputs])
    derived = lazy_maps([*sizes], (*sizes.values(),), read, 8 * depth * prod(grid.shape))
    derived.attrs["units"] = era5_units(name)
    return with_holding(derived, Holding(coverage))


def _read(
    name: str,
    grid: Grid,
    box: Cut | None,
    hpa: np.ndarray | None,
    inputs: list[xr.Variable],
    *positions: np.ndarray,
) -> np.ndarray:
    """Read a derived field's ingredients at some positions, and apply its formula."""
    maps = [ingredient[positions].values for ingredient in inputs]
    if hpa is None:
        return FORMULAS[name](grid, hpa, *maps)
    if is_upper(name):
        result = FORMULAS[name](grid, hpa[positions[-1]], *maps)
        if box is not None:
            inside = [values[..., box.rows, box.columns] for values in maps]
            result[..., box.rows, box.columns] = FORMULAS[name](
                box.grid, hpa[positions[-1]], *inside
            )
        return result
    return FORMULAS[name](grid, hpa, *maps)[..., 0, :, :]


def with_era5_humidity(data: xr.Dataset, fields: Sequence[StoredField]) -> xr.Dataset:
    """Replace WeatherBench 2's relative humidity with ERA5's, derived from q and t.

    WeatherBench 2's is over water at all temperatures. It is recognised as a fraction with no
    stated units, which is only known once a map has been read, so the choice is made on reading.
    """
    name = "relative_humidity"
    unstated = [field for field in fields if field.name == name and not field.units]
    if not unstated or not (levels := _levels_used(data, name)):
        return data
    derived = _derived(data, name, levels)
    stored, held = data.variables[name], coverage_of(data[name])
    read = partial(_read_humidity, unstated[0], stored, derived)
    humidity = lazy_maps(stored.dims, stored.shape, read, 8 * prod(stored.shape[-2:]))
    humidity.attrs = stored.attrs
    return data.assign({name: with_holding(humidity, Holding(held))})


def _read_humidity(
    field: StoredField, stored: xr.Variable, derived: xr.Variable, *positions: np.ndarray
) -> np.ndarray:
    """Read relative humidity as stored, or as derived if the stored maps prove to be fractions."""
    # Reading the stored maps settles their units.
    maps = stored[positions].values if field.units != "1" else None
    return derived[positions].values if maps is None or field.units == "1" else maps


def with_stored_names(data: xr.Dataset, needed: Collection[str]) -> xr.Dataset:
    """Restore the file's own name and units of each field that is needed by that name.

    A model that was trained on `slp` in hPa thus gets it, and not `mean_sea_level_pressure` in Pa.
    """
    renamed, restored, replaced = origin_of(data).renamed, {}, set()
    for name in needed:
        if name in data or name not in renamed or renamed[name].variable not in data:
            continue
        variable, level, units, unit = renamed[name]
        field = data[variable] if level is None else data[variable].sel(level=level)
        read = partial(_read_back, field.variable, unit)
        restored[name] = lazy_maps(field.dims, field.shape, read, 2 * prod(field.shape[-2:]))
        restored[name].attrs = {"units": units} if units else {}
        with_holding(restored[name], Holding(coverage_of(field)))
        replaced.add(variable)
    return data.assign(restored).drop_vars(replaced - set(needed))


def _read_back(field: xr.Variable, unit: Unit, *positions: np.ndarray) -> np.ndarray:
    """Read a field, and convert it from ERA5's units back to those of its file."""
    return (field[positions].values.astype(np.float64) - unit.offset) / unit.scale
