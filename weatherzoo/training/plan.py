"""Plan a run: open its data, and fill in all that its config leaves to the data or the parent.

`checks.py` then decides whether the planned run may start.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from pydantic import ValidationError

from weatherzoo import __version__
from weatherzoo.arguments import Source, as_list
from weatherzoo.data.assembly.era5 import assemble, common_grid
from weatherzoo.data.forcings import Forcings
from weatherzoo.data.frames import Frames, with_masks
from weatherzoo.data.readers.gather import gather
from weatherzoo.data.summary import holdings
from weatherzoo.domain.area import cut
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import AS_IMPORTED, Role, Task, parse_channel
from weatherzoo.domain.times import (
    HOUR,
    days_in,
    format_period,
    holds_much_of_one_weather,
    parse_hours,
    period_without,
    within,
)
from weatherzoo.domain.variables import is_basic, long_name, lookup
from weatherzoo.errors import WeatherZooError, refuse, require_extra
from weatherzoo.forecaster.card import Card, Symmetry, Training
from weatherzoo.forecaster.checkpoint import field_problems
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.layers.conventions import NATIVE
from weatherzoo.migrations import lift_resumed_diagnostics
from weatherzoo.training.adapting.constants import needs_statistics
from weatherzoo.training.augmentation import OBSTACLES, member_symmetries, usable_symmetries
from weatherzoo.training.config.schema import GB, Config, DataConfig
from weatherzoo.training.config.tasks import describe_task, resolve_task
from weatherzoo.training.dataset.cache import FrameCache
from weatherzoo.training.dataset.samples import Samples
from weatherzoo.training.dataset.statistics import Climate
from weatherzoo.training.dataset.statistics_file import read_statistics
from weatherzoo.training.lacking_data import refuse_lacking_fields
from weatherzoo.training.losses import takes_log_variance
from weatherzoo.training.parent import (
    adapted_grid,
    check_kept,
    inherited_periods,
    kept_model,
    with_inherited_recipe,
    with_named_model,
)

if TYPE_CHECKING:
    from weatherzoo.training.state.resume import Record

log = logging.getLogger(__name__)

REPLAY_VALID_HOURS = 120


@dataclass
class Plan:
    """Everything that is decided about a run before any long work begins."""

    config: Config  # complete, so that it repeats the run
    card: Card
    data: xr.Dataset  # all that was opened, on a grid that may be larger than the run's
    cache: FrameCache
    period: np.ndarray  # the times that training may use as targets
    held_out: np.ndarray  # the times that validation uses as targets
    train: dict[int, Samples]  # by the number of model steps in a sample
    valid: Samples
    symmetries: tuple[Symmetry, ...]  # those that augment the samples
    climate: Climate | None  # what `data.statistics` holds, if the run needs it
    parent: TorchForecaster | None  # a new run's parent, released once the run has started

    @cached_property
    def times(self) -> np.ndarray:
        """The times of all the frames that training or validation reads."""
        task = self.card.task
        step = task.step_hours * HOUR
        times = [
            samples.times[:, None] + np.arange(1 - task.frames, samples.steps + 1) * step
            for samples in (self.train[1], self.valid)
        ]
        return np.union1d(*times)

    @property
    def checks_first(self) -> bool:
        """Whether every frame is read, and so checked, before the first step."""
        return self.config.training.steps > 0 and not self.config.data.statistics

    @property
    def replay_bytes(self) -> int:
        """The disk that one process's replay buffer needs, with its copy from the last save."""
        task = self.card.task
        state = 4 * task.frames * len(task.channels) * math.prod(self.card.grid.shape)
        return 2 * self.config.replay.size * state


