"""Check a planned run before it starts: refuse what is wrong, and log what is worth knowing."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from weatherzoo.data.assembly.annotations import holding_of
from weatherzoo.data.plausibility import GapError, to_era5
from weatherzoo.data.summary import describe_times, holdings
from weatherzoo.domain.task import Task, by_variable, parse_channel
from weatherzoo.domain.times import HOUR, MATERIAL_SHARE, days_in, holds_much_of_one_weather, within
from weatherzoo.domain.variables import (
    accumulation_hours,
    lookup,
    natural_bounds,
    quantity,
    short_name,
)
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster.sizing import meta_model
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.training.adapting.constants import static_problems
from weatherzoo.training.augmentation import OBSTACLES
from weatherzoo.training.config.schema import GB
from weatherzoo.training.config.tasks import describe_task, unmatched
from weatherzoo.training.losses import takes_log_variance
from weatherzoo.training.plan import Plan

log = logging.getLogger(__name__)

HIGHEST_REPLAY_RATE = 1e-4  # docs/training.md has the measurements


def check_plan(plan: Plan, processes: int, is_new: bool) -> TorchForecaster:
    """Refuse a run that cannot work, and otherwise log its summary and any warnings.

    A run that is not `is_new` is resumed, and skips the checks that it passed when it began.
    Returns the run's model on the meta device, where it takes no memory.
    """
    refuse("This run cannot start", _sample_problems(plan) + _config_problems(plan, processes))
    if plan.parent is not None:
        held = plan.cache.frames.task.static
        refuse("The model cannot be adapted", static_problems(plan.parent.card, plan.card, held))
    model = meta_model(plan.card)
    if is_new:
        problems = _loss_problems(plan, model) + _bound_problems(plan) + _statistics_problems(plan)
        problems += _sum_problems(plan)
        refuse("This run cannot start", problems)
    _report(plan, model)
    return model


def check_samples(plan: Plan) -> None:
    """Refuse a training or validation period that holds no sample."""
    refuse("This run cannot start", _sample_problems(plan))


@contextmanager
def advice_on_gaps(task: Task) -> Iterator[None]:
    """If the block meets NaN in the data, add the settings that leave those variables out."""
    try:
        yield
    except GapError as error:
        section, options = describe_task(task), []
        for key in ("surface", "upper", "static", "diagnostic", "forcing"):
            words = getattr(section, key)
            kept = [
                word
                for word in words
                if parse_channel(word, task.upper).variable not in error.variables
            ]
            if len(kept) < len(words):
                options += ["--set", f"task.{key}=[{','.join(map(short_name, kept))}]"]
        if not options:
            raise
        names = ", ".join(sorted(map(short_name, error.variables)))
        them = "them" if len(error.variables) > 1 else "it"
        advice = f"Fill the gaps in {names}, or leave {them} out of training: {shlex.join(options)}"
        raise WeatherZooError(f"{error}\n  - {advice}") from None


def _loss_problems(plan: Plan, model: TorchForecaster) -> list[str]:
    """List the ways in which the loss does not suit the model's outputs or its noise."""
    loss, problems = plan.config.loss, []
    if takes_log_variance(loss.name) and model.network.moments == 1:
        problems.append(f"loss.name is {loss.name}, which needs model.log_variance: true")
    if loss.ensemble_size and not model.noise_shape:
        problems.append(
            f"loss.name is {loss.name}, which needs a model with noise. Set model.noise=32, and "
            "pass --adapt to add it to a trained model"
        )
    if model.noise_shape and not loss.ensemble_size and plan.config.training.steps:
        problems.append(
            f"The loss {loss.name} cannot train the model's noise, whose spread would be wrong "
            "afterwards. Set loss.name=crps, or drop the noise with --adapt and model.noise=0"
        )
    return problems


def _bound_problems(plan: Plan) -> list[str]:
    """List the bounds that seem to be in other units than their channel's.

    Such a bound would clamp all of a field, or none of it.
    """
    task, cache, problems = plan.card.task, plan.cache, {}
    frame = cache.frames.read(plan.period[:1], cache.members[0])[0] if task.bounded else None
    for channel in task.bounded:
        assert frame is not None
        values, (low, high) = frame[task.channels.index(channel)], channel.bounds
        known = lookup(channel.variable)
        least, most = known.limits if known else (-np.inf, np.inf)
        sides = to_era5(channel).convert(np.array([side for side in channel.bounds if side]))
        moved = np.nanmean(abs(values.clip(low, high) - values))
        allowed = np.nanstd(values) / 4 + 1e-9
        if channel.bounds == natural_bounds(channel.variable):
            allowed += 1e-4 * abs(least)  # packing can leave a dry map just below zero
        if ((sides < least) | (sides > most)).any() or moved > allowed:
            problems[channel.variable] = (
                f"task.bounds of {channel} are {list(channel.bounds)}, but its values run from "
                f"{np.nanmin(values):.6g} to {np.nanmax(values):.6g}. Give the bounds in its "
                f"units{channel.units and f' ({channel.units})'}, or lift them with [null, null]"
            )
    return list(problems.values())


