"""The model at step 0: a new one, the parent, or the parent adapted."""

import logging

import numpy as np
import torch

from weatherzoo.data.plausibility import check_range
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster import sizing
from weatherzoo.forecaster.base import Statistics
from weatherzoo.forecaster.checkpoint import tensor_problems
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.runtime.processes import Processes
from weatherzoo.training.adapting import Trial, adapt, needs_statistics, static_problems
from weatherzoo.training.dataset.statistics import Climate, measure_statistics
from weatherzoo.training.losses import takes_log_variance
from weatherzoo.training.plan import Plan

log = logging.getLogger(__name__)


def outline_model(plan: Plan) -> TorchForecaster:
    """The model on the meta device, which takes no memory, checked against the loss."""
    if plan.parent is not None:
        held = plan.cache.frames.task.static
        refuse("The model cannot be adapted", static_problems(plan.parent.card, plan.card, held))
    outline = sizing.outline(plan.card)
    loss, has_head = plan.config.loss.name, outline.network.moments > 1
    if takes_log_variance(loss) and not has_head:
        raise WeatherZooError(f"loss.name is {loss}, which needs model.log_variance: true.")
    if has_head and plan.config.training.steps and not takes_log_variance(loss):
        log.warning(
            "The loss %s does not train model.log_variance, so this model will give no "
            "--deviation. For that, set loss.name=nll.",
            loss,
        )
    if plan.config.loss.ensemble_size:
        if not outline.noise_shape:
            raise WeatherZooError(
                f"loss.name is {loss}, which needs a model with noise. Set model.noise=32, and "
                "pass --adapt to add it to a trained model."
            )
        if plan.card.model.options.get("drop_path"):
            log.warning(
                "Drop path spreads the members in training but not in a forecast, whose spread "
                "will be too small. Set model.drop_path=0."
            )
    elif outline.noise_shape and plan.config.training.steps:
        log.warning("The loss %s does not train model.noise. For that, set loss.name=crps.", loss)
    return outline


def rehearse(plan: Plan) -> list[str]:
    """For a dry run: read `data.statistics`, and adapt with no pass over the data or forecast."""
    climate = plan.climate
    if plan.parent is None or not plan.config.adapt:
        return []
    alone, maps = Processes(torch.device("cpu")), plan.card.model.mean_state
    climate = climate or measure_statistics(plan.cache, plan.period[:2], alone, maps)
    report = adapt(plan.parent, build_model(plan, climate))
    log.info("%s", report)
    return report.new


def initial_model(plan: Plan, processes: Processes) -> tuple[TorchForecaster, list[str]]:
    """The model, and the names of the network's parameters to which adapting has added.

    Without `data.statistics`, every frame of the run is read once on the way, and so checked.
    """
    cache, parent, unread = plan.cache, plan.parent, plan.times
    new: list[str] = []
    if parent is not None and not plan.config.adapt:
        forecaster = TorchForecaster(plan.card)
        problems = tensor_problems(forecaster.state_dict(), parent.state_dict())
        refuse("The model to start from no longer fits its own card", problems)
        forecaster.load_state_dict(parent.state_dict())
    else:
        climate = plan.climate
        if climate is None and (parent is None or needs_statistics(parent.card, plan.card)):
            climate = measure_statistics(cache, plan.period, processes, plan.card.model.mean_state)
            unread = np.setdiff1d(unread, plan.period)
        forecaster = build_model(plan, climate)
        if parent is not None:
            # A time from the middle, since the parent may need frames that the new model does not.
            starts = plan.train[1].times
            trial = Trial(plan.data, starts[len(starts) // 2], processes.device)
            report = adapt(parent, forecaster, trial)
            log.info("%s", report)
            new = report.new
    if parent is not None or plan.climate is not None:
        mean, std, _ = forecaster.statistics
        check_range(
            cache.read(plan.period[:1], cache.members[0])[:, : len(mean)], plan.card.task, mean, std
        )
    if plan.checks_first:
        cache.scan(unread[processes.share(len(unread))], show=processes.first)
    return forecaster, new


def build_model(plan: Plan, climate: Climate | None) -> TorchForecaster:
    """A model with new weights. Without `climate`, its statistics are for `adapt` to fill in."""
    task, count = plan.card.task, len(plan.card.task.channels)
    static, missing = _static_fields(plan), plan.cache.missing
    if climate is None:
        return TorchForecaster(plan.card, static=static, missing=missing)
    mean, std, change_std = (values[:count] for values in climate.statistics)
    # A diagnostic has no last value to change from, so the model predicts the whole of it.
    change_std = np.where([one in task.diagnostic for one in task.channels], std, change_std)
    return TorchForecaster(
        plan.card,
        Statistics(mean, std, change_std),
        static,
        None if climate.maps is None else climate.maps[:count],
        forcing_statistics=Statistics(*(values[count:] for values in climate.statistics)),
        missing=missing,
    )


def _static_fields(plan: Plan) -> np.ndarray:
    """The data's. One that only the parent has is NaN, for `adapt` to fill in."""
    names, frames = plan.card.task.static, plan.cache.frames
    static = np.full((len(names), *plan.card.grid.shape), np.nan, np.float32)
    static[[names.index(name) for name in frames.task.static]] = frames.static()
    return static
