"""The training loop."""

import logging
import math
from contextlib import closing, nullcontext
from signal import SIGINT
from typing import NoReturn

import torch
from torch import nn

from weatherzoo.errors import WeatherZooError, for_caller
from weatherzoo.runtime.progress import progress_bar
from weatherzoo.training.loader import Loader
from weatherzoo.training.objective import Loss, Objective
from weatherzoo.training.run import Run
from weatherzoo.training.schedule import Draw, TrainingSchedule, seed_torch
from weatherzoo.training.validation import criterion, validate

log = logging.getLogger(__name__)


def take_steps(run: Run, schedule: TrainingSchedule, signals: list[int]) -> None:
    """Train to the last step, or until `signals` holds one."""
    learner, processes, settings = run.learner, run.processes, schedule.config.training
    forecaster, start = learner.forecaster, run.record.step
    if not settings.steps:
        run.save()
        return
    forecaster.network.recompute_activations(settings.recompute_activations)
    if settings.compile:
        forecaster.network.compile()
    loss = Loss(schedule.config.loss, forecaster)
    skips_weights = not forecaster.network.uses_every_weight
    objective = processes.parallel(Objective(forecaster, loss), skips_weights=skips_weights)
    if schedule.config.start_from and not start:
        # The parent is the model to beat, and stays the best if none does.
        run.log(0, _validate(run, loss, schedule, 0))
        run.save()
    loader = Loader(schedule, forecaster, run.replay, start)

    with closing(loader), progress_bar(processes.first) as bar:
        progress = bar.add_task("Training", total=settings.steps, completed=start)
        for step in range(start, settings.steps):
            parts = _backward(objective, loader, step)
            # The one moment in a step at which the host waits for the device.
            *losses, norm = torch.stack([*parts, learner.clip_gradients()]).tolist()
            value = processes.sum([sum(losses)]).item()
            _require_finite(run, value + norm, "loss or its gradient")
            rate = schedule.learning_rate(step)
            learner.update(step, rate)

            row = {"loss": value, "learning_rate": rate, "gradient_norm": norm}
            finished = step + 1 == settings.steps
            due = finished or (step + 1) % settings.checkpoint_every == 0
            if due:
                row |= _validate(run, loss, schedule, step + 1)
            run.log(step + 1, row)
            bar.update(progress, advance=1, description=f"Training, loss {value:.4f}")

            signal = max(processes.gather(signals[0] if signals else 0))
            if due or signal:
                run.save()
            if signal and not finished:
                log.info(
                    for_caller("Stopped and saved after step %d. Pass --resume to go on."), step + 1
                )
                stop_for(signal)


def _validate(run: Run, loss: Loss, schedule: TrainingSchedule, step: int) -> dict[str, float]:
    """Score the model after so many steps, and note whether it is the best so far."""
    scores, line = validate(run.learner.averaged(), loss, schedule)
    # A long rollout may run away early in a run that is sound.
    if step and schedule.plan.valid.steps == 1:
        _require_finite(run, scores.valid_loss, "validation loss")
    log.info("Step %d%s: %s", step, "" if step else ", the parent", line)
    record, value = run.record, criterion(scores, schedule.plan)
    if value < (math.inf if record.best_loss is None else record.best_loss):
        record.best_step, record.best_loss = step, value
    return scores._asdict()


def stop_for(signal: int) -> NoReturn:
    """Ctrl-C must leave a notebook's Python running."""
    raise KeyboardInterrupt if signal == SIGINT else SystemExit(128 + signal)


def _backward(objective: nn.Module, loader: Loader, step: int) -> list[torch.Tensor]:
    """Accumulate a step's gradients. Returns each pass's part of the batch's mean loss."""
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
    if not math.isfinite(value):
        raise WeatherZooError(
            f"The {what} is not finite at step {run.record.step + 1}. "
            "Try a lower optimizer.learning_rate, or set optimizer.clip."
        )
