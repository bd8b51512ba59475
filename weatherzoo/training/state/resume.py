"""What `--resume` needs: one safetensors file, with a JSON record of how far the run has come."""

import hashlib
import json
import logging
from pathlib import Path

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from weatherzoo.domain.times import epoch_seconds
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster.card import Card
from weatherzoo.runtime.files import atomic_output
from weatherzoo.training.config.schema import Config
from weatherzoo.training.plan import Plan

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
# These say where files are and how the work is done, not what is learnt.
MAY_CHANGE = (
    "data.paths",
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
    format_version: int = FORMAT_VERSION
    config: Config
    card: Card
    samples: str  # a digest of their times
    precision: str
    replay_counts: list[int]  # by process
    step: int = 0  # steps taken
    best_step: int | None = None
    best_loss: float | None = None


def new_record(plan: Plan, precision: str, processes: int) -> Record:
    times = epoch_seconds(plan.times).astype("<i8").tobytes()
    return Record(
        config=plan.config,
        card=plan.card,
        samples=f"{len(plan.cache.members)}:{hashlib.sha256(times).hexdigest()}",
        precision=precision,
        replay_counts=[0] * processes,
    )


def continued_record(saved: Record, new: Record) -> Record:
    """Take over the progress of a saved run, or name all that makes `new` another run."""
    before, now = saved.config.flat(), new.config.flat()
    differences = [
        f"{key} was {before[key]}, and is now {now[key]}"
        for key in now
        if key not in MAY_CHANGE and before[key] != now[key]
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
    return saved.model_copy(update=changes)


def save_state(path: Path, record: Record, tensors: dict[str, Tensor]) -> None:
    with atomic_output(path) as draft:
        save_file(tensors, draft, {"weatherzoo_resume": record.model_dump_json()})


def read_record(path: Path) -> Record:
    try:
        with safe_open(path, "pt") as file:
            values = json.loads(file.metadata()["weatherzoo_resume"])
        if values["format_version"] > FORMAT_VERSION:
            raise WeatherZooError(f"{path} was saved by a newer weatherzoo. Upgrade to resume it.")
        return Record.model_validate(values)
    except (SafetensorError, ValidationError, json.JSONDecodeError, KeyError, TypeError):
        raise WeatherZooError(
            f"{path} is damaged, so the run cannot resume. "
            "To go on from its weights, train into a new folder with --from."
        ) from None
