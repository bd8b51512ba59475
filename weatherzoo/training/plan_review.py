"""What stops a planned run, and what its user should know before it starts."""

import logging

from weatherzoo.data.summary import describe_times
from weatherzoo.domain.task import Task
from weatherzoo.domain.times import HOUR
from weatherzoo.domain.variables import accumulation_hours, identify, short_name
from weatherzoo.errors import refuse
from weatherzoo.training.config.schema import GB
from weatherzoo.training.config.tasks import unmatched
from weatherzoo.training.dataset.symmetry import obstacle_to_mirroring, obstacle_to_turning
from weatherzoo.training.fine_tuning import (
    compare_losses,
)
from weatherzoo.training.plan import Plan

log = logging.getLogger(__name__)


def check_plan(plan: Plan, processes: int) -> None:
    refuse("This run cannot start", _sample_problems(plan) + _config_problems(plan, processes))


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


def report_plan(plan: Plan, offered: Task) -> None:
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
