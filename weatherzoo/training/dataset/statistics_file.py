"""The netCDF file that `weatherzoo statistics` writes and `data.statistics` names."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from weatherzoo import __version__
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, channel_names
from weatherzoo.domain.variables import is_same_variable
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster.base import Statistics
from weatherzoo.forecaster.card import Card
from weatherzoo.training.dataset.statistics import Climate

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
REMEDY = "Run `weatherzoo statistics` with this config, or remove data.statistics"


def as_dataset(climate: Climate, card: Card, frames: int) -> xr.Dataset:
    """`card` is that of the run which the statistics are for, and `frames` how many were read."""
    fields = [*card.task.channels, *card.task.forcing]
    data = xr.Dataset(
        {name: ("channel", values) for name, values in climate.statistics._asdict().items()},
        {
            "channel": channel_names(fields),
            "name": ("channel", [field.variable for field in fields]),
            "level": ("channel", [field.level or np.nan for field in fields], {"units": "hPa"}),
            "latitude": ("latitude", list(card.grid.latitude), {"units": "degrees_north"}),
            "longitude": ("longitude", list(card.grid.longitude), {"units": "degrees_east"}),
        },
        {
            "source": f"weatherzoo {__version__}",
            "title": "Statistics for training",
            "format_version": FORMAT_VERSION,
            "step_hours": card.task.step_hours,
            "frames_read": frames,
        }
        | {key: card.origin[key] for key in ("train", "valid", "synthetic") if key in card.origin},
    )
    if climate.maps is not None:
        data["mean_state"] = ("channel", "latitude", "longitude"), climate.maps.astype(np.float32)
    return data


def read_statistics(path: str, card: Card) -> Climate:
    """The statistics of a card's channels and forcings. The file may hold others as well."""
    if not Path(path).is_file():
        raise WeatherZooError(f"data.statistics: there is no file {path}. {REMEDY}.")
    try:
        with xr.open_dataset(path, engine="netcdf4") as data:
            if data.attrs["format_version"] > FORMAT_VERSION:
                raise WeatherZooError(f"{path} is from a newer weatherzoo. Upgrade to read it.")
            return _select(data, card, path)
    except WeatherZooError:
        raise
    except (OSError, RuntimeError, KeyError, AttributeError, TypeError, ValueError):
        raise WeatherZooError(f"{path} is damaged, or holds no statistics. {REMEDY}.") from None


def _select(data: xr.Dataset, card: Card, path: str) -> Climate:
    task, grid, problems = card.task, Grid.of(data), []
    levels = [None if np.isnan(level) else float(level) for level in data["level"].values]
    held = [*map(Channel, map(str, data["name"].values), levels)]
    rows = {field: _find(field, held) for field in (*task.channels, *task.forcing)}
    if absent := [str(field) for field, row in rows.items() if row is None]:
        problems.append(f"it lacks {', '.join(absent)}")
    if (hours := data.attrs["step_hours"]) != task.step_hours:
        problems.append(f"its changes are over {hours} h, but task.step is {task.step_hours} h")
    if card.model.mean_state and not ("mean_state" in data and grid.matches(card.grid)):
        problems.append(f"it has no maps on {card.grid}, which model.mean_state needs")
    refuse(f"The statistics in {path} do not fit. {REMEDY}", problems)

    data = data.isel(channel=list(rows.values()))
    mean, std, change_std = (data[name].values for name in Statistics._fields)
    if not (np.isfinite([mean, std, change_std]).all() and min(std.min(), change_std.min()) > 0):
        raise ValueError("not finite, or no spread")
    if not grid.matches(card.grid):
        log.warning("The statistics are of another grid: %s.", grid)
    if any(data.attrs.get(key) != card.origin.get(key) for key in ("train", "valid")):
        periods = data.attrs.get("train"), data.attrs.get("valid")
        log.warning("The statistics are of other periods: %s without %s.", *periods)
    maps = data["mean_state"].values if card.model.mean_state else None
    return Climate(Statistics(mean, std, change_std), maps)


def _find(field: Channel, held: Sequence[Channel]) -> int | None:
    rows = (
        row
        for row, (name, level) in enumerate(held)
        if level == field.level and is_same_variable(name, field.variable)
    )
    return next(rows, None)
