"""The training loop."""

import logging
import math
from contextlib import closing, nullcontext
from time import monotonic

import torch
from torch import nn

from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.runtime.progress import progress_bar
from weatherzoo.runtime.signals import stop_for
from weatherzoo.training.loader import Loader
from weatherzoo.training.objective import Loss, Objective
from weatherzoo.training.run import Run
from weatherzoo.training.schedule import Draw, TrainingSchedule, seed_torch
from weatherzoo.training.state.logs import OnLog, flat_values
from weatherzoo.training.validation import Validation, criterion, shortfall, validate
from weatherzoo.training.validation_schedule import ValidationSchedule

log = logging.getLogger(__name__)


def take_steps(
    run: Run, schedule: TrainingSchedule, signals: list[int], on_log: OnLog | None = None
) -> None:
    """Train to the last step, or until a signal arrives in `signals`."""
    learner, processes, settings = run.learner, run.processes, schedule.config.training
    forecaster, start = learner.forecaster, run.record.step
    if not settings.steps:
        run.save()
        return
    began = monotonic() - run.record.seconds  # as though the run had never been stopped
    objective, loss = build_objective(forecaster, schedule)
    validations = ValidationSchedule(schedule.plan)

    def finish_step(step: int, values: dict[str, float], must_save: bool = False) -> None:
        """Validate if that is due, then record the step, save it if need be, and report it."""
        count = validations.samples(step)
        scores = _validate(run, loss, schedule, step, count) if count else None
        values["seconds"] = monotonic() - began
        run.log(step, values, scores)
        if must_save or settings.is_checkpoint(step) or run.record.best_step == step:
            run.save()
        if on_log and processes.first:
            on_log(step, flat_values(values, scores))

    if schedule.config.start_from and not start:
        finish_step(0, {})  # the parent is the model to beat, and stays the best if none does
    loader = Loader(schedule, forecaster, run.replay, start)

    with closing(loader), progress_bar(processes.first) as bar:
        progress = bar.add_task("Training", total=settings.steps, completed=start)
        for step in range(start, settings.steps):
            parts = backward(objective, loader, step)
            # The one moment in a step at which the host waits for the device.
            *losses, norm = torch.stack([*parts, learner.clip_gradients()]).tolist()
            value = processes.sum([sum(losses)]).item()
            _require_finite(run, value + norm, "loss or its gradient")
            rate = schedule.learning_rate(step)
            learner.update(step, rate)

            # A replayed step starts from a forecast, so its loss is much higher than a real one's.
            column = "replay_loss" if schedule.replays(step) else "loss"
            values = {column: value, "learning_rate": rate, "gradient_norm": norm}
            signal = max(processes.gather(signals[0] if signals else 0))
            finish_step(step + 1, values, must_save=bool(signal))
            description = f"Training, {column.replace('_', ' ')} {value:.4f}"
            bar.update(progress, advance=1, description=description)
            if signal and step + 1 < settings.steps:
                log.info("Stopped and saved after step %d. Pass --resume to go on.", step + 1)
                stop_for(signal)


def build_objective(
    forecaster: TorchForecaster, schedule: TrainingSchedule
) -> tuple[nn.Module, Loss]:
    """Prepare the network for training. Returns the module that a step calls, and its loss."""
    settings = schedule.config.training
    forecaster.network.recompute_activations(settings.recompute_activations)
    forecaster.compile_layers(settings.compile)
    loss = Loss(schedule.config.loss, forecaster)
    skips_weights = not forecaster.network.uses_every_weight
    objective = Objective(forecaster, loss)
    return schedule.processes.parallel(objective, skips_weights=skips_weights), loss


def _validate(
    run: Run, loss: Loss, schedule: TrainingSchedule, step: int, count: int
) -> Validation:
    """Score the model on `count` samples, log that, and note whether it is the best so far.

    Only a score on all the samples can make a model the best.
    """
    plan, record = schedule.plan, run.record
    scores, line = validate(run.learner.averaged(), loss, schedule, count)
    # A long rollout may run away early in a run that is sound.
    if step and plan.valid.steps == 1:
        _require_finite(run, scores.valid_loss, "validation loss")
    if count < len(plan.valid):
        log.info("Step %d, on %d of %d samples: %s", step, count, len(plan.valid), line)
        return scores
    log.info("Step %d%s: %s", step, "" if step else ", the parent", line)
    if step == plan.config.training.steps and (where := shortfall(scores)):
        hours = plan.valid.steps * plan.card.task.step_hours
        log.warning(
            "The model ends worse than persistence: at %d h, %s. Train for longer, or check "
            "optimizer.learning_rate and model.residual.",
            hours,
            where,
        )
    value = criterion(scores, plan)
    if value < (math.inf if record.best_loss is None else record.best_loss):
        record.best_step, record.best_loss = step, value
    return scores


def backward(objective: nn.Module, loader: Loader, step: int) -> list[torch.Tensor]:
    """Run a step's passes and accumulate their gradients. Returns each one's part of the loss."""
    schedule, processes = loader.schedule, loader.schedule.processes
    seed = schedule.random(Draw.DROP_PATH, step, processes.rank).integers(2**63)
    seed_torch(int(seed), processes.device)
    if not loader.forecaster.training:
        loader.forecaster.train()
    parts = []
    for samples, batch, is_last in loader.passes(step):
        no_sync = getattr(objective, "no_sync", nullcontext)
        with nullcontext() if is_last else no_sync():
            losses, states = objective(batch)
            loader.keep(samples, states)
            del states  # whole frames, which need not last through the backward pass
            part = losses.sum() / schedule.config.training.batch_size
            # Gradients are averaged over the processes, and their parts must add up.
            (part * processes.count).backward()
        parts.append(part.detach())
    return parts


def _require_finite(run: Run, value: float, what: str) -> None:
    """Stop the run, with advice, if `value` is NaN or infinite."""
    if not math.isfinite(value):
        raise WeatherZooError(
            f"The {what} is not finite at step {run.record.step + 1}. "
            "Try a lower optimizer.learning_rate, or set optimizer.clip."
        )
