"""Settle a config against its data and its parent model."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr
from pydantic import ValidationError

from weatherzoo import __version__
from weatherzoo.data.era5 import open_era5
from weatherzoo.data.forcings import Forcings
from weatherzoo.data.frames import Frames, find_masked
from weatherzoo.domain.area import cut
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task, parse_channel
from weatherzoo.domain.times import HOUR, format_time, parse_period
from weatherzoo.errors import WeatherZooError, refuse, require_extra
from weatherzoo.forecaster.card import Card
from weatherzoo.forecaster.checkpoint import field_problems
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.layers.conventions import NATIVE
from weatherzoo.training.config.reading import Source
from weatherzoo.training.config.schema import GB, Config
from weatherzoo.training.config.tasks import describe_task, fields_in, resolve_task
from weatherzoo.training.dataset.cache import FrameCache
from weatherzoo.training.dataset.samples import Samples
from weatherzoo.training.dataset.symmetry import with_symmetries
from weatherzoo.training.fine_tuning import (
    adapted_grid,
    check_kept,
    kept_model,
    with_named_model,
)
from weatherzoo.training.losses import takes_log_variance
from weatherzoo.training.plan import Plan
from weatherzoo.training.plan_review import check_plan, report_plan

log = logging.getLogger(__name__)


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
    task, grid = _task_and_grid(config, offered, Grid.of(data), base)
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
        with_symmetries(card, config, base),
        data,
        cache,
        period,
        {steps: Samples(cache, period, steps) for steps in sorted({1, *multi_step.values()})},
        Samples(cache, held_out),
        parent,
    )
    check_plan(plan, processes)
    report_plan(plan, offered)
    return plan


def _task_and_grid(
    config: Config, offered: Task, grid: Grid, base: Card | None
) -> tuple[Task, Grid]:
    if base is None:
        return resolve_task(config.task, offered), cut(grid, config.data.area).grid
    if not config.adapt:
        return base.task, base.grid
    return resolve_task(config.task, offered, base.task), adapted_grid(config, base.grid, grid)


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
