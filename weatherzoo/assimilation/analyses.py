"""Lay out and fill an assimilation's result: data along `time` that records how it was made."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from weatherzoo.assimilation.observing import Window
from weatherzoo.assimilation.variational import Analysis
from weatherzoo.data.forcings import is_solar
from weatherzoo.domain.task import Channel, by_variable, channel_names
from weatherzoo.domain.times import HOUR, LEAD, format_time
from weatherzoo.domain.variables import era5_units
from weatherzoo.forecasting.output.layout import forecast_axes, variable_attributes
from weatherzoo.forecasting.plan import RolloutPlan
from weatherzoo.migrations import VERSIONS
from weatherzoo.runtime.storage import Arrays, blank_dataset


class Record(NamedTuple):
    """The counts and departures of one window. Each list has an entry for each observed channel."""

    used: list[int]
    rejected: list[int]
    weights: list[float]
    before: list[float]  # the weighted sum of the squared departures
    after: list[float]
    has_converged: bool

    @classmethod
    def of(cls, window: Window, analysis: Analysis, has_converged: bool) -> Self:
        arrays = window.used, window.rejected, window.weights, analysis.before, analysis.after
        return cls._make([*(array.tolist() for array in arrays), has_converged])


def fit_table(channels: Sequence[Channel], records: Sequence[Record]) -> str:
    """Tabulate the root-mean-square departures of the background and of the analysis, as text."""
    used, rejected, weights, before, after = np.sum([record[:-1] for record in records], 0)
    weights = np.where(weights > 0, weights, np.nan)
    columns = {
        "observed": channel_names(channels),
        "used": used.astype(int),
        "rejected": rejected.astype(int),
        "before": np.sqrt(before / weights),
        "after": np.sqrt(after / weights),
        "units": [era5_units(channel.variable) or channel.units for channel in channels],
    }
    return pd.DataFrame(columns).to_string(index=False, float_format="{:.4g}".format, na_rep="-")


def _written(plan: RolloutPlan) -> list[Channel]:
    """List the channels to write. They include the forcings, so that a rollout needs no more."""
    task = plan.models.first.task
    return [*task.channels, *(channel for channel in task.forcing if not is_solar(channel))]


def blank_analyses(plan: RolloutPlan, times: np.ndarray, steps: int, observed: str) -> xr.Dataset:
    """Make the result without its values.

    `times` are the start and the end of every step, and a window has `steps` of those. `observed`
    names the observations.
    """
    model, channels = plan.models.first, _written(plan)
    frames = plan.times[0] + np.array(plan.steps.initial) * HOUR
    levels = sorted({channel.level for channel in channels if channel.level is not None})
    axes = forecast_axes(np.r_[frames, times[1:]], [0], None, levels, model.grid)
    del axes[LEAD]
    axes["time"].attrs = {"standard_name": "time"}
    ends = format_time(times[0]), format_time(times[-1]), f"{steps * model.task.step_hours}h"
    record = replace(plan.provenance, observations=observed, assimilation_windows=("/".join(ends),))
    attrs = plan.blank.attrs | record.attributes()
    attrs |= {
        "title": "Analyses",
        "history": "Made by weatherzoo assimilate",
        "format_version": VERSIONS["analyses"],
    }
    units = {name: field.attrs.get("units", "") for name, field in plan.blank.items()}
    fields = {
        channel.variable: variable_attributes(
            channel.variable, units.get(channel.variable, channel.units)
        )
        for channel in channels
    }
    return blank_dataset(
        axes, fields, attrs, by_variable(channel for channel in channels if channel.level)
    )


def fill(arrays: Arrays, plan: RolloutPlan, step: int, states: np.ndarray) -> None:
    """Write the `states` of the window that begins at `step`. Only the first gives its frames."""
    model, channels = plan.models.first, _written(plan)
    task = model.task
    levels = sorted({channel.level for channel in channels if channel.level is not None})
    blank = np.full(model.grid.shape, np.nan, np.float32)
    for index in range(task.frames if step else 0, len(states)):
        maps = dict(zip(task.channels, states[index], strict=True))
        if len(channels) > len(maps):
            lead = (step + index + 1 - task.frames) * task.step_hours
            forcing = plan.inputs.forcing(model, plan.batches[0], lead)[0].cpu().numpy()
            maps |= zip(task.forcing, forcing, strict=True)
        for name, own in by_variable(channels).items():
            aloft = [maps.get(Channel(name, level), blank) for level in levels]
            arrays[name][step + index] = maps[Channel(name)] if None in own else np.stack(aloft)
