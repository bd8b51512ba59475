"""A forecaster in one safetensors file: its tensors, and its card as JSON in the header."""

import hashlib
import json
import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from torch import Tensor

from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster.card import FORMAT_VERSION, Card, TaskOnGrid
from weatherzoo.forecaster.sizing import parameter_limit
from weatherzoo.forecaster.tensor_file import CARD_KEY, CHECKSUM_KEY, checksum, write_checkpoint
from weatherzoo.forecaster.torch_forecaster import TorchForecaster

log = logging.getLogger(__name__)

NAMES_SHOWN = 8

SomeCard = TypeVar("SomeCard", bound=TaskOnGrid)


def save_checkpoint(forecaster: TorchForecaster, path: Path) -> None:
    """Like `forecaster.save`, for a destination that has been checked already."""
    write_checkpoint(forecaster.card, forecaster.state_dict(), Path(path))


def load_checkpoint(path: str | Path) -> TorchForecaster:
    """Load a checkpoint, or the final weights in a training folder, ready to forecast."""
    file = locate(path)
    with _opened(file) as stored:
        metadata = stored.metadata()
        tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
    card = parse_card(metadata[CARD_KEY], file, Card)
    # Files of the first release have no checksum.
    if CHECKSUM_KEY in metadata and metadata[CHECKSUM_KEY] != checksum(tensors, metadata[CARD_KEY]):
        raise WeatherZooError(
            f"{file} is damaged: its contents do not match its checksum. Copy it again. "
            "To change a model on purpose, load it, change it and call model.save."
        )
    taken, _, planned = card.origin.get("steps", "").partition(" of ")
    if planned and taken != planned and file != Path(path).expanduser():
        log.warning("The run in %s is unfinished: step %s of %s.", path, taken, planned)
    forecaster = _build_within(card, sum(tensor.numel() for tensor in tensors.values()), file)
    refuse(f"{file} does not fit its own card", tensor_problems(forecaster.state_dict(), tensors))
    forecaster.load_state_dict(tensors)
    return forecaster.eval()


def _build_within(card: Card, stored: int, file: Path) -> TorchForecaster:
    """Build the model, unless the card asks for far more values than the file has."""
    limit = 2 * stored + 2**20  # so that a few missing tensors are still named one by one
    refusal = f"{file} does not fit its own card, which describes a far larger model than it holds."
    task = card.task
    maps = len(task.static) + len(task.masked) + card.model.mean_state * len(task.channels)
    if maps * math.prod(card.grid.shape) > limit:
        raise WeatherZooError(refusal)
    # Building draws initial weights, which must not disturb the caller's random numbers.
    with torch.random.fork_rng(devices=[]), parameter_limit(limit, refusal):
        return TorchForecaster(card)


def read_card(path: str | Path) -> Card:
    file = locate(path)
    with _opened(file) as stored:
        return parse_card(stored.metadata()[CARD_KEY], file, Card)


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    try:
        with safe_open(file, "pt") as stored:
            if CARD_KEY not in (stored.metadata() or {}):
                raise WeatherZooError(f"{file} holds tensors, but is not a weatherzoo checkpoint.")
            yield stored
    except SafetensorError as error:
        raise WeatherZooError(
            f"{file} is cut short, or is not a safetensors file ({error}). "
            "Weights from elsewhere go through `weatherzoo import` first."
        ) from error


def parse_card(text: str, path: Path, schema: type[SomeCard]) -> SomeCard:
    try:
        fields = json.loads(text)
        is_newer = fields["format_version"] > FORMAT_VERSION
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise WeatherZooError(f"The card in {path} is damaged: it has no version.") from error
    if is_newer:
        raise WeatherZooError(
            f"{path} has format version {fields['format_version']}, and this weatherzoo reads up "
            f"to {FORMAT_VERSION}. Upgrade weatherzoo."
        )
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        for problem in error.errors():
            if problem["type"] == "union_tag_invalid":  # the file is sound; its model is not here
                raise WeatherZooError(f"Cannot load {path}. {problem['msg']}") from error
        refuse(f"The card in {path} is damaged", field_problems(error))
        raise


def field_problems(error: ValidationError) -> list[str]:
    return [f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors()]


def tensor_problems(expected: Mapping[str, Tensor], found: Mapping[str, Tensor]) -> list[str]:
    """Every way in which the tensors found fall short, one line for each kind."""
    shared = [name for name in expected if name in found]
    return list_names(
        {
            "missing": [name for name in expected if name not in found],
            "unexpected": [name for name in found if name not in expected],
            "misshapen": [
                f"{name} is {tuple(found[name].shape)}, not {tuple(expected[name].shape)}"
                for name in shared
                if found[name].shape != expected[name].shape
            ],
            "not finite": [name for name in shared if not found[name].isfinite().all()],
        }
    )


def list_names(kinds: Mapping[str, list[str]]) -> list[str]:
    return [
        f"{kind} ({len(names)}): {'; '.join(names[:NAMES_SHOWN])}"
        + ("; …" if len(names) > NAMES_SHOWN else "")
        for kind, names in kinds.items()
        if names
    ]


def locate(path: str | Path) -> Path:
    """The model file that a path means: itself, or the final weights in a training folder."""
    path = Path(path).expanduser()
    if not path.exists():
        raise WeatherZooError(f"There is no model at {path}.")
    if not path.is_dir():
        return path
    if not (path / "model.safetensors").is_file():
        raise WeatherZooError(f"The folder {path} has no model.safetensors. Train into it first.")
    return path / "model.safetensors"


def fingerprint(path: str | Path) -> str:
    """A model file's name and digest. Training folders all use the same names, so add theirs."""
    file = locate(path).absolute()
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    folder = f"{file.parent.name}/" if file.stem in ("model", "best") else ""
    return f"{folder}{file.name} sha256:{digest}"
