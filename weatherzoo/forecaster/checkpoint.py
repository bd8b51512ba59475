"""A forecaster in one safetensors file: its tensors, and its card as JSON in the header."""

import hashlib
import json
import logging
from collections.abc import Mapping
from pathlib import Path

import torch
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster.card import FORMAT_VERSION, Card
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.runtime.files import atomic_output

log = logging.getLogger(__name__)

CARD_KEY = "weatherzoo"
NAMES_SHOWN = 8


def save_checkpoint(forecaster: TorchForecaster, path: Path) -> None:
    tensors = {name: tensor.contiguous() for name, tensor in forecaster.state_dict().items()}
    with atomic_output(Path(path)) as draft:
        try:
            save_file(tensors, draft, {CARD_KEY: forecaster.card.model_dump_json()})
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from error


def load_checkpoint(path: str | Path) -> TorchForecaster:
    """Load a checkpoint, or the final weights in a training folder, ready to forecast."""
    file = locate(path)
    card = read_card(file)
    taken, _, planned = card.origin.get("steps", "").partition(" of ")
    if planned and taken != planned and file != Path(path).expanduser():
        log.warning("The run in %s is unfinished: step %s of %s.", path, taken, planned)
    # Building draws initial weights, which must not disturb the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        forecaster = TorchForecaster(card)
    tensors = load_file(file)
    refuse(f"{file} does not fit its own card", tensor_problems(forecaster.state_dict(), tensors))
    forecaster.load_state_dict(tensors)
    return forecaster.eval()


def read_card(path: str | Path) -> Card:
    path = locate(path)
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
    except SafetensorError as error:
        raise WeatherZooError(
            f"{path} is cut short, or is not a safetensors file ({error}). "
            "Weights from elsewhere go through `weatherzoo import` first."
        ) from error
    if CARD_KEY not in metadata:
        raise WeatherZooError(f"{path} holds tensors, but is not a weatherzoo checkpoint.")
    return parse_card(metadata[CARD_KEY], path)


def parse_card(text: str, path: Path) -> Card:
    try:
        fields = json.loads(text)
        is_newer = fields["format_version"] > FORMAT_VERSION
    except (ValueError, TypeError, KeyError) as error:
        raise WeatherZooError(f"The card in {path} is damaged: it has no version.") from error
    if is_newer:
        raise WeatherZooError(
            f"{path} has format version {fields['format_version']}, and this weatherzoo reads up "
            f"to {FORMAT_VERSION}. Upgrade weatherzoo."
        )
    try:
        return Card.model_validate(fields)
    except ValidationError as error:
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
