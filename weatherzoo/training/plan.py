"""A config settled against its data and its parent model, before any long work."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr
from pydantic import ValidationError

from weatherzoo import __version__
from weatherzoo.data.era5 import open_era5
from weatherzoo.data.forcings import Forcings
from weatherzoo.data.frames import Frames, find_masked
from weatherzoo.data.summary import describe_times
from weatherzoo.domain.area import cut
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task, parse_channel
from weatherzoo.domain.times import HOUR, format_time, parse_period
from weatherzoo.domain.variables import accumulation_hours, identify, short_name
from weatherzoo.errors import WeatherZooError, refuse, require_extra
from weatherzoo.forecaster.card import Card
from weatherzoo.forecaster.checkpoint import field_problems
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.layers.conventions import NATIVE
from weatherzoo.loading.opening import task_and_grid
from weatherzoo.training.config.reading import Source
from weatherzoo.training.config.schema import GB, Config
from weatherzoo.training.config.tasks import describe_task, fields_in, resolve_task, unmatched
from weatherzoo.training.dataset.cache import FrameCache
from weatherzoo.training.dataset.samples import Samples
from weatherzoo.training.dataset.statistics import Climate
from weatherzoo.training.dataset.statistics_file import read_statistics
from weatherzoo.training.dataset.symmetry import obstacle_to_mirroring, obstacle_to_turning
from weatherzoo.training.fine_tuning import (
    adapted_grid,
    check_kept,
    compare_losses,
    kept_model,
    with_named_model,
)
from weatherzoo.training.losses import takes_log_variance

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    config: Config  # with nothing left to the data or a checkpoint
    card: Card
    data: xr.Dataset  # all that was opened, neither cut nor regridded
    cache: FrameCache
    period: np.ndarray  # the times that training may use as targets
    train: dict[int, Samples]  # by the number of model steps in a sample
    valid: Samples
    parent: TorchForecaster | None  # the model that a new run starts from

    @cached_property
    def times(self) -> np.ndarray:
        """Every time that training or validation reads."""
        task = self.card.task
        offsets = np.arange(1 - task.frames, 2) * task.step_hours * HOUR
        return np.unique(np.append(self.train[1].times, self.valid.times)[:, None] + offsets)

    @cached_property
    def turns(self) -> bool:
        return self.config.training.roll and not obstacle_to_turning(self.card)

    @cached_property
    def mirrors(self) -> bool:
        return self.config.training.mirror and not obstacle_to_mirroring(self.card)

    @cached_property
    def climate(self) -> Climate | None:
        """What `data.statistics` holds, if the run needs statistics of its own."""
        path, keeps_parents = self.config.data.statistics, self.parent and not self.config.adapt
        return read_statistics(path, self.card) if path and not keeps_parents else None

    @property
    def checks_first(self) -> bool:
        """Whether every frame is read before the first step."""
        return self.config.training.steps > 0 and not self.config.data.statistics

    @property
    def replay_bytes(self) -> int:
        """In each process: the buffer now, and as it was at the last save."""
        task = self.card.task
        state = 4 * task.frames * len(task.channels) * math.prod(self.card.grid.shape)
        return 2 * self.config.replay.size * state


def make_plan(
    config: Config,
    sources: Sequence[Source] = (),
    parent: TorchForecaster | None = None,
    saved: Card | None = None,
    processes: int = 1,
) -> Plan:
    """`sources` replace the config's paths. On resuming, `saved` stands for the parent's card."""
    base = (parent.card if parent else saved) if config.start_from else None
    if not (sources := sources or config.data.paths):
        raise WeatherZooError("There is no data. Name files after the config, or set data.paths.")
    if config.adapt and not base:
        raise WeatherZooError("--adapt needs a model to adapt. Name one with --from.")
    config = with_named_model(config, base)
    if config.training.tensorboard:
        require_extra("tensorboard", "tensorboard")
    data = open_era5(*sources, needed=_named_variables(config, base) or None)
    offered = fields_in(data)
    if base:
        check_kept(config, base, offered)
    task, grid = _task_and_grid(
        config, offered, Grid.of(data), (base.task, base.grid) if base else None
    )
    assert grid is not None
    cache = _open_cache(config, data, task, grid, base, None if config.adapt else parent)
    task = cache.task

    train = config.data.train or _span(cache.times)
    within = _within(cache.times, train)
    valid = config.data.valid or _last_tenth(within, Samples(cache, within), task)
    held_out = _within(cache.times, valid)
    period = np.setdiff1d(within, held_out)

    multi_step = _fitting(config.training.multi_step, cache, period)
    model = kept_model(config, base) if base else config.model
    settled = config.model_copy(update={"model": model, "task": describe_task(task)})
    settled = settled.changed("data", train=train, valid=valid)
    settled = settled.changed("training", multi_step=multi_step)
    origin = _origin(settled, base, data)
    conventions = base.conventions if base else NATIVE
    try:
        card = Card(model=model, conventions=conventions, task=task, grid=grid, origin=origin)
    except ValidationError as error:
        refuse("This model is too large", field_problems(error))
    plan = Plan(
        settled,
        card,
        data,
        cache,
        period,
        {steps: Samples(cache, period, steps) for steps in sorted({1, *multi_step.values()})},
        Samples(cache, held_out),
        parent,
    )
    refuse("This run cannot start", _sample_problems(plan) + _config_problems(plan, processes))
    _report(plan, offered)
    return plan


def task_of(config: Config, offered: Task | xr.Dataset) -> tuple[Task, Grid | None]:
    """What a run of `config` would read, where the data has the fields in `offered`.

    The grid is None if it is left to data that has not been seen. No weights or values are read.
    """
    parent = task_and_grid(config.start_from) if config.start_from else None
    if isinstance(offered, Task):
        return _task_and_grid(config, offered, None, parent)
    return _task_and_grid(config, fields_in(offered), Grid.of(offered), parent)


def _task_and_grid(
    config: Config, offered: Task, grid: Grid | None, parent: tuple[Task, Grid] | None
) -> tuple[Task, Grid | None]:
    if parent is None:
        return resolve_task(config.task, offered), grid and cut(grid, config.data.area).grid
    if not config.adapt:
        return parent
    task = resolve_task(config.task, offered, parent[0])
    return task, grid and adapted_grid(config, parent[1], grid)


def _named_variables(config: Config, base: Card | None) -> list[str]:
    """Other variables in the files may be left out if they cannot be read beside these."""
    task = config.task.given()
    if base:
        task = describe_task(base.task).given() | (task if config.adapt else {})
    lists = (task.get(key, ()) for key in ("surface", "upper", "diagnostic", "forcing"))
    return [parse_channel(word).variable for words in lists for word in words]


def _open_cache(
    config: Config,
    data: xr.Dataset,
    task: Task,
    grid: Grid,
    base: Card | None,
    masked_like: TorchForecaster | None,
) -> FrameCache:
    """Its task says which fields are masked."""
    regrid, mask = config.data.regrid, None
    if base is None or config.adapt:
        task = replace(task, masked=find_masked(data, task, grid, regrid))
    elif masked_like:
        mask = masked_like.mask
    # The data need not have the static fields that the parent brings.
    brought = set(base.task.static if base else ()) - set(fields_in(data).static)
    needed = replace(task, static=tuple(name for name in task.static if name not in brought))
    frames = Frames(data, needed, grid, regrid, mask=mask)
    frames.require_static()
    forcings = Forcings(data, task, grid, regrid, mask=mask)
    if not forcings.covers(frames.times).any():
        forcings.require(frames.times)
    return FrameCache(frames, forcings, task, config.data.cache_gb * GB)


def _origin(config: Config, base: Card | None, data: xr.Dataset) -> dict[str, str]:
    # The licence and the source of imported weights pass on to what is made from them.
    origin = base.origin | {"fine_tuned": "yes"} if base else {}
    origin |= {"weatherzoo": __version__}
    origin |= {"train": config.data.train or "", "valid": config.data.valid or ""}
    if "synthetic" in data.attrs:
        origin["synthetic"] = str(data.attrs["synthetic"])
    if config.training.steps:
        origin |= {"loss": config.loss.name, "loss_settings": config.loss.model_dump_json()}
        origin["log_variance"] = "trained" if takes_log_variance(config.loss.name) else "untrained"
    elif not (base and base.model.options.get("log_variance")):
        origin["log_variance"] = "untrained"
    return origin


def _fitting(
    multi_step: dict[float, int], cache: FrameCache, period: np.ndarray
) -> dict[float, int]:
    """The schedule, with no sample longer than the data allows."""
    wanted = max(multi_step.values(), default=1)
    longest = next((n for n in range(wanted, 0, -1) if len(Samples(cache, period, n))), wanted)
    if longest < wanted:
        log.warning("training.multi_step is cut to %d steps: no sample is longer.", longest)
    return {share: min(steps, longest) for share, steps in multi_step.items()}


def _span(times: np.ndarray) -> str:
    return f"{format_time(times[0])}/{format_time(times[-1])}"


def _within(times: np.ndarray, period: str | None) -> np.ndarray:
    if period is None:
        return times[:0]
    start, end = parse_period(period)
    return times[(times >= start) & (times <= end)]


def _last_tenth(times: np.ndarray, samples: Samples, task: Task) -> str | None:
    if not len(samples):
        return None
    start = min(times[-max(1, len(times) // 10)], samples.times[-1] + task.step_hours * HOUR)
    return _span(times[times >= start])


def _sample_problems(plan: Plan) -> list[str]:
    data, task, times = plan.config.data, plan.card.task, plan.cache.times
    problems = []
    if steps := next((steps for steps, samples in plan.train.items() if not len(samples)), None):
        outside = f", outside data.valid ({data.valid})" if data.valid else ""
        problems.append(
            f"data.train ({data.train}) holds no sample{outside}. One needs "
            f"{task.frames + steps} times in a row, {task.step_hours} h apart (task.step)"
        )
    if data.valid and not len(plan.valid):
        problems.append(f"data.valid ({data.valid}) holds no sample")
    if problems:
        problems.append(f"The data has {describe_times(times)}")
    return problems


def _config_problems(plan: Plan, processes: int) -> list[str]:
    config, problems = plan.config, []
    if config.training.lora and not config.start_from:
        problems.append("training.lora adds to trained weights. Name a model with --from")
    if config.training.batch_size < processes:
        problems.append(f"training.batch_size must be at least the {processes} processes")
    if config.replay.size and max(plan.train) > 1:
        problems.append("Use either replay.size or training.multi_step, not both")
    if plan.replay_bytes > config.replay.disk_gb * GB:
        problems.append(
            f"The replay buffer needs {plan.replay_bytes / GB:.3g} GB in each process, but "
            f"replay.disk_gb is {config.replay.disk_gb:g}. Raise it, or lower replay.size"
        )
    return problems


def _report(plan: Plan, offered: Task) -> None:
    config, task, times = plan.config, plan.card.task, plan.cache.times
    log.info("Channels: %d. Grid: %s.", len(task.channels), plan.card.grid)
    log.info("%d training samples, %d for validation.", len(plan.train[1]), len(plan.valid))
    possible = plan.period[plan.period >= times[0] + task.frames * task.step_hours * HOUR]
    if lost := (len(possible) - len(plan.train[1].times)) * len(plan.cache.members):
        log.warning("%d training samples would span a gap in the data, and are left out.", lost)
    if unused := unmatched(config.loss.weights, task):
        log.warning("loss.weights names what the model does not forecast: %s.", ", ".join(unused))
    if task.masked:
        log.info(
            "Masked, since they are NaN at fixed points: %s.", ", ".join(map(str, task.masked))
        )
    for name in task.surface:
        if accumulation_hours(name) not in (None, task.step_hours):
            log.warning(
                "%s is a sum over %d h, and not over the model's step. For that, name it in "
                "task.diagnostic.",
                short_name(name),
                accumulation_hours(name),
            )
    if plan.parent and config.training.steps:
        compare_losses(config.loss, plan.parent.card)
    if plan.parent and config.adapt:
        used = {identify(name) or name for name, _ in (*task.channels, *task.forcing)}
        others = [
            name
            for name in (*offered.surface, *offered.upper)
            if (identify(name) or name) not in used
        ]
        if others:
            names = ", ".join(map(short_name, others))
            log.info("The data also has %s. To add a variable, list it under task.", names)
    if config.optimizer.new_learning_rate and not config.adapt:
        log.warning("optimizer.new_learning_rate does nothing without --adapt.")
    if config.training.freeze and not config.start_from:
        log.warning("training.freeze keeps random weights. Name a trained model with --from.")
    if config.replay.size and not config.start_from:
        log.warning("Replay is meant for a model that is already trained. Name one with --from.")
    if config.training.roll and not plan.turns:
        log.info("%s, so training.roll does not apply.", obstacle_to_turning(plan.card))
    if config.training.mirror and not plan.mirrors:
        log.info("%s, so training.mirror does not apply.", obstacle_to_mirroring(plan.card))
