"""`weatherzoo.train`: from a config and data to a trained model in a folder."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.layers.tuning.pieces import keep_freed_memory
from weatherzoo.loading.opening import ModelLike
from weatherzoo.runtime.devices import check_device
from weatherzoo.runtime.launcher import process_count
from weatherzoo.runtime.precision import check_precision
from weatherzoo.runtime.processes import Processes, join_processes
from weatherzoo.runtime.signals import deferred_signals
from weatherzoo.training.config.reading import (
    ConfigLike,
    Settings,
    Source,
    list_sources,
    load_config,
)
from weatherzoo.training.estimate import Estimate
from weatherzoo.training.fine_tuning import open_trainable
from weatherzoo.training.loop import take_steps
from weatherzoo.training.plan import Plan
from weatherzoo.training.run import Run, check_run
from weatherzoo.training.schedule import TrainingSchedule, private_random_state
from weatherzoo.training.starting import outline_model, rehearse
from weatherzoo.training.state.folder import RunFolder
from weatherzoo.training.state.resume import Record
from weatherzoo.training.trainable import choose_trainable

log = logging.getLogger(__name__)


def train(
    config: ConfigLike,
    *data: Source | Sequence[Source],
    out: str | Path,
    settings: Settings = (),
    start_from: ModelLike | None = None,
    adapt: bool = False,
    regrid: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    device: str = "auto",
    precision: str = "float32",
) -> TorchForecaster:
    """Train a model into the folder `out`, and return it ready to forecast.

    Args:
        config: The name of a preset, the path of a YAML file, or a dict with the same sections.
        data: Paths or datasets, in place of the config's `data.paths`.
        settings: Changes to the config by dotted key, such as `{"training.steps": 200}`.
        start_from: A model to fine-tune, or its path or name. It is left as it is.
        adapt: Let the variables, levels, frames, step and grid differ from its own.
        regrid: Bring the data to the grid of `start_from`.
        resume: Continue the run in `out`, if there is one.
        overwrite: Replace the run in `out`.
        dry_run: Only check the config and the data, and print the run's size. The model that is
            returned is then on the meta device: it has names and shapes, but no values.

    Ctrl-C finishes the step and saves before it raises `KeyboardInterrupt`, and SIGTERM does the
    same before `SystemExit`. The caller's random state is left as it was.
    """
    check_precision(precision)
    folder = RunFolder(Path(out))
    sources = list_sources(data)
    given = load_config(config, settings, sources)
    if adapt:
        given = given.model_copy(update={"adapt": True})
    if regrid:
        given = given.changed("data", regrid=True)
    parent = None
    if isinstance(start_from, str | os.PathLike):
        given = given.starting_from(start_from)
    elif start_from is not None:
        # The folder keeps a copy of a model that has no file, so that the run can be repeated.
        parent, given = open_trainable(start_from), given.starting_from(folder.start)

    check_folder = partial(
        folder.check, given, sources, resume, overwrite, copies_parent=bool(parent)
    )
    if dry_run:
        count = process_count()
        with private_random_state(torch.device("cpu")):
            plan, record = check_run(given, sources, parent, check_folder(), precision, count)
            plan.cache.read(plan.period[:1], plan.cache.members[0])
            outline = _checked_outline(plan)
            new_weights = record.new_weights if record.step else rehearse(plan)
            choose_trainable(outline.network, plan.config.training, new_weights)
        print(Estimate(plan, outline, check_device(device), precision, count))
        return outline

    with join_processes(device, precision) as processes, private_random_state(processes.device):
        saved = check_folder()
        plan, record = check_run(given, sources, parent, saved, precision, processes.count)
        outline = _checked_outline(plan)
        choose_trainable(outline.network, plan.config.training)
        Estimate(plan, outline, processes.device, precision, processes.count).require_room()
        with folder.locked(processes):
            if check_folder() != saved:
                raise WeatherZooError(f"Another run has just saved into {folder.path}. Try again.")
            _train(plan, record, folder, processes)
            return open_trainable(folder.model, processes.device, precision)


def _checked_outline(plan: Plan) -> TorchForecaster:
    outline = outline_model(plan)
    if outline.network.never_shifts:
        log.warning(
            "No stage has a second block, so no window ever shifts, and no weather crosses a "
            "window's edge. Raise one of model.depths to 2 or more."
        )
    return outline


def _train(plan: Plan, record: Record, folder: RunFolder, processes: Processes) -> None:
    keep_freed_memory()
    run = Run(plan, record, folder, processes)
    with run.writing(), deferred_signals() as signals, torch.enable_grad():
        take_steps(run, TrainingSchedule(plan, processes), signals)
    best = f" Validation was best at step {record.best_step}." if record.best_step else ""
    log.info("The model is %s.%s", folder.model, best)
