"""Checkpoints: safetensors files with a model's tensors, and its card as JSON in the header."""

import hashlib
import json
import logging
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import torch
from pydantic import ValidationError
from torch import Tensor

from weatherzoo.arguments import local_path
from weatherzoo.errors import WeatherZooError, abridged, refuse
from weatherzoo.forecaster.card import Card, TaskOnGrid
from weatherzoo.forecaster.sizing import parameter_limit
from weatherzoo.forecaster.tensor_file import (
    CARD_KEY,
    TensorFile,
    write_tensors,
)
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.migrations import Constants, lift_card

log = logging.getLogger(__name__)


_REMEDY = (
    "Copy it again. Weights from elsewhere go through `weatherzoo import`. To change a model on "
    "purpose, load it, change it and call model.save."
)
SomeCard = TypeVar("SomeCard", bound=TaskOnGrid)


def save_checkpoint(forecaster: TorchForecaster, path: Path) -> None:
    """Write a checkpoint, replacing any file at `path`. The caller has checked the destination."""
    write_tensors(Path(path), CARD_KEY, forecaster.card.model_dump_json(), forecaster.state_dict())


def load_checkpoint(path: str | Path) -> TorchForecaster:
    """Load a checkpoint, or the final weights in a training folder, ready to forecast."""
    file = locate(path)
    stored = TensorFile(file, CARD_KEY, _REMEDY)
    card, tensors = parse_card(stored.text, stored.constant, file, Card), stored.tensors()
    taken, _, planned = card.origin.get("steps", "").partition(" of ")
    if planned and taken != planned and file != local_path(path):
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
    maps = len(task.static) + len(task.masked)
    if card.model.mean_state:
        maps += len(task.channels)
    if maps * math.prod(card.grid.shape) > limit:
        raise WeatherZooError(refusal)
    # Building draws initial weights, which must not disturb the caller's random numbers.
    with torch.random.fork_rng(devices=[]), parameter_limit(limit, refusal):
        return TorchForecaster(card)


def read_card(path: str | Path) -> Card:
    """Read a checkpoint's card without loading its weights."""
    stored = TensorFile(locate(path), CARD_KEY, _REMEDY)
    return parse_card(stored.text, stored.constant, stored.path, Card)


def parse_card(text: str, constants: Constants, path: Path, schema: type[SomeCard]) -> SomeCard:
    """Parse the JSON card of a checkpoint or an export, migrating an older format to today's."""
    try:
        fields = lift_card(json.loads(text), constants, path)
    except WeatherZooError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise WeatherZooError(f"The card in {path} is damaged ({error!r:.60}).") from error
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        for problem in error.errors():
            if problem["type"] == "union_tag_invalid":  # the file is sound; its model is not here
                raise WeatherZooError(f"Cannot load {path}. {problem['msg']}") from error
        refuse(f"The card in {path} is damaged", field_problems(error))
        raise


def field_problems(error: ValidationError) -> list[str]:
    """Turn pydantic's error into one line for each invalid key."""
    return [f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()]


def tensor_problems(expected: Mapping[str, Tensor], found: Mapping[str, Tensor]) -> list[str]:
    """List the missing, unexpected, misshapen and non-finite tensors, a line for each kind."""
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
    """Write a line for each kind that has names, with their number and the first eight."""
    return [
        f"{kind} ({len(names)}): {abridged(names, 8, '; ')}"
        for kind, names in kinds.items()
        if names
    ]


def locate(path: str | Path) -> Path:
    """Return the model file at a path. For a training folder, that is its final weights."""
    path = local_path(path)
    if not path.exists():
        raise WeatherZooError(f"There is no model at {path}.")
    if not path.is_dir():
        return path
    if not (path / "model.safetensors").is_file():
        raise WeatherZooError(f"The folder {path} has no model.safetensors. Train into it first.")
    return path / "model.safetensors"


def fingerprint(path: str | Path) -> str:
    """Return a model file's name and SHA-256 digest, by which a forecast identifies its model.

    All training folders use the same file names, so the name of such a file includes its folder.
    """
    file = locate(path).absolute()
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    folder = f"{file.parent.name}/" if re.fullmatch(r"model|best|step-\d+", file.stem) else ""
    return f"{folder}{file.name} sha256:{digest}"