def make_plan(
    config: Config,
    sources: Sequence[Source] = (),
    parent: TorchForecaster | None = None,
    saved: "Record | None" = None,
) -> Plan:
    """Open the data, and complete the config from it and from the parent.

    Args:
        config: The config as the user gave it.
        sources: Data to use in place of the config's `data.paths`.
        parent: The model that a new run starts from.
        saved: The record of the run that is resumed. It stands in for the parent.
    """
    base = None  # the parent's card
    if config.start_from and parent:
        base = parent.card
    elif config.start_from and saved:
        base = saved.parent or saved.card
    sources = sources or config.data.paths
    if not sources:
        raise WeatherZooError("There is no data. Name files after the config, or set data.paths.")
    if config.adapt and not base:
        raise WeatherZooError("--adapt needs a model to adapt. Name one with --from.")
    config = _with_recipe(with_named_model(config, base), base, saved.config if saved else None)
    if config.training.tensorboard:
        require_extra("tensorboard", "tensorboard")

    data = _open_data(config, sources, base, saved.card if saved else None)
    task, grid = _task_and_grid(config, data, base, saved.card if saved else None)
    cache = _open_cache(config, data, task, grid, base)
    config = config.model_copy(update={"task": describe_task(task)})
    config = config.model_copy(
        update={"data": _with_periods(config.data, cache, parent.card if parent else None)}
    )
    held_out = _within(cache.times, config.data.valid)
    period = np.setdiff1d(_within(cache.times, config.data.train), held_out)
    if parent and not config.adapt:
        cache.fix_mask(parent.mask)
    elif not saved:  # a resumed run takes its mask from the saved state
        times = np.union1d(period, held_out)
        cache.fix_mask(cache.frames.find_mask(times) | cache.forcings.find_mask(times))
    multi_step = _fitting(config.training.multi_step, cache, period)
    config = config.changed("training", multi_step=multi_step)
    if config.replay.size:
        config = _with_replay_defaults(config, saved.config if saved else None, cache, held_out)
    config = config.model_copy(update={"model": kept_model(config, base) if base else config.model})

    card = _card(config, task, grid, base, data)
    wanted = [name for name in OBSTACLES if getattr(config.training, name)]
    symmetries = usable_symmetries(
        card, (saved.card.history[-1].symmetries or ()) if saved else wanted
    )
    keeps_statistics = base and not config.adapt and base.has_change_std == card.has_change_std
    path = None if saved or keeps_statistics else config.data.statistics
    climate = read_statistics(path, card) if path else None
    if config.training.steps:
        run = _run(config, symmetries, climate)
        card = card.model_copy(update={"history": (*card.history, run)})
    train = {steps: Samples(cache, period, steps) for steps in sorted({1, *multi_step.values()})}
    valid = Samples(cache, held_out, _valid_steps(config.training.valid_lead, task))
    return Plan(
        config, card, data, cache, period, held_out, train, valid, symmetries, climate, parent
    )


def _with_recipe(config: Config, base: Card | None, saved: Config | None) -> Config:
    """Fill in the loss and the augmentation that a fine-tuning config leaves out.

    A new run takes them from its parent, `base`. A resumed run takes them from its `saved` config,
    along with the periods and any measured `loss.inflation`.
    """
    if saved and config.loss.options.get("inflation", 1) is None:
        config = config.changed("loss", inflation=saved.loss.options.get("inflation"))
    if base and saved:
        symmetries = [name for name in OBSTACLES if getattr(saved.training, name)]
        config = with_inherited_recipe(config, saved.loss.model_dump(), symmetries)
        train, valid = config.data.train or saved.data.train, config.data.valid or saved.data.valid
        return config.changed("data", train=train, valid=valid)
    if base:
        run = base.history[-1] if base.history else None
        return with_inherited_recipe(
            config, run.loss if run else None, (run and run.symmetries) or ()
        )
    return config


def _open_data(
    config: Config, sources: Sequence[Source], base: Card | None, saved: Card | None
) -> xr.Dataset:
    """Open the sources as one dataset, with the variables that the run needs.

    With `data.regrid`, each source goes straight to the run's grid, so none is regridded twice.
    """
    contents, needed = gather(as_list(*sources)), _named_variables(config, base)
    if known := saved or base:
        needed += [
            channel.variable
            for channel in known.task.table
            if channel.role != Role.STATIC or not lookup(channel.variable)
        ]
    elif needed:
        # For each list that the config leaves out, the task has the data's usual variables.
        usual = (
            field for field in contents.fields if is_basic(field.name) and "time" in field.labels
        )
        kinds = {
            field.name: "upper" if "level" in field.labels else "surface"
            for field in usual
            if field.alias not in needed
        }
        needed += [name for name, kind in kinds.items() if getattr(config.task, kind) is None]
    grid = common_grid(contents, needed or None) if config.data.regrid else None
    if grid and base:
        grid = adapted_grid(config, base.grid, grid) if config.adapt else base.grid
    return assemble(contents, grid, needed or None)


