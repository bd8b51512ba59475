"""Make one forecast, and compare it channel by channel with a forecast that other code made."""

import logging
import sys
from dataclasses import dataclass
from os import PathLike
from typing import Self

import numpy as np
import torch

from weatherzoo.arguments import Source, Sources, as_list
from weatherzoo.checkup.report import Row, within
from weatherzoo.data.fetch.stores import STORES
from weatherzoo.data.forecasts.forecast import Forecast
from weatherzoo.data.forecasts.opening import label_of, open_forecast
from weatherzoo.data.frames import Frames
from weatherzoo.domain.task import Channel, Task, by_variable
from weatherzoo.domain.times import HOUR, format_time
from weatherzoo.errors import Problems, WeatherZooError, abridged
from weatherzoo.forecaster.conversion import open_for
from weatherzoo.forecasting.rollouts import rollout
from weatherzoo.loading.opening import task_and_grid
from weatherzoo.loading.published.catalogue import published_model
from weatherzoo.runtime.inputs import public_name

log = logging.getLogger(__name__)

# Google ran the official Pangu-Weather from this ERA5 for WeatherBench 2, at 00 and 12 UTC.
ERA5 = STORES[0.25].url
OFFICIAL_RUN = "gs://weatherbench2/datasets/pangu/2018-2022_0012_0p25.zarr"
IN_OFFICIAL_RUN = ("pangu-weather-24h", "pangu-weather-6h")

# The largest RMS difference, as a share of the RMS change that the reference forecasts. It is
# provisional: it leaves room for TF32 in the reference, and has not met the real run yet.
TOLERANCE = 2e-2
# A difference below this share of a field's RMS is float32's rounding, and always passes.
ROUNDING = 5e-7


@dataclass(frozen=True)
class Comparison:
    """A forecast that is still to be made, and the reference that it will be compared with."""

    model: str | PathLike[str]
    task: Task
    data: list[Source]
    reference: Forecast
    reference_name: str
    start: np.datetime64
    lead: np.timedelta64
    channels: list[Channel]  # those of the model that the reference has

    @classmethod
    def plan(
        cls, model: str | PathLike[str], data: Sources | None, reference: Sources | None
    ) -> Self:
        """Open and check the inputs, and choose the first start and lead that can be compared.

        No weights are downloaded yet. Google's run and its ERA5 are the defaults for its models.
        """
        task, grid = task_and_grid(model)
        published = published_model(model)
        if published and published.name in IN_OFFICIAL_RUN:
            data = ERA5 if data is None else data
            reference = OFFICIAL_RUN if reference is None else reference
        if data is None or reference is None:
            raise WeatherZooError(
                f"Only {' and '.join(IN_OFFICIAL_RUN)} have a public run to compare with. For "
                f"{model}, give both --data and --reference: the initial states, and a forecast "
                "that was made from them."
            )
        problems = Problems()
        with problems:
            frames = Frames(open_for(task, data, None), task, grid, diagnostics=False)
        with problems:
            forecast = open_forecast(reference)
            if not forecast.grid.matches(grid):
                raise WeatherZooError(
                    f"The reference is on {forecast.grid}, but the model on {grid}. Regridding "
                    "would hide small differences, so give a reference on the model's grid."
                )
            lead, channels = _first_lead(forecast, task), _shared_channels(forecast, task)
        problems.refuse("The forecast cannot be compared")
        start = _first_start(forecast, frames.times, task)
        name = public_name(label_of(reference))
        return cls(model, task, as_list(data), forecast, name, start, lead, channels)

    def run(self, device: str | torch.device) -> dict[str, Row]:
        """Forecast in float32, and return a row that sums up, and then one for each channel."""
        hours = int(self.lead / HOUR)
        log.info("Forecasting %d h from %s.", hours, format_time(self.start))
        made = rollout(self.model, self.data, self.start, lead=f"{hours}h", device=device)
        ours = open_forecast(made)

        rows = {}
        for variable, levels in by_variable(self.channels).items():
            initial = _maps(ours, variable, levels, self.start, np.timedelta64(0, "h"))
            found = _maps(ours, variable, levels, self.start, self.lead)
            expected = _maps(self.reference, variable, levels, self.start, self.lead)
            for level, *maps in zip(levels, initial, found, expected, strict=True):
                name = ours.name_of(Channel(variable, level))
                rows[name] = _compare_maps(ours.units(variable), *maps)
        by_channel = {f"forecast: {name}": row for name, row in rows.items()}
        return {"forecast": self._sum_up(rows)} | by_channel

    def _sum_up(self, rows: dict[str, Row]) -> Row:
        note = (
            f"{self.lead / HOUR:g} h from {format_time(self.start)} against {self.reference_name}, "
            f"in {len(rows)} of {len(self.task.channels)} channels"
        )
        if failed := [name for name, row in rows.items() if row.result == "FAILED"]:
            note += f"; over the limit: {abridged(failed)}"
        worst = max(row.error or 0 for row in rows.values())
        return within(worst, TOLERANCE, f"{note}; the tolerance is provisional")


