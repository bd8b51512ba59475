"""Find the height of a model's ground, to bring 2 m temperature to a station's height."""

import logging
from collections.abc import Sequence

import numpy as np

from weatherzoo.arguments import Source
from weatherzoo.data.assembly.era5 import open_era5
from weatherzoo.data.forecasts.forecast import Forecast
from weatherzoo.data.physics import regrid as regridding
from weatherzoo.data.plausibility import check_values
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.interpolation import Corners
from weatherzoo.domain.task import Channel
from weatherzoo.domain.variable_table import GRAVITY, GROUND
from weatherzoo.errors import WeatherZooError

log = logging.getLogger(__name__)

LAPSE_RATE = 6.5e-3  # K/m, as in the standard atmosphere


def ground_of(forecast: Forecast) -> np.ndarray | None:
    """Return the surface geopotential (latitude, longitude) that a forecast carries, if any."""
    return forecast.first[GROUND].values if GROUND in forecast.first else None


def open_ground(sources: Sequence[Source], grid: Grid, regrid: bool) -> np.ndarray | None:
    """Read the surface geopotential from the static files beside a table, on a forecast's grid.

    Returns None if there are no such files.
    """
    if not sources:
        return None
    data = open_era5(*sources, needed=[GROUND])
    if "time" in data.dims or GROUND not in data:
        raise WeatherZooError(
            "The truth is one table of observations, or gridded data alone. Beside a table may "
            f"stand only static fields, with the model's ground ({GROUND})."
        )
    own = Grid.of(data)
    if not (regrid or regridding.box_of(own, grid) or regridding.is_finer(own, grid)):
        raise WeatherZooError(
            f"The ground's height is on {own}, but the forecast on {grid}. Give it on that grid "
            "or a finer one, or pass --regrid."
        )
    ground = regridding.regrid(data[[GROUND]], grid)[GROUND].values
    check_values(ground[None, None], [Channel(GROUND)], [""])
    return ground


def warming(ground: np.ndarray | None, corners: Corners, elevation: np.ndarray) -> np.ndarray:
    """Return by how many kelvin each place is warmer than the model's ground there.

    `elevation` is each place's in metres. Where it or the `ground` is unknown, the result is 0.
    """
    if ground is None:
        return np.zeros(len(elevation), np.float32)
    height = (ground[corners.rows, corners.columns] * corners.weights).sum(1) / GRAVITY
    return np.nan_to_num(LAPSE_RATE * (height - elevation)).astype(np.float32)


def report_unknown_ground(label: str) -> None:
    """Say that a table's elevations cannot be used."""
    log.warning(
        "%s: 2 m temperature is not corrected for elevation, since the model's ground is unknown. "
        "Give a static file with %s beside the table.",
        *(label, GROUND),
    )
