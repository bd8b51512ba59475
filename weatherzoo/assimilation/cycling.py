"""Analyse one window after another, each from the end of the last, and report on each."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from math import prod

import numpy as np
import torch
from torch import Tensor

from weatherzoo.assimilation.analyses import Record, blank_analyses, fit_table
from weatherzoo.assimilation.covariance import CovarianceRoot, control_size
from weatherzoo.assimilation.error_sizes import (
    OBSERVED_SHARE,
    OF_A_FORECAST,
    OF_AN_ANALYSIS,
    daily_changes,
    distances,
)
from weatherzoo.assimilation.observing import Evidence
from weatherzoo.assimilation.variational import HISTORY, Minimiser
from weatherzoo.data.plausibility import to_era5
from weatherzoo.domain.task import channel_names
from weatherzoo.domain.times import HOUR, format_time
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecasting.interventions import Nudging
from weatherzoo.forecasting.plan import RolloutPlan
from weatherzoo.forecasting.starts import Starts
from weatherzoo.runtime.memory import check_memory
from weatherzoo.runtime.output import RECIPE, recipe_of
from weatherzoo.runtime.progress import progress_bar

log = logging.getLogger(__name__)


@dataclass
class Cycles:
    """Runs the windows of one assimilation.

    Attributes:
        times: The start and the end of every step.
        steps: The number of steps in a window.
        errors: The observations' errors, by observed channel. NaN takes the default.
        amplitudes: The background's errors, by prognostic channel. NaN takes the default.
        km: The length scale.
    """

    plan: RolloutPlan
    evidence: Evidence
    times: np.ndarray
    steps: int
    errors: np.ndarray
    amplitudes: np.ndarray
    km: float
    iterations: int
    tolerance: float

    def __post_init__(self) -> None:
        self.model, self.batch = self.plan.models.first, self.plan.batches[0]
        self.count = (len(self.times) - 1) // self.steps
        self._check_memory()
        (self._start,) = Starts(self.plan, self.plan.batches, np.inf)
        of_rollout = self.plan.recipe({self.batch.name: self._start.checksum})
        deciding = {
            "the background or its model": of_rollout,
            "the observations": [channel_names(self.evidence.channels), self.evidence.checksum],
            "the window": self.steps,
            "the errors": [self.errors.tolist(), self.amplitudes.tolist(), self.km],
            "the iterations or tolerance": [self.iterations, self.tolerance],
        }
        self.blank = blank_analyses(self.plan, self.times, self.steps, self.evidence.label)
        self.blank.attrs[RECIPE] = recipe_of(deciding)

    def _check_memory(self) -> None:
        """Refuse a window whose states and minimiser do not fit, even without the activations."""
        model, task = self.model, self.model.task
        # The minimiser keeps two vectors for each of its last iterations, and works with six more.
        vectors = 2 * min(HISTORY, self.iterations) + 6
        states = 2 * (self.steps + task.frames) * len(task.channels) * prod(model.grid.shape)
        check_memory(
            4 * (vectors * control_size(task, model.grid, self.km) + states),
            "This assimilation",
            f"Use a longer --length-scale, a shorter --window, or under {HISTORY} --iterations.",
            model.device,
        )

    def run(
        self, first: int, last_states: np.ndarray | None, progress: bool
    ) -> Iterator[tuple[np.ndarray, Record]]:
        """Yield each window's states and record from the `first` on, given the states before it."""
        with progress_bar(progress) as bar:
            most = self.iterations + 1
            job = bar.add_task("Assimilating", total=self.count * most, completed=first * most)
            for cycle in range(first, self.count):
                background = self._background
                if last_states is not None:
                    frames = last_states[-self.model.task.frames :]
                    background = torch.tensor(frames).to(self.model.device)
                span = slice(cycle * self.steps, (cycle + 1) * self.steps + 1)
                window = self.evidence.window(span)
                run = self._run_from(span.start, self.steps)
                found = self._minimiser.analyse(background, run, window, partial(bar.advance, job))
                bar.update(job, completed=(cycle + 1) * most)
                record = Record.of(window, found, found.gradient <= self.tolerance)
                self._report(self.times[span.start], record, found.gradient, found.runs)
                last_states = found.states
                yield last_states, record

    @cached_property
    def _background(self) -> Tensor:
        """The first window's frames: (frames, channel, latitude, longitude)."""
        frames = np.concatenate([*self._start.states.values()])
        return torch.from_numpy(frames).to(self.model.device)

    @cached_property
    def _minimiser(self) -> Minimiser:
        """The minimiser, with default sizes for the errors that were not given."""
        model, observed, own = self.model, self.evidence.channels, self.model.task.prognostic
        with torch.no_grad():
            start, stepped = self._run_from(0, 1)(self._background)
        share, memory = OF_AN_ANALYSIS if self.evidence.is_outcome else OF_A_FORECAST
        usual = share * daily_changes(model, own, start, stepped)
        given = np.where(np.isnan(self.amplitudes), usual, self.amplitudes)
        amplitudes = dict(zip(own, given, strict=True))
        changes = daily_changes(model, observed, start, stepped)
        errors = np.where(np.isnan(self.errors), OBSERVED_SHARE * changes, self.errors)
        still = [str(observed[at]) for at in np.flatnonzero(~(errors > 0))]
        if still:
            raise WeatherZooError(f"The model does not change {', '.join(still)}. Pass --error.")
        sizes = [
            amplitudes.get(channel, 0) / to_era5(channel).scale for channel in model.task.channels
        ]
        root = CovarianceRoot(model.task, model.grid, np.array(sizes), self.km, memory).to(
            model.device
        )
        drawn = np.random.default_rng(0).standard_normal(root.shape, np.float32)
        erring = start + root(torch.from_numpy(drawn).to(model.device))[-1]
        # The background's error in a derived field shows in a typical increment, or in a day.
        derived = np.fmax(changes, distances(model, observed, start, erring))
        spread = [
            amplitudes.get(channel, size) for channel, size in zip(observed, derived, strict=True)
        ]
        expected = np.hypot(errors, spread)
        return Minimiser(
            model, root, errors, expected, self.iterations, self.tolerance, self.evidence.is_outcome
        )

    def _run_from(self, step: int, steps: int) -> Callable[[Tensor], Iterator[Tensor]]:
        """Make the function that runs the model from a step, with its forcings and rim."""
        model, hours, forcing = self.model, self.model.task.step_hours, None
        if model.task.forcing:
            leads = hours * np.arange(step + 1 - model.task.frames, step + steps + 1)
            read = partial(self.plan.inputs.forcing, model, self.batch)
            forcing = torch.stack([read(lead) for lead in leads.tolist()], 1)

        rims = [rim for rim in self.plan.interventions if isinstance(rim, Nudging)]

        @cache  # Each iteration needs the same values.
        def rim_at(lead: int) -> Tensor:
            return rims[0].values_at(self.batch, lead)

        def with_rim(state: Tensor, time: np.ndarray) -> Tensor:
            lead = int((time[0] - self.times[0]) / HOUR)
            return rims[0].towards(rim_at(lead), state, hours) if rims else state

        def run(frames: Tensor) -> Iterator[Tensor]:
            yield frames[-1]
            states = model.unroll(
                frames[None], self.times[step], steps, forcing, intervene=with_rim
            )
            yield from (state[0] for state in states)

        return run

    def _report(self, start: np.datetime64, record: Record, gradient: float, runs: int) -> None:
        """Log a window's fit, and warn if it had no observations or has not converged."""
        window = f"The window from {format_time(start)}"
        if not any(record.used):
            log.warning("%s has no observations to use, so it is a plain forecast.", window)
        log.info("%s, in %d runs:\n%s", window, runs, fit_table(self.evidence.channels, [record]))
        if not record.has_converged:
            notice = (
                f"{window} has not converged: after {runs} runs, {gradient:.0%} of the gradient "
                "is left. Raise --iterations or --error, or shorten --window."
            )
            log.warning(notice)
