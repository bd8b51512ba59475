"""A made-up atmosphere for the demo and for tests: ERA5's fields and units, but no physics."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from weatherzoo.data.physics.solar import solar_radiation
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.times import HOUR
from weatherzoo.domain.variable_table import GRAVITY
from weatherzoo.domain.variables import STANDARD_LEVELS

START = np.datetime64("2020-01-01T00", "ns")


def synthetic_atmosphere(
    rows: int = 33,
    columns: int = 64,
    steps: int = 12,
    levels: Sequence[float] = STANDARD_LEVELS,
    seed: int = 0,
    extra: Sequence[str] = (),
    step_hours: int = 6,
) -> xr.Dataset:
    """Make a dataset of waves that travel east over a standard atmosphere, from 2020-01-01.

    It has the published models' variables in ERA5's units, at `steps` times, `step_hours` apart.
    `extra` adds any of `sst`, which is NaN over land; `tisr`; `tp`, the rain of the hour before
    each time; and `tp06`, that of the six hours before. With `step_hours=1` the same waves move six
    times as fast, and `tp06` is the sum of six values of `tp`.
    """
    grid = Grid.globe(rows, columns)
    latitude = np.deg2rad(grid.latitude)[:, None]
    longitude = np.deg2rad(grid.longitude)
    waves = _waves(latitude, longitude, steps, np.random.default_rng(seed))
    pressure = np.array(sorted(levels), dtype=float)
    depth = pressure[:, None, None] / 1000
    tropical = np.cos(latitude) ** 2 - 2 / 3
    jet = np.sin(2 * latitude) ** 2

    def surface(mean: np.ndarray | float, size: float, phase: float) -> tuple:
        values = np.float32(mean) + (waves * np.complex64(size * np.exp(1j * phase))).real
        return ("time", "latitude", "longitude"), values

    def upper(mean: np.ndarray | float, size: np.ndarray, phase: float) -> tuple:
        tilted = np.complex64(size * np.exp(1j * (phase + 1 - depth)))  # westward with height
        values = np.float32(mean) + (waves[:, None] * tilted).real
        return ("time", "level", "latitude", "longitude"), values

    # The ICAO standard troposphere, and air of one temperature above it.
    troposphere = 44_330 * (1 - (depth / 1.01325) ** 0.19)
    height = np.where(depth > 0.226, troposphere, 11_000 + 6340 * np.log(0.226 / depth))
    height = height + 900 * (1 - depth) * tropical
    temperature = np.maximum(288 - 0.0065 * height, 215) + 40 * depth * tropical
    humidity = 3e-6 + 0.008 * depth**3 * (1 + tropical)
    relief = np.cos(latitude) * np.sin(2 * longitude + 2 * latitude) + 0.5 * np.sin(
        3 * longitude - 4 * latitude
    )
    land = np.float32(relief > 0.3)
    flat = ("latitude", "longitude")
    fields = {
        "mean_sea_level_pressure": (surface(101_200, 900, 0), "Pa"),
        "10m_u_component_of_wind": (surface(6 * jet - 2, 4, 2.4), "m s-1"),
        "10m_v_component_of_wind": (surface(0, 4, 1.6), "m s-1"),
        "2m_temperature": (surface(288 + 40 * tropical, 4, 0.8), "K"),
        "geopotential": (upper(GRAVITY * height, 1400 - 700 * depth, 0), "m2 s-2"),
        "specific_humidity": (upper(humidity, 0.15 * humidity, 1), "kg kg-1"),
        "temperature": (upper(temperature, 2 + 2 * depth, 0.8), "K"),
        "u_component_of_wind": (upper((30 - 26 * depth) * jet, 10 - 6 * depth, 2.4), "m s-1"),
        "v_component_of_wind": (upper(0, 10 - 6 * depth, 1.6), "m s-1"),
        "land_sea_mask": ((flat, land), "1"),
        "soil_type": ((flat, land * np.float32(np.ceil(4 * relief.clip(0)))), "1"),
        "geopotential_at_surface": ((flat, land * np.float32(9000 * relief**2)), "m2 s-2"),
    }
    times = START + step_hours * HOUR * np.arange(steps)
    if extra:
        dims, warmth = surface(291 + 25 * tropical, 1, 0.8)
        rain = np.maximum(surface(-1e-4, 5e-4, np.pi)[1], 0)  # where the pressure is low
        # Each map stands for every hour since the one before it.
        hours = np.arange(steps)[:, None] * step_hours - np.arange(6)
        six_hours = rain[np.ceil(hours / step_hours).astype(int).clip(0)].sum(1)
        offered = {
            "sst": ((dims, np.where(land, np.float32(np.nan), warmth)), "K"),
            "tisr": ((dims, solar_radiation(times, grid)), "J m-2"),
            "tp": ((dims, rain), "m"),
            "tp06": ((dims, six_hours), "m"),
        }
        fields |= {name: offered[name] for name in extra}
    return xr.Dataset(
        {name: (*field, {"units": units}) for name, (field, units) in fields.items()},
        coords={
            "time": times,
            "level": ("level", pressure, {"units": "hPa"}),
            "latitude": ("latitude", np.array(grid.latitude), {"units": "degrees_north"}),
            "longitude": ("longitude", np.array(grid.longitude), {"units": "degrees_east"}),
        },
        attrs={"synthetic": "Made-up travelling waves, not real weather."},
    )


def _waves(
    latitude: np.ndarray, longitude: np.ndarray, steps: int, random: np.random.Generator
) -> np.ndarray:
    """Make a random complex field (time, latitude, longitude) of size about 1 that moves east."""
    zonal, meridional = (axis.ravel() for axis in np.mgrid[2:7, -5:6:2])
    shapes = np.exp(1j * (zonal[:, None, None] * longitude + meridional[:, None, None] * latitude))
    # Each wave turns by 25° to 45° a step, and slowly grows or fades at random.
    memory = 0.995
    turn = memory * np.exp(-1j * np.deg2rad(15 + 5 * zonal))
    amplitudes = random.normal(size=(steps, len(zonal), 2)) @ [1, 1j] / np.sqrt(len(zonal))
    for step in range(1, steps):
        amplitudes[step] = turn * amplitudes[step - 1] + np.sqrt(1 - memory**2) * amplitudes[step]
    envelope = np.sqrt(np.cos(latitude))
    return np.tensordot(np.complex64(amplitudes), np.complex64(envelope * shapes), 1)
