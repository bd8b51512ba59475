"""Checks a rollout and decides all about it before its first step. New checks belong here."""

import logging
from collections.abc import Mapping, Sequence
from math import prod

import xarray as xr

from weatherzoo import __version__
from weatherzoo.arguments import Source
from weatherzoo.data import provenance
from weatherzoo.data.physics.regrid import regrid
from weatherzoo.data.provenance import Provenance
from weatherzoo.data.summary import describe_origin
from weatherzoo.domain.area import rim
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.selection import Selection, with_derivable
from weatherzoo.domain.task import channel_names
from weatherzoo.domain.times import parse_hours
from weatherzoo.domain.variable_table import CARRIED
from weatherzoo.domain.variables import accumulation_hours
from weatherzoo.errors import Problems, WeatherZooError
from weatherzoo.forecasting.batches import ForecastBatch, batches_of
from weatherzoo.forecasting.hierarchy import plan_steps
from weatherzoo.forecasting.inputs import Inputs
from weatherzoo.forecasting.interventions import interventions_of
from weatherzoo.forecasting.members import Members
from weatherzoo.forecasting.model_set import ModelSet, summed_channels, written_task
from weatherzoo.forecasting.options import Options
from weatherzoo.forecasting.output.layout import (
    add_deviations,
    add_static,
    blank_forecast,
    derived_in,
    derived_record,
)
from weatherzoo.runtime.output import recipe_of

log = logging.getLogger(__name__)

UNCHECKED = "The values were allowed to pass their physical limits."