def _first_lead(reference: Forecast, task: Task) -> np.timedelta64:
    """Find the reference's shortest lead that whole steps of the model reach."""
    for lead in reference.leads:
        if lead and not lead % (task.step_hours * HOUR):
            return lead
    raise WeatherZooError(
        f"The reference has no lead that the model's steps of {task.step_hours} h reach."
    )


def _shared_channels(reference: Forecast, task: Task) -> list[Channel]:
    if shared := [channel for channel in task.channels if channel in reference.task.channels]:
        return shared
    raise WeatherZooError(f"The reference has none of the model's {abridged(task.names)}.")


def _first_start(reference: Forecast, data_times: np.ndarray, task: Task) -> np.datetime64:
    """Find the reference's earliest start for which the data has all the model's input frames."""
    frame_times = reference.times[:, None] - task.step_hours * HOUR * np.arange(task.frames)
    possible = reference.times[np.isin(frame_times, data_times).all(1)]
    if not len(possible):
        raise WeatherZooError(
            "The data has the model's input for none of the reference's initial times: "
            f"{abridged(map(format_time, reference.times), 3)}."
        )
    return possible[0]


def _maps(
    forecast: Forecast,
    variable: str,
    levels: list[float | None],
    start: np.datetime64,
    lead: np.timedelta64,
) -> np.ndarray:
    """Read one variable of a forecast's first member, as (level, latitude, longitude)."""
    start_index = int(np.searchsorted(forecast.times, start))
    lead_index = int(np.searchsorted(forecast.leads, lead))
    return forecast.read(variable, levels, [start_index], lead_index, member=0)[0, 0]


def _compare_maps(units: str, initial: np.ndarray, found: np.ndarray, expected: np.ndarray) -> Row:
    """Compare our map of one channel with the reference's. `initial` is that at the start.

    The difference is measured against the change that the reference forecasts. Against a field's
    standard deviation, even a forecast of no change would look nearly right.
    """
    has_value = np.isfinite(expected)
    if not has_value.any():
        return within(np.inf, TOLERANCE, "the reference has no values at this start and lead")
    if mismatches := np.count_nonzero(np.isfinite(found) != has_value):
        return within(np.inf, TOLERANCE, f"only one forecast has a value at {mismatches:,} points")
    expected = expected[has_value].astype(np.float64)
    difference = found[has_value] - expected
    change = expected - np.nan_to_num(initial[has_value])  # a diagnostic has no initial value
    scale = max(_rms(change), ROUNDING * _rms(expected) / TOLERANCE, sys.float_info.min)
    note = f"RMS difference {_rms(difference):.2g}, largest {np.abs(difference).max():.2g} {units}"
    return within(_rms(difference) / scale, TOLERANCE, note.strip())


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
