"""Unfinished work on disk: tensors and a JSON text, each with a checksum."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.tensor_file import CHECKSUM_KEY, checksum
from weatherzoo.runtime.files import atomic_output

# The text has a checksum of its own, since it is needed long before the tensors are read.
TEXT_CHECKSUM_KEY = f"text_{CHECKSUM_KEY}"


class DamagedError(WeatherZooError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} is damaged, so the work cannot resume. Pass --overwrite to begin again. "
            "To go on from a run's weights, train into a new folder with --from."
        )


def write_checked(path: Path, key: str, text: str, tensors: Mapping[str, Tensor]) -> None:
    about = {key: text, TEXT_CHECKSUM_KEY: checksum({}, text), CHECKSUM_KEY: checksum(tensors)}
    with atomic_output(path) as draft:
        try:
            save_file(dict(tensors), draft, about)
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from error


def read_text(path: Path, key: str) -> str:
    about = _header(path)
    # Files of the first release have no checksums.
    if key not in about or about.get(TEXT_CHECKSUM_KEY) not in (None, checksum({}, about[key])):
        raise DamagedError(path)
    return about[key]


def read_tensors(path: Path) -> dict[str, Tensor]:
    expected, tensors = _header(path).get(CHECKSUM_KEY), load_file(path)
    if expected not in (None, checksum(tensors)):
        raise DamagedError(path)
    return tensors


def _header(path: Path) -> dict[str, str]:
    try:
        with safe_open(path, "pt") as file:
            return file.metadata() or {}
    except SafetensorError:
        raise DamagedError(path) from None