class RolloutPlan:
    """Everything that is known about a rollout before it runs: steps, times, members and fields.

    `blank` is the forecast's Dataset without its values, and `batches` divide the work of filling
    it.
    """

    def __init__(
        self, models: ModelSet, sources: Sequence[Source], options: Options, problems: Problems
    ) -> None:
        """Plan the rollout, without reading any values.

        Its faults are raised in one error, together with the `problems` that the caller has found.
        """
        self.models, self.options = models, options
        # Files are read and written during a step only if no function of the user's runs then. It
        # might open a netCDF file without our lock, and that library crashes on two threads.
        self.can_overlap = options.intervene is None and not models.has_hooks
        self.task, grid = models.first.task, models.first.grid
        with problems:
            every = None if options.every is None else parse_hours(options.every)
            self.steps = plan_steps(models.tasks, parse_hours(options.lead), every)
            self.task = written_task(self.task, self.steps.interval)
        with problems:
            offered = with_derivable(self.task, options.variables)
            self.selection = Selection(
                offered, grid, options.variables, options.levels, options.area
            )
            self.derived = derived_in(self.selection, self.task, grid, options.deviation)
        with problems:
            _check_rim(grid, options.takes_rim)
        if options.deviation:
            for model in models.all:
                with problems:
                    model.check_deviation()
        with problems:
            self.inputs = Inputs(sources, models, options)
        problems.refuse("The rollout cannot start")

        self._plan_accumulations()
        self.interventions = interventions_of(options, self.inputs, len(self.steps.initial))
        self.times = self.inputs.choose_times(options.init, self.steps)
        self.members = Members(models, self.inputs.frames.members, options)
        self.batches = list(batches_of(self.times, self.members.numbers, grid, models.variants))
        self.provenance = self._provenance()
        self.blank = self._blank()
        if rim(grid).any() and not options.takes_rim:
            notice = (
                "A regional model cannot know what flows in, so errors spread from its edges. "
                "--boundary takes the rim of the grid from the data, and --boundary-from from a "
                "global forecast."
            )
            log.warning(notice)

    def batch_like(self, other: "RolloutPlan") -> None:
        """Regroup the batches to hold the same initial times as those of another plan."""
        members, grid, count = self.members.numbers, self.models.first.grid, other.chunks["time"]
        self.batches = list(batches_of(self.times, members, grid, self.models.variants, count))

    @property
    def chunks(self) -> dict[str, int]:
        """How many adjacent initial times and members a full batch has, by dimension."""
        batch = self.batches[0]
        members = len(batch.numbers) if batch.member_span.step == 1 else 1
        chunks = {"time": len(batch.times)}
        if "number" in self.blank.dims:
            chunks["number"] = members
        return chunks

    def state_bytes(self, batches: Sequence[ForecastBatch]) -> int:
        """Return the least memory that these batches hold between steps, if they run together."""
        model, forecasts = self.models.first, sum(batch.size for batch in batches)
        maps = forecasts * model.task.frames * len(model.task.channels)
        return 4 * maps * prod(model.grid.shape)

    @property
    def why_it_cannot_resume(self) -> str:
        """The reason why this rollout could not be resumed, or empty text if it could."""
        if not all(self.models.checkpoints):
            return "Only a model that is as in its file can resume. Save it first."
        if any(intervention.deciding is None for intervention in self.interventions):
            return (
                "A rollout with intervene cannot resume, since the function may have changed. "
                "Use --increment, --tendency or --nudge, which can."
            )
        return ""

    def recipe(self, checksums: Mapping[str, int] | None = None) -> str:
        """Return the digests by which a resumed job is recognised as this one.

        They cover the options and, given each batch's checksum by its name, the data's values.
        """
        if checksums is None:
            return recipe_of(self.deciding())
        values = [checksums[batch.name] for batch in self.batches]
        return recipe_of(self.deciding() | {provenance.DATA: values})

    def deciding(self) -> dict[str, object]:
        """Collect all that decides the forecast but the data's values, under names for messages."""
        grid = self.selection.grid
        deciding: dict[str, object] = {
            provenance.VERSION: __version__,
            "the model": [stamp.rpartition(" ")[2] for stamp in self.models.checkpoints],
            "the precision": [model.precision for model in self.models.all],
            provenance.TIMES: self.times.tolist(),
            provenance.LEADS: self.steps.leads,
            "the members, seed or perturbation": [
                self.blank.sizes.get("number"),
                self.members.describe(),
            ],
            "the forcings that persist": self.inputs.persisted,
            provenance.FIELDS: channel_names(self.selection.channels),
            provenance.AREA: [grid.latitude, grid.longitude],
            provenance.DEVIATION: self.options.deviation,
            "the boundary or interventions": [
                intervention.deciding for intervention in self.interventions
            ],
        }
        if self.options.allow_unphysical:
            deciding["whether values may be unphysical"] = True
        return deciding

    def _plan_accumulations(self) -> None:
        """Plan the model calls so that rain can be summed over each output interval."""
        hours, lead = self.steps.interval, self.steps.leads[-1]
        sums = summed_channels(self.models.first.task, hours).values()
        for channel in self.selection.channels:
            if channel not in sums and (accumulation_hours(channel.variable) or hours) < hours:
                log.warning(
                    "%s covers only the last %d h of the %d h between leads, so its values do not "
                    "add up to the total.",
                    *(channel, accumulation_hours(channel.variable), hours),
                )
        names = [str(channel) for channel in sums if channel in self.selection.channels]
        if not names:
            return
        self.steps = plan_steps(self.models.tasks, lead, hours, accumulate=True)
        adding = [call for call in self.steps.calls if call.adds]
        is_one_step = len(adding) == lead // hours and all(call.advances for call in adding)
        if self.options.deviation and not is_one_step:
            raise WeatherZooError(
                f"{', '.join(names)} is not the result of the one step whose deviation is known. "
                "Leave it out with --variables, or use one model without --every."
            )

    def _blank(self) -> xr.Dataset:
        """Build the forecast's Dataset with its coordinates and attributes, but no values yet."""
        chosen, data, data_units = self.selection, self.inputs.data, self.inputs.frames.units
        units = {
            channel.variable: channel.units or data_units.get(channel.variable, "")
            for channel in chosen.channels
        }
        blank = blank_forecast(chosen, self.times, self.steps.leads, self.members.numbers, units)
        blank.attrs |= self.provenance.attributes()
        if self.options.deviation:
            add_deviations(blank)
        for name in CARRIED:
            own = (model.static_map(name) for model in self.models.all)
            values = next((values for values in own if values is not None), None)
            if values is None and name in data:
                values = regrid(data[[name]], self.models.first.grid)[name].values
            if values is not None:
                add_static(blank, name, values[chosen.rows][:, chosen.columns])
        return blank

    def _provenance(self) -> Provenance:
        """Record how the forecast is made, with all that it inherits from its data."""
        models, inputs = self.models, self.inputs
        files = [file or "none" for file in models.checkpoints] if any(models.checkpoints) else []
        own = Provenance(
            source=f"weatherzoo {__version__}",
            model="; ".join(model.description for model in models.all),
            checkpoint="; ".join(files),
            trained_on=tuple(models.trained_on),
            initial_state=describe_origin(inputs.data),
            perturbations=self.members.describe(),
            persisted=tuple(inputs.persisted),
            future_inputs=inputs.future_inputs(self.times),
            unphysical=UNCHECKED if self.options.allow_unphysical else "",
            derived_fields=derived_record(self.derived, models.first.grid),
        )
        whole = Provenance.merged([own, *(action.record for action in self.interventions)])
        return whole.growing_from(*(Provenance.read(data.attrs) for data in inputs.datasets))


def _check_rim(grid: Grid, boundary: bool) -> None:
    """Refuse a grid on which taking the rim from the data makes no sense."""
    if boundary and not rim(grid).any():
        raise WeatherZooError("The model is global, so it has no rim. Leave out --boundary.")
    if boundary and rim(grid).all():
        raise WeatherZooError(f"The grid {grid} is all rim. Leave out --boundary.")