def _sum_problems(plan: Plan) -> list[str]:
    """List the unknown diagnostics that are sums over another period than the model's step.

    Only known variables are added up over the step, so any other must cover it already.
    """
    task, problems = plan.card.task, []
    for name in by_variable(task.diagnostic).keys() & plan.data.keys():
        if (hours := holding_of(plan.data[name]).hours) not in (None, task.step_hours):
            period = f"{hours} h" if hours else "a period that is not clear"
            problems.append(
                f"{name} is a sum over {period}, and only known variables, such as tp, are added "
                f"up over the step. Give it a known name, or sum it and name it "
                f"{name}_{task.step_hours}hr"
            )
    return problems


def _statistics_problems(plan: Plan) -> list[str]:
    """Describe the fault, if the statistics are of a short period with days outside training.

    The mean of a short period resembles its weather, so it would leak those days into the model.
    """
    periods = plan.climate.periods if plan.climate else ()
    times = plan.cache.times[within(plan.cache.times, periods)]
    unseen = np.setdiff1d(times, plan.period)
    if len(unseen) > MATERIAL_SHARE * len(times) and holds_much_of_one_weather(days_in(periods)):
        return [
            f"The statistics are of {', '.join(periods)}, so they hold weather that is not trained "
            f"on: {describe_times(unseen)}. Measure them with this run's data.train and data.valid"
        ]
    return []


def _sample_problems(plan: Plan) -> list[str]:
    """List the periods that hold no sample, and then the times that the data has."""
    data, task, times = plan.config.data, plan.card.task, plan.cache.times
    problems = []
    if steps := next((steps for steps, samples in plan.train.items() if not len(samples)), None):
        outside = f", outside data.valid ({data.valid})" if data.valid else ""
        problems.append(
            f"data.train ({data.train}) holds no sample{outside}. One needs "
            f"{task.frames + steps} times in a row, {task.step_hours} h apart (task.step)"
        )
    if data.valid and not len(plan.valid):
        lead = plan.config.training.valid_lead
        reach = f" that reaches training.valid_lead ({lead})" if lead else ""
        problems.append(f"data.valid ({data.valid}) holds no sample{reach}")
    if problems:
        problems.append(f"The data has {describe_times(times)}")
    return problems


def _config_problems(plan: Plan, processes: int) -> list[str]:
    """List the settings that contradict each other or the number of processes."""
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


def _report(plan: Plan, model: TorchForecaster) -> None:
    """Log the run's channels, grid and samples, and any setting that will have no effect."""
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
    if plan.parent and config.adapt:
        used = {quantity(channel.variable) for channel in task.table}
        offered = by_variable(holdings(plan.data).channels)
        if others := [name for name in offered if quantity(name) not in used]:
            names = ", ".join(map(short_name, others))
            log.info("The data also has %s. To add a variable, list it under task.", names)
    if config.optimizer.new_learning_rate and not config.adapt:
        log.warning("optimizer.new_learning_rate does nothing without --adapt.")
    if config.training.freeze and not config.start_from:
        log.warning("training.freeze keeps random weights. Name a model with --from.")
    if config.replay.size and not config.start_from:
        log.warning("Replay is meant for a trained model. Name one with --from.")
    elif config.replay.size and config.optimizer.learning_rate > HIGHEST_REPLAY_RATE:
        log.warning(
            "Replay at a learning rate of %g is likely to make the model worse. Set "
            "optimizer.learning_rate to about a hundredth of the parent's, and at most %g.",
            config.optimizer.learning_rate,
            HIGHEST_REPLAY_RATE,
        )
    for name, obstacle in OBSTACLES.items():
        if getattr(config.training, name) and (cause := obstacle(plan.card)):
            log.info("%s, so training.%s does not apply.", cause, name)
    _report_model(plan, model)


def _report_model(plan: Plan, model: TorchForecaster) -> None:
    """Warn of a model or loss that may not do what the user expects."""
    config, loss = plan.config, plan.config.loss
    if model.network.never_shifts:
        log.warning(
            "No stage has a second block, so no window ever shifts, and no weather crosses a "
            "window's edge. Raise one of model.depths to 2 or more."
        )
    if not config.training.steps:
        return
    if model.network.moments > 1 and not takes_log_variance(loss.name):
        log.warning(
            "The loss %s does not train model.log_variance, so this model will give no predicted "
            "deviation. For that, set loss.name=nll.",
            loss.name,
        )
    if loss.ensemble_size and plan.card.model.options.get("drop_path"):
        log.warning(
            "Drop path spreads the members in training but not in a forecast, whose spread "
            "will be too small. Set model.drop_path=0."
        )
    history = plan.parent.card.history if plan.parent else ()
    if history and loss.ensemble_size and history[-1].symmetries is None and not plan.symmetries:
        log.info(
            "If the parent was trained with training.roll and training.mirror, set them here too."
        )
    if plan.parent:
        now, before = loss.model_dump(mode="json"), history[-1].loss if history else None
        if changed := [key for key in now if before and before.get(key) != now[key]]:
            log.info("The loss differs from the parent's in %s.", ", ".join(changed))
        elif not before:
            log.info("The parent does not record its loss. This run's is %s.", loss.name)
