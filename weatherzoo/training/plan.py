"""A config settled against its data and its starting checkpoint, before any long work."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from weatherzoo import __version__
from weatherzoo.data.era5 import open_era5
from weatherzoo.data.frames import Frames
from weatherzoo.data.summary import describe_times, levels_held, names_by_kind
from weatherzoo.domain.task import Task
from weatherzoo.domain.times import HOUR, format_time, parse_period
from weatherzoo.errors import WeatherZooError, refuse, require_extra
from weatherzoo.forecaster.card import Card
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.training.config.reading import Source
from weatherzoo.training.config.schema import GB, Config, TaskConfig
from weatherzoo.training.dataset.cache import FrameCache
from weatherzoo.training.dataset.samples import Samples
from weatherzoo.training.dataset.symmetry import obstacle_to_mirroring, obstacle_to_turning
from weatherzoo.training.fine_tuning import kept_model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    config: Config  # with nothing left to the data or a checkpoint
    card: Card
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

    @property
    def replay_bytes(self) -> int:
        """In each process: the buffer now, and as it was at the last save."""
        return 2 * self.config.replay.size * self.card.task.frames * self.cache.frame_bytes


def make_plan(
    config: Config,
    sources: Sequence[Source] = (),
    parent: TorchForecaster | None = None,
    saved: Card | None = None,
    processes: int = 1,
) -> Plan:
    """`sources` replace the config's paths. `saved` is the card of a run that is resumed."""
    base = (parent.card if parent else saved) if config.start_from else None
    if not (sources := sources or config.data.paths):
        raise WeatherZooError("There is no data. Name files after the config, or set data.paths.")
    if config.training.tensorboard:
        require_extra("tensorboard", "tensorboard")
    model = kept_model(config, base) if base else config.model
    data = open_era5(*sources)
    task = base.task if base else _choose_task(config.task, data)
    frames = Frames(data, task, base.grid if base else None, config.data.regrid)
    if not base:
        frames.require_static()
    cache = FrameCache(frames, task, config.data.cache_gb * GB)

    train = config.data.train or _span(frames.times)
    within = _within(frames.times, train)
    valid = config.data.valid or _last_tenth(within, Samples(cache, task, within), task)
    held_out = _within(frames.times, valid)
    period = np.setdiff1d(within, held_out)

    values = config.model_dump()
    values.update(model=model, task=TaskConfig.of(task))
    values["data"] |= {"train": train, "valid": valid}
    multi_step = _fitting(config.training.multi_step, cache, task, period)
    values["training"]["multi_step"] = multi_step
    origin = {"weatherzoo": __version__, "train": train, "valid": valid}
    if base:
        # The licence and the source of imported weights pass on to what is made from them.
        origin = base.origin | origin | {"fine_tuned": "yes"}
    if "synthetic" in data.attrs:
        origin["synthetic"] = str(data.attrs["synthetic"])
    card = base or Card(model=model, task=task, grid=frames.grid)
    plan = Plan(
        Config.model_validate(values),
        card.model_copy(update={"model": model, "origin": origin}),
        cache,
        period,
        {steps: Samples(cache, task, period, steps) for steps in sorted({1, *multi_step.values()})},
        Samples(cache, task, held_out),
        parent,
    )
    refuse("This run cannot start", _sample_problems(plan) + _config_problems(plan, processes))
    _report(plan)
    return plan


def _choose_task(wanted: TaskConfig, data: xr.Dataset) -> Task:
    found = {kind: tuple(sorted(names)) for kind, names in names_by_kind(data).items()}
    surface = found["surface"] if wanted.surface is None else wanted.surface
    upper = found["upper-air"] if wanted.upper is None else wanted.upper
    static = found["static"] if wanted.static is None else wanted.static
    # The levels that all the variables share.
    held = [
        set(map(float, levels_held(data[name]))) for name in upper if name in found["upper-air"]
    ]
    levels = wanted.levels
    if levels is None:
        levels = tuple(sorted(set.intersection(*held))) if held else ()
    elif not levels and wanted.upper is None:
        upper = ()
    if held and upper and not levels:
        raise WeatherZooError(
            f"There is no level for all of {', '.join(upper)}. Set task.upper and task.levels."
        )
    if not surface and not upper:
        raise WeatherZooError("There is nothing to forecast: no surface or upper-air variable.")
    return Task(wanted.step_hours, surface, upper, levels if upper else (), static, wanted.frames)


def _fitting(
    multi_step: dict[float, int], cache: FrameCache, task: Task, period: np.ndarray
) -> dict[float, int]:
    """The schedule, with no sample longer than the data allows."""
    wanted = max(multi_step.values(), default=1)
    longest = next(
        (n for n in range(wanted, 0, -1) if len(Samples(cache, task, period, n))), wanted
    )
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
    data, task, times = plan.config.data, plan.card.task, plan.cache.frames.times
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
    if config.loss.name == "nll" and not config.model.log_variance:
        problems.append("loss.name is nll, which needs a model with model.log_variance: true")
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


def _report(plan: Plan) -> None:
    config, task, times = plan.config, plan.card.task, plan.cache.frames.times
    log.info("Channels: %d. Grid: %s.", len(task.channels), plan.card.grid)
    log.info("%d training samples, %d for validation.", len(plan.train[1]), len(plan.valid))
    possible = plan.period[plan.period >= times[0] + task.frames * task.step_hours * HOUR]
    if lost := (len(possible) - len(plan.train[1].times)) * len(plan.cache.members):
        log.warning("%d training samples would span a gap in the data, and are left out.", lost)
    if unused := sorted(config.loss.weights.keys() - {*task.surface, *task.upper}):
        log.warning("loss.weights names what the model does not forecast: %s.", ", ".join(unused))
    if config.replay.size and not config.start_from:
        log.warning("Replay is meant for a model that is already trained. Name one with --from.")
    if config.training.roll and not plan.turns:
        log.info("%s, so training.roll does not apply.", obstacle_to_turning(plan.card))
    if config.training.mirror and not plan.mirrors:
        log.info("%s, so training.mirror does not apply.", obstacle_to_mirroring(plan.card))
