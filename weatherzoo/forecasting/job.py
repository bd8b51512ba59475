"""A rollout that has passed its checks: what it will write, and the steps that fill it."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import xarray as xr

from weatherzoo.data.era5 import open_era5
from weatherzoo.data.frames import variables_of
from weatherzoo.data.regrid import regrid
from weatherzoo.domain.selection import Selection
from weatherzoo.domain.times import parse_hours
from weatherzoo.domain.variables import LAND, accumulation_hours
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecasting.accumulations import summed_channels, written_task
from weatherzoo.forecasting.hierarchy import plan_steps
from weatherzoo.forecasting.inputs import Inputs
from weatherzoo.forecasting.layout import add_deviations, add_land, blank_forecast
from weatherzoo.forecasting.members import Members
from weatherzoo.forecasting.model_set import ModelSet
from weatherzoo.forecasting.options import Options, Source
from weatherzoo.forecasting.provenance import provenance
from weatherzoo.forecasting.rim import check_boundary, rim
from weatherzoo.forecasting.slabs import Slab, Slicer
from weatherzoo.forecasting.starts import ForecastBatch, batches_of, initial_times
from weatherzoo.forecasting.stepping import autoregress
from weatherzoo.runtime.problems import Problems

log = logging.getLogger(__name__)


class Job:
    """`blank` is the forecast without its values, and `steps` computes them a batch at a time."""

    def __init__(
        self, models: ModelSet, sources: Sequence[Source], options: Options, problems: Problems
    ) -> None:
        """Refuse, with the `problems` found so far, all that can be seen without reading values."""
        self.models, self.options = models, options
        task, grid = models.first.task, models.first.grid
        with problems:
            every = None if options.every is None else parse_hours(options.every)
            self.plan = plan_steps(models.tasks, parse_hours(options.lead), every)
            task = written_task(task, self.plan.interval)
        with problems:
            self.selection = Selection(task, grid, options.variables, options.levels, options.area)
        if options.boundary:
            with problems:
                check_boundary(grid)
        for model in models.all if options.deviation else ():
            with problems:
                model.check_deviation()
        with problems:
            needed = [name for model in models.all for name in variables_of(model.task)]
            data = open_era5(*sources, grid=grid if options.regrid else None, needed=needed)
            self.inputs = Inputs(data, models, options)
        problems.refuse("The rollout cannot start")

        self._plan_accumulations()
        frames = self.inputs.frames
        self.times = initial_times(frames, options.init, self.inputs.state_leads(self.plan))
        self.inputs.require_forcings(self.times, self.plan)
        self.members = Members(models, frames.members, options)
        self.blank = self._blank(data)
        is_ensemble = self.members.numbers is not None
        self._slicer = Slicer(task.channels, self.selection, is_ensemble, models.first.device)
        if rim(grid).any() and not options.boundary:
            log.warning(
                "A regional model cannot know what flows in, so errors spread from its edges. "
                "--boundary takes the rim of the grid from the data."
            )

    @cached_property
    def batches(self) -> list[ForecastBatch]:
        grid, variants = self.models.first.grid, self.models.variants
        return list(batches_of(self.times, self.members.numbers, grid, variants))

    def check_values(self) -> None:
        """Refuse bad values in any of the data that the forecasts will read."""
        for index, batch in enumerate(self.batches):
            # The first batch reads its input frames before any call in any case.
            self.inputs.check(batch, self.plan, initial=index > 0)

    def steps(
        self, batch: ForecastBatch, on_step: Callable[[int], None] = lambda forecasts: None
    ) -> Iterator[Iterator[Slab]]:
        """The slabs of each lead that is written. A lead is computed when it is asked for."""
        positions = {lead: position for position, lead in enumerate(self.plan.leads)}
        for step in autoregress(
            self.plan, self.inputs, self.members, batch, self.options.deviation
        ):
            on_step(batch.size if step.lead else 0)
            if step.lead in positions:
                yield self._slicer(step, batch, positions[step.lead])

    def _plan_accumulations(self) -> None:
        """Have the calls cover each interval for the sums, and warn of those that cannot."""
        hours, lead = self.plan.interval, self.plan.leads[-1]
        sums = summed_channels(self.models.first.task, hours).values()
        for channel in self.selection.channels:
            if channel not in sums and (accumulation_hours(channel.variable) or hours) < hours:
                log.warning(
                    "%s covers only the last %d h of the %d h between leads, so its values do not "
                    "add up to the total.",
                    channel,
                    accumulation_hours(channel.variable),
                    hours,
                )
        names = [str(channel) for channel in sums if channel in self.selection.channels]
        if not names:
            return
        self.plan = plan_steps(self.models.tasks, lead, hours, accumulate=True)
        adding = [call for call in self.plan.calls if call.adds]
        is_one_step = len(adding) == lead // hours and all(call.advances for call in adding)
        if self.options.deviation and not is_one_step:
            raise WeatherZooError(
                f"{', '.join(names)} is not the result of the one step whose deviation is known. "
                "Leave it out with --variables, or use one model without --every."
            )

    def _blank(self, data: xr.Dataset) -> xr.Dataset:
        chosen, numbers = self.selection, self.members.numbers
        units = {str(name): field.attrs.get("units") for name, field in data.items()}
        units |= self.inputs.frames.units
        blank = blank_forecast(chosen, self.times, self.plan.leads, numbers, units)
        blank.attrs |= provenance(data, self.inputs, self.members)
        if self.options.deviation:
            add_deviations(blank)
        masks = (model.land_sea_mask for model in self.models.all)
        land = next((mask for mask in masks if mask is not None), None)
        if land is None and LAND in data:
            land = regrid(data[[LAND]], self.models.first.grid)[LAND].values
        if land is not None:
            add_land(blank, land[chosen.rows][:, chosen.columns])
        return blank
