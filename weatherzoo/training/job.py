"""`weatherzoo.train`: from a config and data to a trained model in a folder."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from weatherzoo.arguments import Source, as_list
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.keywords import checks_keywords
from weatherzoo.layers.tuning.pieces import keep_freed_memory
from weatherzoo.loading.opening import ModelLike
from weatherzoo.runtime.devices import check_device, check_precision, matrix_products
from weatherzoo.runtime.processes import Processes, join_processes, process_count
from weatherzoo.runtime.signals import deferred_signals
from weatherzoo.training.checks import advice_on_gaps, check_plan
from weatherzoo.training.config.reading import Settings, load_config
from weatherzoo.training.config.schema import Config
from weatherzoo.training.config.sources import ConfigLike
from weatherzoo.training.duration_estimate import estimate_duration
from weatherzoo.training.initial_model import preview_adapting
from weatherzoo.training.loop import take_steps
from weatherzoo.training.parent import open_trainable
from weatherzoo.training.plan import Plan, make_plan
from weatherzoo.training.run import Run
from weatherzoo.training.schedule import TrainingSchedule, private_random_state
from weatherzoo.training.size_estimate import Estimate
from weatherzoo.training.state.folder import RunFolder
from weatherzoo.training.state.logs import OnLog
from weatherzoo.training.state.resume import Record, continued_record, new_record
from weatherzoo.training.trainable import choose_trainable

log = logging.getLogger(__name__)

MOST_TIMED_FLOPS = 5e12  # in a pass that a dry run times on a CPU, where this takes about a minute


@checks_keywords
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
    device: str | torch.device = "auto",
    precision: str | None = None,
    on_log: OnLog | None = None,
) -> TorchForecaster:
    """Train a model into the folder `out`, and return it ready to forecast.

    Args:
        config: The name of a preset, the path of a YAML file, or a dict with the same sections.
        *data: Paths, URLs or xarray datasets of analyses, in place of the config's `data.paths`.
        out: The training folder, which receives the checkpoints, the config and the logs.
        settings: Changes to the config by dotted key, such as `{"training.steps": 200}`.
        start_from: A model to fine-tune, or its path or name. That model is not changed.
        adapt: Let the variables, levels, frames, step and grid differ from those of `start_from`.
        regrid: Bring the data to one grid: that of `start_from`, if there is one.
        resume: Continue the run in `out`, or start it if there is none.
        overwrite: Replace the run in `out`.
        dry_run: Check the config and the data, time a few steps, and print the run's size and
            duration. Nothing is written.
        device: `cpu`, `cuda`, `mps`, or `auto` for CUDA if it is present and otherwise the CPU.
        precision: The arithmetic inside the network: `float32`, `tf32` or `bfloat16`. By default
            it is the config's `training.precision`, which is `float32` unless it is set.
        on_log: Called as `on_log(step, values)` after each step, on the first process only.
            `values` is a flat dict of floats: the step's columns of `metrics.csv` and, after a
            validation, `rmse_z500`, `persistence_rmse_z500` and the like, in each channel's units.

    Returns:
        The model after the last step, on `device`. After a dry run it is on PyTorch's meta device,
        so it has names and shapes but no values.

    Raises:
        WeatherZooError: If the config, the data or the folder cannot be used.

    Ctrl-C finishes the step and saves before it raises `KeyboardInterrupt`, and SIGTERM does the
    same before `SystemExit`. The caller's random state is left as it was.
    """
    if precision is not None:
        check_precision(precision)
    folder = RunFolder(Path(out))
    sources = as_list(*data)
    parent = None
    if not (start_from is None or isinstance(start_from, str | os.PathLike)):
        # The folder keeps a copy of a model that has no file, so that the run can be repeated.
        parent, start_from = open_trainable(start_from), folder.start
    options = {
        "start_from": start_from,
        "adapt": adapt,
        "data.regrid": regrid,
        "training.precision": precision,
    }
    options = {key: value for key, value in options.items() if value}
    given = load_config(config, settings, sources, options)
    precision = given.training.precision
    check_folder = partial(
        folder.check, given, sources, resume, overwrite, copies_parent=bool(parent)
    )
    if dry_run:
        return _dry_run(given, sources, parent, check_folder(), check_device(device))

    with join_processes(device, precision) as processes, private_random_state(processes.device):
        saved = check_folder()
        plan, record, model = _check_run(given, sources, parent, saved, processes.count)
        choose_trainable(model.network, plan.config.training)
        Estimate(plan, model, processes.device, processes.count).require_room()
        with folder.locked(processes):
            if check_folder() != saved:
                raise WeatherZooError(f"Another run has just saved into {folder.path}. Try again.")
            _train(plan, record, folder, processes, on_log)
            return open_trainable(folder.model, processes.device, precision)


def _dry_run(
    config: Config,
    sources: Sequence[Source],
    parent: TorchForecaster | None,
    saved: Record | None,
    device: torch.device,
) -> TorchForecaster:
    """Check a run, and print its size and duration. Returns its model on the meta device."""
    processes = process_count()
    with private_random_state(device):
        plan, record, model = _check_run(config, sources, parent, saved, processes)
        training = plan.config.training
        with advice_on_gaps(plan.card.task):
            plan.cache.read(plan.period[:1], plan.cache.members[0])
            if not record.step:
                record.new_weights = preview_adapting(plan)
        plan.parent = None
        choose_trainable(model.network, training, record.new_weights)
        size = Estimate(plan, model, device, processes)
        print(size, flush=True)
        if record.step == training.steps:
            print("No step is left to take.")
        elif not size.fits:
            print("No step was timed, since the run needs more memory than there is.")
        elif device.type == "cpu" and size.pass_flops > MOST_TIMED_FLOPS:
            print("No step was timed, since one would take minutes here. Time it on a GPU.")
        else:
            with advice_on_gaps(plan.card.task), matrix_products(training.precision):
                print(estimate_duration(plan, record, device, processes))
    return model


def _check_run(
    config: Config,
    sources: Sequence[Source],
    parent: TorchForecaster | None,
    saved: Record | None,
    processes: int,
) -> tuple[Plan, Record, TorchForecaster]:
    """Plan a run, and make all the checks that take no long work.

    `parent` is the model `config.start_from`, if that is loaded already. Returns the plan, the
    run's record, and its model on the meta device.
    """
    if saved and saved.config.start_from:
        # The saved state has replaced that model, which need not exist any more.
        config, parent = config.model_copy(update={"start_from": saved.config.start_from}), None
    elif config.start_from and parent is None:
        parent = open_trainable(config.start_from)
    plan = make_plan(config, sources, parent, saved)
    with advice_on_gaps(plan.card.task):
        model = check_plan(plan, processes, is_new=saved is None)
    record = new_record(plan, processes)
    return plan, continued_record(saved, record) if saved else record, model


def _train(
    plan: Plan, record: Record, folder: RunFolder, processes: Processes, on_log: OnLog | None
) -> None:
    """Set the run up in its folder, take its steps, and log where the model is."""
    keep_freed_memory()
    with advice_on_gaps(plan.card.task):
        run = Run(plan, record, folder, processes)
    with run.writing(), deferred_signals() as signals, torch.enable_grad():
        take_steps(run, TrainingSchedule(plan, processes), signals, on_log)
    best = f" Validation was best at step {record.best_step}." if record.best_step else ""
    log.info("The model is %s.%s", folder.model, best)
    if record.best_step == 0:
        log.warning("No step validated better than the parent, so %s is step 0.", folder.best)
