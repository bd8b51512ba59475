"""The training folder: which files belong to a run, and the order in which they are written."""

import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from weatherzoo.arguments import Source, local_path
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.checkpoint import save_checkpoint
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.loading.opening import model_file
from weatherzoo.runtime.files import atomic_output, check_output
from weatherzoo.runtime.output import exclusive
from weatherzoo.runtime.processes import Processes
from weatherzoo.training.config.reading import dump_config, is_dumped
from weatherzoo.training.config.schema import Config
from weatherzoo.training.state.logs import METRICS_COLUMNS, VALIDATION_COLUMNS, check_log
from weatherzoo.training.state.resume import Record, read_record

KEPT = f"step-{'[0-9]' * 9}.safetensors"


class RunFolder:
    """The paths of a run's files, and the operations that check, clear and fill its folder."""

    def __init__(self, path: Path) -> None:
        self.path = local_path(path)
        self.start = self.path / "start.safetensors"
        self.state = self.path / "resume.safetensors"
        self.model = self.path / "model.safetensors"
        self.best = self.path / "best.safetensors"
        self.config = self.path / "config.yaml"
        if self.config.is_file() and not is_dumped(self.config.read_text("utf-8", "replace")):
            self.config = self.path / "resolved.yaml"  # the other was written by the user
        self.metrics = self.path / "metrics.csv"
        self.validation = self.path / "validation.csv"
        self.tensorboard = self.path / "tensorboard"

    @property
    def files(self) -> list[Path]:
        """The files that a run writes at the top of its folder, and that `--overwrite` replaces."""
        logs = [self.metrics, self.validation]
        return [self.state, self.model, self.best, self.config, *logs, *self.kept]

    @property
    def kept(self) -> list[Path]:
        """The checkpoints that `training.keep` has kept, oldest first."""
        return sorted(self.path.glob(KEPT))

    def replay(self, rank: int) -> Path:
        """Return the folder of one process's replay buffer."""
        return self.path / "replay" / str(rank)

    def locked(self, processes: Processes) -> AbstractContextManager[None]:
        """Create the folder, and lock it against other runs for the block."""
        self.path.mkdir(parents=True, exist_ok=True)
        refusal = (
            f"Another run is training into {self.path}. "
            "Choose another folder, or wait until that run has ended."
        )
        return exclusive(self.path / ".lock", processes, refusal)

    def check(
        self,
        config: Config,
        sources: Sequence[Source],
        resume: bool,
        overwrite: bool,
        copies_parent: bool = False,
    ) -> Record | None:
        """Refuse a run that would replace files which the user has not asked to replace.

        `copies_parent` says that the run will store its parent as `start.safetensors`. Returns the
        record to resume from, if `resume` is set and there is one.
        """
        if resume and overwrite:
            raise WeatherZooError("Pass either --resume or --overwrite, not both.")
        files = [*self.files, self.start] if copies_parent else self.files
        check_output(self.state, overwrite=True, inputs=sources or config.data.paths)
        check_log(self.validation, VALIDATION_COLUMNS)
        # A run of no steps has nothing to resume from.
        if resume and self.state.exists() and (record := read_record(self.state)).step:
            check_log(self.metrics, METRICS_COLUMNS)
            return record
        weights = [file for file in (self.model, self.best, *self.kept) if file.exists()]
        if resume and weights and not self.state.exists():
            raise WeatherZooError(
                f"{self.path} holds weights but no {self.state.name}, so it cannot resume. "
                "To go on from those weights, train into a new folder with --from."
            )
        found = [file.name for file in files if file.exists()]
        if found and not (resume or overwrite):
            raise WeatherZooError(
                f"{self.path} already holds {', '.join(found)}. Choose another folder, "
                "or pass --resume to continue that run or --overwrite to replace it."
            )
        own = [file.resolve() for file in self.files]
        if (
            config.start_from
            and not copies_parent
            and model_file(config.start_from).resolve() in own
        ):
            raise WeatherZooError(
                f"This run would replace {config.start_from}, which it starts from. "
                "Choose another folder."
            )
        return None

    def prepare(self, config: Config, afresh: bool, parent: TorchForecaster | None) -> None:
        """Write the config, and first remove any earlier run's files if the run starts `afresh`.

        A `parent` that has no file of its own is saved into the folder.
        """
        if afresh:
            # The state is removed last, since --resume refuses weights that have none.
            old = [*self.path.glob("replay/*/entry-*.safetensors"), *reversed(self.files)]
            for file in [*self.tensorboard.glob("events.out.tfevents.*.weatherzoo"), *old]:
                file.unlink(missing_ok=True)
            for folder in [*self.path.glob("replay/*"), self.path / "replay", self.tensorboard]:
                with suppress(OSError):
                    folder.rmdir()
            if parent and config.start_from == str(self.start.absolute()):
                save_checkpoint(parent, self.start)
        self._remove_drafts()
        with atomic_output(self.config) as draft:
            draft.write_text(dump_config(config), encoding="utf-8")

    def publish(self, forecaster: TorchForecaster, record: Record) -> None:
        """Write the checkpoints of a saved state: the latest, and any best or kept one.

        A resumed run calls this again, in case it was killed before it had written them.
        """
        steps = f"{record.step} of {record.config.training.steps}"
        origin = record.card.origin | {"steps": steps}
        forecaster.card = record.card.model_copy(update={"origin": origin})
        save_checkpoint(forecaster, self.model)
        if record.best_step == record.step:
            save_checkpoint(forecaster, self.best)
        training = record.config.training
        if training.keep and record.step and training.is_checkpoint(record.step):
            save_checkpoint(forecaster, self.path / f"step-{record.step:09d}.safetensors")
            for file in self.kept[: -training.keep]:
                file.unlink()

    def _remove_drafts(self) -> None:
        """Remove the unfinished files that a killed save left, but not another command's."""
        own = [*(file.name for file in self.files), KEPT, ".tmp*"]
        drafts = [*self.path.glob("replay/*/.unfinished-*")]
        for draft in self.path.glob(".unfinished-*"):
            if all(any(map(file.match, own)) for file in draft.iterdir()):
                drafts.append(draft)
        for draft in drafts:
            shutil.rmtree(draft)