def _named_variables(config: Config, base: Card | None) -> list[str]:
    """List the variables that the config or the parent asks for by name.

    Any other variable in the files may be left out, if it cannot be read together with these.
    """
    task = config.task.given()
    if base:
        task = describe_task(base.task).given() | (task if config.adapt else {})
    lists = (task.get(key, ()) for key in ("upper", "diagnostic", "forcing"))
    named = [parse_channel(word).variable for words in lists for word in words]
    return [*map(long_name, task.get("surface", ())), *named]


def _task_and_grid(
    config: Config, data: xr.Dataset, base: Card | None, saved: Card | None
) -> tuple[Task, Grid]:
    """Decide the run's task and grid, from its config, its data and any parent or saved run."""
    if saved and config.task.diagnostic:
        diagnostics = lift_resumed_diagnostics(config.task.diagnostic, saved.task)
        config = config.changed("task", diagnostic=diagnostics)
    offered, grid = holdings(data[sorted(map(str, data))]), Grid.of(data)
    if base:
        check_kept(config, base, offered)
    if base and not config.adapt:
        return base.task, base.grid
    task = resolve_task(
        config.task, offered, base.task if base else None, saved.task if saved else None
    )
    grid = (
        adapted_grid(config, (saved or base).grid, grid)
        if base
        else cut(grid, config.data.area).grid
    )
    if saved and _choices(saved.task) == _choices(task):
        return saved.task, grid  # which has the saved order, units and masks
    return with_masks(data, task, grid, config.data.regrid), grid


def _choices(task: Task) -> tuple:
    """Return the parts of a task that a config's `task` section decides, for comparison."""
    return (
        task.step_hours,
        task.frames,
        {(channel, channel.role, channel.bounds) for channel in task.table},
    )


def _open_cache(
    config: Config,
    data: xr.Dataset,
    task: Task,
    grid: Grid,
    base: Card | None,
) -> FrameCache:
    """Open the task's frames and forcings behind a cache, or refuse data that lacks any field.

    The data need not have the static fields that the parent holds.
    """
    regrid = config.data.regrid
    held = holdings(data).static
    brought = [
        channel
        for channel in (base.task.static if base else ())
        if channel not in held or channel.units == AS_IMPORTED
    ]
    stored = task.with_table(channel for channel in task.table if channel not in brought)
    try:
        frames = Frames(data, stored, grid, regrid)
        frames.require_static()
        forcings = Forcings(data, task, grid, regrid)
    except WeatherZooError:
        refuse_lacking_fields(config, data, stored, grid)
        raise
    if not forcings.covers(frames.times).any():
        forcings.require(frames.times)
    return FrameCache(frames, forcings, task, config.data.cache_gb * GB)


def _with_periods(data: DataConfig, cache: FrameCache, parent: Card | None) -> DataConfig:
    """Fill in `data.train` and `data.valid`, from the parent or else from the data's times."""

    def holds_sample(period: str | None, gap: str | None) -> bool:
        times = cache.times if period is None else _within(cache.times, period)
        return len(Samples(cache, np.setdiff1d(times, _within(times, gap)))) > 0

    data = inherited_periods(data, parent, holds_sample) if parent else data
    train = data.train or _span(cache.times)
    times = _within(cache.times, train)
    valid = data.valid or _last_tenth(times, Samples(cache, times), cache.task)
    return data.model_copy(update={"train": train, "valid": valid})


