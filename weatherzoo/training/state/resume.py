"""Write and read `resume.safetensors`: a run's tensors, with a JSON record of its progress."""

import hashlib
import json
import logging
from pathlib import Path

from pydantic import BaseModel, ValidationError
from torch import Tensor

from weatherzoo.domain.times import epoch_seconds
from weatherzoo.errors import refuse
from weatherzoo.forecaster.card import Card
from weatherzoo.forecaster.tensor_file import TensorFile, write_tensors
from weatherzoo.migrations import VERSIONS, lift_run
from weatherzoo.training.config.schema import Config
from weatherzoo.training.config.tasks import describe_task
from weatherzoo.training.plan import Plan

log = logging.getLogger(__name__)

RECORD_KEY = "weatherzoo_resume"
# Keys that say where files are and how the work is done, not what is learnt.
MAY_CHANGE = (
    "data.paths",
    "data.statistics",
    "data.cache_gb",
    "data.workers",
    "training.micro_batch",
    "training.checkpoint_every",
    "training.keep",
    "training.recompute_activations",
    "training.precision",
    "training.compile",
    "training.tensorboard",
    "replay.disk_gb",
)


class Record(BaseModel):
    """A run's config, card and progress, as they are stored in `resume.safetensors`."""

    format_version: int = VERSIONS["run"]
    config: Config
    card: Card
    parent: Card | None = None  # kept for an adapted run, whose config is relative to it
    samples: str  # the number of members, and a digest of the samples' times
    replay_counts: list[int]  # for each process, the entries that it has added
    new_weights: list[str] = []  # the parameters to which adapting has added
    step: int = 0  # steps taken
    seconds: float = 0  # spent on those steps, with their validations and saves
    best_step: int | None = None
    best_loss: float | None = None


def new_record(plan: Plan, processes: int) -> Record:
    """Start the record of a planned run, at step 0."""
    times = epoch_seconds(plan.times).astype("<i8").tobytes()
    return Record(
        config=plan.config,
        card=plan.card,
        parent=plan.parent.card if plan.parent and plan.config.adapt else None,
        samples=f"{len(plan.cache.members)}:{hashlib.sha256(times).hexdigest()}",
        replay_counts=[0] * processes,
    )


def continued_record(saved: Record, new: Record) -> Record:
    """Return the `saved` record with the config of `new`, which resumes it.

    The run is refused if the two differ in anything that affects what is learnt.
    """
    before = saved.config.model_copy(update={"task": describe_task(saved.card.task)}).flat()
    now = new.config.flat()
    differences = [
        f"{key} was {before.get(key)}, and is now {now.get(key)}"
        for key in before | now
        if key not in MAY_CHANGE and before.get(key) != now.get(key)
    ]
    if not saved.card.grid.matches(new.card.grid):
        differences.append(f"the grid was {saved.card.grid}, and is now {new.card.grid}")
    if saved.samples != new.samples:
        differences.append("the samples are of other times or members than they were")
    if saved.config.replay.size and len(saved.replay_counts) != len(new.replay_counts):
        differences.append(f"the replay buffer is that of {len(saved.replay_counts)} processes")
    refuse("This is not the run that was saved. Undo these, or start a new one", differences)
    precisions = saved.config.training.precision, new.config.training.precision
    if precisions[0] != precisions[1]:
        log.warning("The run was in %s, and goes on in %s.", *precisions)
    counts = saved.replay_counts if saved.config.replay.size else new.replay_counts
    return saved.model_copy(update={"config": new.config, "replay_counts": counts})


def save_state(path: Path, record: Record, tensors: dict[str, Tensor]) -> None:
    """Write the record and the tensors to one file, atomically."""
    write_tensors(path, RECORD_KEY, record.model_dump_json(), tensors)


def open_state(path: Path) -> TensorFile:
    """Open a run's state file. If it is damaged, the error says how to go on."""
    remedy = (
        "The run cannot resume. Pass --overwrite to begin again or, to go on from its weights, "
        "train into a new folder with --from."
    )
    return TensorFile(path, RECORD_KEY, remedy)


def read_record(path: Path) -> Record:
    """Read the record in a run's state file, and lift it to the newest format."""
    file = open_state(path)
    try:
        return Record.model_validate(lift_run(json.loads(file.text), file.constant, path))
    except ValidationError as error:
        unknown = {
            problem["msg"] for problem in error.errors() if problem["type"] == "union_tag_invalid"
        }
        refuse(f"The run in {path.parent} cannot resume", sorted(unknown))
        raise file.damaged("its record is not valid") from None
    except (json.JSONDecodeError, KeyError, TypeError):
        raise file.damaged("its record is not valid") from None
