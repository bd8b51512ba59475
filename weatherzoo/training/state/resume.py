"""What `--resume` needs: one safetensors file, with a JSON record of how far the run has come."""

import hashlib
import json
import logging
from pathlib import Path

from pydantic import BaseModel, ValidationError
from torch import Tensor

from weatherzoo.domain.times import epoch_seconds
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster.card import Card
from weatherzoo.training.config.schema import Config
from weatherzoo.training.plan import Plan
from weatherzoo.training.state.checked_file import DamagedError, read_text, write_checked

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
LOSSES_OF_VERSION_1 = ("l1", "mse", "nll")
RECORD_KEY = "weatherzoo_resume"
# These say where files are and how the work is done, not what is learnt.
MAY_CHANGE = (
    "data.paths",
    "data.statistics",
    "data.cache_gb",
    "data.workers",
    "training.micro_batch",
    "training.checkpoint_every",
    "training.recompute_activations",
    "training.compile",
    "training.tensorboard",
    "replay.disk_gb",
)


class Record(BaseModel):
    format_version: int = 1
    config: Config
    card: Card
    parent: Card | None = None  # of an adapted run, whose config means nothing without it
    samples: str  # a digest of their times
    precision: str
    replay_counts: list[int]  # by process
    new_weights: list[str] = []  # the parameters to which adapting has added
    step: int = 0  # steps taken
    best_step: int | None = None
    best_loss: float | None = None


def new_record(plan: Plan, precision: str, processes: int) -> Record:
    times = epoch_seconds(plan.times).astype("<i8").tobytes()
    is_new = (
        plan.config.uses_later_keys()
        or plan.config.loss.name not in LOSSES_OF_VERSION_1
        or plan.card.model_dump()["format_version"] > 1
    )
    return Record(
        format_version=2 if is_new else 1,
        config=plan.config,
        card=plan.card,
        parent=plan.parent.card if plan.parent and plan.config.adapt else None,
        samples=f"{len(plan.cache.members)}:{hashlib.sha256(times).hexdigest()}",
        precision=precision,
        replay_counts=[0] * processes,
    )


def continued_record(saved: Record, new: Record) -> Record:
    """Take over the progress of a saved run, or name all that makes `new` another run."""
    before, now = saved.config.flat(), new.config.flat()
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
    if saved.precision != new.precision:
        log.warning("The run was in %s, and goes on in %s.", saved.precision, new.precision)
    counts = saved.replay_counts if saved.config.replay.size else new.replay_counts
    changes = {"config": new.config, "precision": new.precision, "replay_counts": counts}
    changes["format_version"] = max(saved.format_version, new.format_version)
    return saved.model_copy(update=changes)


def save_state(path: Path, record: Record, tensors: dict[str, Tensor]) -> None:
    write_checked(path, RECORD_KEY, record.model_dump_json(), tensors)


def read_record(path: Path) -> Record:
    try:
        values = json.loads(read_text(path, RECORD_KEY))
        if values["format_version"] > FORMAT_VERSION:
            raise WeatherZooError(f"{path} was saved by a newer weatherzoo. Upgrade to resume it.")
        return Record.model_validate(values)
    except ValidationError as error:
        unknown = {one["msg"] for one in error.errors() if one["type"] == "union_tag_invalid"}
        refuse(f"The run in {path.parent} cannot resume", sorted(unknown))
        raise DamagedError(path) from None
    except (json.JSONDecodeError, KeyError, TypeError):
        raise DamagedError(path) from None
