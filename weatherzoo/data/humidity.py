"""Specific humidity from relative humidity, for sources such as GFS that give only that."""

from functools import partial
from math import prod

import numpy as np
import xarray as xr

from weatherzoo.data.lazy import lazy_maps
from weatherzoo.data.mosaic import coverage_of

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


def derive_humidity(data: xr.Dataset) -> xr.Variable | None:
    """The lazy field, if the dataset lacks it and has what it takes."""
    inputs = [data.get(name) for name in ("relative_humidity", "temperature")]
    if "specific_humidity" in data or any(one is None or "level" not in one.dims for one in inputs):
        return None
    relative, temperature = data["relative_humidity"], data["temperature"]
    read = partial(_read, relative.variable, temperature.variable, data.level.values)
    derived = lazy_maps(relative.dims, relative.shape, read, 8 * prod(relative.shape[-2:]))
    if not (coverage := coverage_of(relative) & coverage_of(temperature)).all():
        derived.encoding["coverage"] = coverage
    return derived


def _read(
    relative: xr.Variable, temperature: xr.Variable, levels: np.ndarray, *positions: np.ndarray
) -> np.ndarray:
    hpa = levels[positions[-1], None, None]
    return specific_humidity(relative[positions].values, temperature[positions].values, hpa)