def _card(config: Config, task: Task, grid: Grid, base: Card | None, data: xr.Dataset) -> Card:
    """Build the model's card, with the history of its ancestors but not yet of this run."""
    # The licence and the source of imported weights pass on to what is made from them.
    origin = (base.origin if base else {}) | {"weatherzoo": __version__}
    if "synthetic" in data.attrs:
        origin["synthetic"] = str(data.attrs["synthetic"])
    has_variance = bool(
        base and base.has_trained_variance and base.model.options.get("log_variance")
    )
    steps = config.training.steps
    try:
        card = Card(
            model=config.model,
            conventions=base.conventions if base else NATIVE,
            task=task,
            grid=grid,
            history=base.history if base else (),
            has_change_std=not base
            or base.has_change_std
            or bool(steps and config.loss.scale_by_change),
            has_trained_variance=takes_log_variance(config.loss.name) if steps else has_variance,
            origin=origin,
        )
    except ValidationError as error:
        refuse("This model is too large", field_problems(error))
    changes: dict[str, Any] = {"symmetries": member_symmetries(card, config, base)}
    if base and config.adapt and needs_statistics(base, card):
        changes["has_change_std"] = True  # the pass over the data measures it in any case
    return card.model_copy(update=changes)


def _run(config: Config, symmetries: tuple[Symmetry, ...], climate: Climate | None) -> Training:
    """Describe this run for the card's history: its periods, its loss and its augmentation."""
    assert config.data.train is not None
    periods = climate.periods if climate else ()
    own = period_without(config.data.train, config.data.valid)
    # Statistics of a short period reveal its weather, so those days count as seen.
    is_revealing = holds_much_of_one_weather(days_in(periods))
    return Training(
        train=config.data.train,
        valid=config.data.valid,
        statistics=tuple(period for period in periods if is_revealing and period not in own),
        loss=config.loss.model_dump(mode="json"),
        symmetries=symmetries,
    )


def _fitting(
    multi_step: dict[float, int], cache: FrameCache, period: np.ndarray
) -> dict[float, int]:
    """Shorten the samples of `training.multi_step` to the longest that the period holds."""
    wanted = max(multi_step.values(), default=1)
    longest = next((n for n in range(wanted, 0, -1) if len(Samples(cache, period, n))), wanted)
    if longest < wanted:
        log.warning("training.multi_step is cut to %d steps: no sample is longer.", longest)
    return {share: min(steps, longest) for share, steps in multi_step.items()}


def _with_replay_defaults(
    config: Config, saved: Config | None, cache: FrameCache, held_out: np.ndarray
) -> Config:
    """Fill in `replay.step_power` and `training.valid_lead`. A resumed run keeps its own.

    Replay trades skill at the first step for skill after days, so `best` is chosen at a long lead:
    five days, or half the validation period if that is less.
    """
    if saved:
        power, lead = saved.replay.step_power, saved.training.valid_lead
    else:
        power = 0 if takes_log_variance(config.loss.name) else config.loss.power_of_steps
        hours = cache.task.step_hours
        wanted = len(Samples(cache, held_out)) / 2
        steps = REPLAY_VALID_HOURS // hours
        while steps > 1 and len(Samples(cache, held_out, steps)) < wanted:
            steps -= 1
        lead = f"{steps * hours}h" if steps > 1 else None
    if config.replay.step_power is None:
        config = config.changed("replay", step_power=power)
    return config.changed("training", valid_lead=config.training.valid_lead or lead)


def _valid_steps(lead: str | None, task: Task) -> int:
    """Return the number of model steps in a validation rollout to `lead`."""
    steps, rest = divmod(parse_hours(lead) if lead else task.step_hours, task.step_hours)
    if rest:
        raise WeatherZooError(
            f"training.valid_lead is {lead}, but must be a multiple of the model's step, "
            f"{task.step_hours} h."
        )
    return steps


def _span(times: np.ndarray) -> str:
    return format_period(times[0], times[-1])


def _within(times: np.ndarray, period: str | None) -> np.ndarray:
    return times[within(times, [period] if period else [])]


def _last_tenth(times: np.ndarray, samples: Samples, task: Task) -> str | None:
    """Return the last tenth of the times as a period, made long enough to hold a sample."""
    if not len(samples):
        return None
    start = min(times[-max(1, len(times) // 10)], samples.times[-1] + task.step_hours * HOUR)
    return _span(times[times >= start])
