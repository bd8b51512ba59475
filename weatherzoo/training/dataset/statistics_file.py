"""The netCDF file that `weatherzoo statistics` writes and `data.statistics` names."""

import logging
from pathlib import Path

import numpy as np
import xarray as xr

from weatherzoo import __version__
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, channel_names
from weatherzoo.domain.times import period_without
from weatherzoo.domain.units import SAME, conversion
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster.base import Statistics
from weatherzoo.forecaster.card import Card
from weatherzoo.migrations import VERSIONS, lift_statistics
from weatherzoo.runtime import netcdf
from weatherzoo.training.config.schema import DataConfig
from weatherzoo.training.dataset.statistics import Climate

log = logging.getLogger(__name__)

REMEDY = "Run `weatherzoo statistics` with this config, or remove data.statistics"


def as_dataset(climate: Climate, card: Card, periods: DataConfig, frames: int) -> xr.Dataset:
    """Lay out the statistics of the run with this `card`, of which `frames` were read."""
    fields = [*card.task.channels, *card.task.forcing]
    data = xr.Dataset(
        {name: ("channel", values) for name, values in climate.statistics._asdict().items()},
        {
            "channel": channel_names(fields),
            "name": ("channel", [field.variable for field in fields]),
            "units": ("channel", [field.units for field in fields]),
            "level": ("channel", [field.level or np.nan for field in fields], {"units": "hPa"}),
            "latitude": ("latitude", list(card.grid.latitude), {"units": "degrees_north"}),
            "longitude": ("longitude", list(card.grid.longitude), {"units": "degrees_east"}),
        },
        {
            "source": f"weatherzoo {__version__}",
            "title": "Statistics for training",
            "format_version": VERSIONS["statistics"],
            "step_hours": card.task.step_hours,
            "frames_read": frames,
            "train": periods.train,
            "valid": periods.valid or "",
        }
        | {key: card.origin[key] for key in ("synthetic",) if key in card.origin},
    )
    if climate.maps is not None:
        data["mean_state"] = ("channel", "latitude", "longitude"), climate.maps.astype(np.float32)
    return data


def read_statistics(path: str, card: Card) -> Climate:
    """Read the statistics of a card's channels and forcings. The file may hold others as well."""
    if not Path(path).is_file():
        raise WeatherZooError(f"data.statistics: there is no file {path}. {REMEDY}.")
    try:
        with netcdf.open_lazily(path) as data:
            return _select(lift_statistics(data, path), card, path)
    except WeatherZooError:
        raise
    except (OSError, RuntimeError, KeyError, AttributeError, TypeError, ValueError):
        raise WeatherZooError(f"{path} is damaged, or holds no statistics. {REMEDY}.") from None


def _select(data: xr.Dataset, card: Card, path: str) -> Climate:
    """Pick the card's fields from a file's statistics, in its units, or refuse the file."""
    task, grid, problems = card.task, Grid.of(data), []
    levels = [None if np.isnan(level) else float(level) for level in data["level"].values]
    held = [*map(Channel, map(str, data["name"].values), levels)]
    fields = [*task.channels, *task.forcing]
    if absent := [str(field) for field in fields if field not in held]:
        problems.append(f"it lacks {', '.join(absent)}")
    stored = dict(zip(held, map(str, data["units"].values), strict=True))
    units = [
        conversion(stored[field], field.units) if stored.get(field) and field.units else SAME
        for field in fields
    ]
    problems += [
        f"it has {field} in '{stored[field]}', not '{field.units}'"
        for field, unit in zip(fields, units, strict=True)
        if unit is None
    ]
    if (hours := data.attrs["step_hours"]) != task.step_hours:
        problems.append(f"its changes are over {hours} h, but task.step is {task.step_hours} h")
    if card.model.mean_state and not ("mean_state" in data and grid.matches(card.grid)):
        problems.append(f"it has no maps on {card.grid}, which model.mean_state needs")
    refuse(f"The statistics in {path} do not fit. {REMEDY}", problems)

    data = data.isel(channel=list(map(held.index, fields)))
    scale, offset = np.array([(unit or SAME)[1:] for unit in units], float).T
    mean, std, change_std = (data[name].values * scale for name in Statistics._fields)
    mean += offset
    if not (np.isfinite([mean, std, change_std]).all() and min(std.min(), change_std.min()) > 0):
        raise ValueError("not finite, or no spread")
    if not grid.matches(card.grid):
        log.warning("The statistics are of another grid: %s.", grid)
    maps = None
    if card.model.mean_state:
        maps = data["mean_state"].values * scale[:, None, None] + offset[:, None, None]
    periods = period_without(data.attrs["train"], data.attrs["valid"] or None)
    return Climate(Statistics(mean, std, change_std), maps, tuple(periods))
