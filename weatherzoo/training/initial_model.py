"""Build the model at step 0: a new one, a copy of the parent, or the parent adapted."""

import logging

import numpy as np
import torch

from weatherzoo.domain.task import Role, Task
from weatherzoo.errors import refuse
from weatherzoo.forecaster.base import Statistics
from weatherzoo.forecaster.checkpoint import tensor_problems
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.runtime.processes import Processes
from weatherzoo.training.adapting.carrying import adapt
from weatherzoo.training.adapting.constants import needs_statistics
from weatherzoo.training.adapting.first_forecast import FirstForecast
from weatherzoo.training.dataset.statistics import Climate, measure_statistics
from weatherzoo.training.plan import Plan

log = logging.getLogger(__name__)


def preview_adapting(plan: Plan) -> list[str]:
    """Log what adapting would do, for a dry run, without a pass over the data or a forecast.

    Returns the names of the network's parameters to which adapting would add.
    """
    climate = plan.climate
    if plan.parent is None or not plan.config.adapt:
        return []
    alone, maps = Processes(torch.device("cpu")), plan.card.model.mean_state
    climate = climate or measure_statistics(plan.cache, plan.period[:2], alone, maps)
    report = adapt(plan.parent, build_model(plan, climate))
    log.info("%s", report)
    return report.new


def initial_model(plan: Plan, processes: Processes) -> tuple[TorchForecaster, list[str]]:
    """Return the first model, and the names of the parameters to which adapting has added.

    Without `data.statistics`, every frame of the run is read once on the way, and so checked.
    """
    cache, parent, unread = plan.cache, plan.parent, plan.times
    new: list[str] = []
    if parent is not None and not plan.config.adapt:
        forecaster = TorchForecaster(plan.card)
        problems = tensor_problems(forecaster.state_dict(), parent.state_dict())
        refuse("The model to start from no longer fits its own card", problems)
        forecaster.load_state_dict(parent.state_dict())
        if plan.card.has_change_std and not parent.card.has_change_std:
            measured = plan.climate or measure_statistics(cache, plan.period, processes)
            unread = np.setdiff1d(unread, plan.period)
            forecaster.change_std.copy_(torch.from_numpy(_change_std(plan.card.task, measured)))
    else:
        climate = plan.climate
        if climate is None and (parent is None or needs_statistics(parent.card, plan.card)):
            climate = measure_statistics(cache, plan.period, processes, plan.card.model.mean_state)
            unread = np.setdiff1d(unread, plan.period)
        forecaster = build_model(plan, climate)
        if parent is not None:
            # A time from the middle, since the parent may need frames that the new model does not.
            starts = plan.train[1].times
            first = FirstForecast(plan.data, starts[len(starts) // 2], processes.device)
            report = adapt(parent, forecaster, first)
            log.info("%s", report)
            new = report.new
    if parent is not None or plan.climate is not None:
        frame, count = cache.read(plan.period[:1], cache.members[0]), len(plan.card.task.channels)
        forecaster.check_state(frame[:, :count])
        forecaster.check_forcing(frame[:, count:])
    if plan.checks_first:
        with processes.apart():
            cache.scan(unread[processes.share(len(unread))], show=processes.first)
    return forecaster, new


def build_model(plan: Plan, climate: Climate | None) -> TorchForecaster:
    """Build a model with new weights. Without `climate`, `adapt` must fill in its statistics."""
    task, count = plan.card.task, len(plan.card.task.channels)
    static, missing = _static_fields(plan), plan.cache.missing
    if climate is None:
        return TorchForecaster(plan.card, static=static, missing=missing)
    mean, std, _ = climate.statistics
    return TorchForecaster(
        plan.card,
        Statistics(mean[:count], std[:count], _change_std(task, climate)),
        static,
        None if climate.maps is None else climate.maps[:count],
        forcing_statistics=Statistics(mean[count:], std[count:]),
        missing=missing,
    )


def _change_std(task: Task, climate: Climate) -> np.ndarray:
    """Return the scale of each channel's output in a residual model, in physical units.

    That is the standard deviation of its one-step change. A diagnostic has no last value to change
    from, so it takes the standard deviation of its values.
    """
    _, std, change_std = climate.statistics
    assert change_std is not None
    is_diagnostic = [channel.role == Role.DIAGNOSTIC for channel in task.channels]
    return np.where(is_diagnostic, std[: len(is_diagnostic)], change_std[: len(is_diagnostic)])


def _static_fields(plan: Plan) -> np.ndarray:
    """Read the static fields. One that only the parent has is NaN, for `adapt` to fill in."""
    names, frames = plan.card.task.static, plan.cache.frames
    static = np.full((len(names), *plan.card.grid.shape), np.nan, np.float32)
    static[[names.index(name) for name in frames.task.static]] = frames.static()
    return static
