"""Set up the state of a new or resumed run, and save it."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from safetensors import SafetensorError

from weatherzoo.errors import WeatherZooError, abridged
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.runtime.processes import Processes
from weatherzoo.training.config.schema import Config
from weatherzoo.training.dataset.cache import Fingerprints, FrameCache
from weatherzoo.training.initial_model import initial_model
from weatherzoo.training.learner import Learner
from weatherzoo.training.plan import Plan
from weatherzoo.training.schedule import seed_torch
from weatherzoo.training.state.folder import RunFolder
from weatherzoo.training.state.logs import Logs
from weatherzoo.training.state.replay import ReplayBuffer
from weatherzoo.training.state.resume import (
    Record,
    open_state,
    save_state,
)
from weatherzoo.training.trainable import choose_trainable, merged
from weatherzoo.training.validation import Validation, measure_inflation

log = logging.getLogger(__name__)

FINGERPRINTS = "data/fingerprints"
SPOT_CHECKS = 8  # frames that a resumed run compares at its start


class Run:
    """All that changes during training: the weights, the record, the logs and the replay buffer.

    Every process has one, and must make the same calls. Only the first process writes to the
    folder, except that each writes its own replay buffer.
    """

    def __init__(self, plan: Plan, record: Record, folder: RunFolder, processes: Processes) -> None:
        self.record, self.folder, self.processes = record, folder, processes
        self.saved_step = record.step
        config = plan.config

        cache, times = plan.cache, plan.times
        points = math.prod(plan.card.grid.shape)
        self.fingerprints = cache.fingerprints = Fingerprints(times, len(cache.members), points)

        seed_torch(config.training.seed, processes.device)
        if record.step:
            forecaster = TorchForecaster(record.card)
        else:
            forecaster, record.new_weights = initial_model(plan, processes)
        forecaster.precision = config.training.precision
        choose_trainable(forecaster.network, config.training, record.new_weights)
        self.learner = Learner(forecaster.to(processes.device), config, record.new_weights)
        if config.loss.options.get("inflation", 1) is None:
            config = self._fill_in_inflation(plan)
        if record.step:
            with processes.apart():
                self._restore(cache)
            log.info("Resuming after step %d.", record.step)
        if plan.checks_first:
            with processes.apart():
                cache.fill(times)

        self.logs = None
        processes.wait()  # until every process has checked the folder, which now changes
        if processes.first:
            folder.prepare(config, afresh=not record.step, parent=plan.parent)
            board = folder.tensorboard if config.training.tensorboard else None
            self.logs = Logs(folder.metrics, folder.validation, board, record.step)
            if record.step:
                folder.publish(merged(self.learner.result), record)
        processes.wait()
        plan.parent = None  # otherwise its weights would stay in memory beside the new ones
        rank, device = processes.rank, processes.device
        self.replay = ReplayBuffer(folder.replay(rank), plan, device, record.replay_counts[rank])

    def _fill_in_inflation(self, plan: Plan) -> Config:
        """Measure `loss.inflation` on the parent, and write it into the plan, record and card.

        It is the only value of a config that takes forecasts to find, so planning leaves it open.
        """
        inflation: float | dict[str, float] = 1.0
        if plan.parent is not None and plan.config.training.steps:
            factors = measure_inflation(self.learner.forecaster, plan, self.processes).tolist()
            by_name = dict(zip(plan.card.task.names, factors, strict=True))
            inflation = by_name if len(set(factors)) > 1 else factors[0]
            listed = abridged(f"{name} {factor:g}" for name, factor in by_name.items())
            log.info("loss.inflation is how much more the parent errs on new weather: %s.", listed)
        plan.config = self.record.config = plan.config.changed("loss", inflation=inflation)
        if plan.config.training.steps:
            *earlier, run = self.record.card.history
            run = run.model_copy(update={"loss": plan.config.loss.model_dump(mode="json")})
            self.record.card = self.record.card.model_copy(update={"history": (*earlier, run)})
        return plan.config

    def _restore(self, cache: FrameCache) -> None:
        """Load the saved weights and optimiser, and check that a few frames are unchanged."""
        file, fingerprints = open_state(self.folder.state), self.fingerprints
        tensors = file.tensors()
        saved = tensors.pop(FINGERPRINTS, None)
        if not self.learner.fits(tensors):
            raise file.damaged("its tensors do not fit its model")
        self.learner.restore(tensors)
        cache.fix_mask(self.learner.forecaster.mask)
        if saved is not None:
            fingerprints.values[:] = saved.numpy()
            # The frames that are not read at the start are compared when training reads them.
            known = fingerprints.times[fingerprints.values.any(1)]
            cache.scan(known[:: math.ceil(len(known) / SPOT_CHECKS)], show=False)

    def log(self, step: int, values: dict[str, float], scores: Validation | None) -> None:
        """Record that `step` steps have been taken, with the last one's values and validation."""
        self.record.step, self.record.seconds = step, values["seconds"]
        if self.logs:
            self.logs.add(step, values, scores)

    def save(self) -> None:
        """Save the state that `--resume` needs, and then the checkpoints.

        The save takes effect at the moment when the state file is replaced, so a kill at any other
        moment leaves a folder that can be resumed.
        """
        self.replay.flush()
        self.record.replay_counts = self.processes.gather(self.replay.count)
        fingerprints = torch.from_numpy(self.fingerprints.of_all(self.processes))
        if self.logs:
            self.logs.flush()
            tensors = self.learner.tensors() | {FINGERPRINTS: fingerprints}
            save_state(self.folder.state, self.record, tensors)
        self.saved_step = self.record.step
        if self.processes.first:
            self.folder.publish(merged(self.learner.result), self.record)
        self.processes.wait()
        self.replay.mark_saved()

    @property
    def last_good(self) -> str:
        """A sentence that tells the user which step was last saved."""
        if not self.saved_step:
            return "Nothing has been saved yet."
        return f"The last good checkpoint is of step {self.saved_step}, in {self.folder.path}."

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Close the logs and the replay buffer after the block, and add `last_good` to errors."""
        try:
            try:
                yield
            finally:
                self.replay.close()
                if self.logs:
                    self.logs.close()
        except WeatherZooError as error:
            raise WeatherZooError(f"{error}\n{self.last_good}") from None
        except (OSError, SafetensorError) as error:
            raise WeatherZooError(
                f"Training stopped: {error}. {self.last_good} Put that right, then pass --resume."
            ) from None
