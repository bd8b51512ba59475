"""Safetensors files with a JSON text in the header, and a checksum over each of the two."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from weatherzoo.errors import WeatherZooError
from weatherzoo.migrations import text_under_checksum
from weatherzoo.runtime.files import atomic_output, cannot_write

CARD_KEY = "weatherzoo"
# The text has a checksum of its own, since it is needed long before the tensors are read.
TEXT_CHECKSUM_KEY, CHECKSUM_KEY = "text_crc32", "crc32"


class DamagedError(WeatherZooError):
    """A file that is cut short, or that does not match its checksums."""


def checksum(tensors: Mapping[str, Tensor], text: str = "") -> str:
    """Compute one CRC-32 over the text and the tensors' names, types, shapes and values."""
    total = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), total)
        if tensor.numel():
            values = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8)
            total = zlib.crc32(values.numpy().data, total)
    return f"{total:08x}"


def write_tensors(path: Path, key: str, text: str, tensors: Mapping[str, Tensor]) -> None:
    """Write a safetensors file atomically, with `text` under `key` in its metadata."""
    # Copies, since safetensors refuses tied weights.
    copies = {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    about = {key: text, TEXT_CHECKSUM_KEY: checksum({}, text), CHECKSUM_KEY: checksum(copies)}
    with atomic_output(path) as draft:
        try:
            save_file(copies, draft, about)
        except SafetensorError as error:
            raise cannot_write(path, error) from error
        _sort_header(draft)


def _sort_header(path: Path) -> None:
    """Sort the header's keys, which safetensors shuffles, so equal models give equal files."""
    with path.open("rb+") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(size))
        text = json.dumps(header, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        file.seek(8)
        file.write(text.encode().ljust(size))


class TensorFile:
    """Reads a file of `write_tensors`, and verifies whichever checksums it has.

    Attributes:
        text: The text that was stored under `key`.
    """

    def __init__(self, path: Path, key: str, remedy: str) -> None:
        """Read the header. `remedy` is the advice that ends the message if the file is damaged."""
        self.path, self._key, self._remedy = path, key, remedy
        try:
            with safe_open(path, "pt") as file:
                self._about, self._names = file.metadata() or {}, set(file.keys())
        except SafetensorError as error:
            raise self.damaged(f"it is cut short, or is not a safetensors file ({error})") from None
        if key not in self._about:
            raise DamagedError(
                f"{path} holds tensors, but is not a weatherzoo checkpoint. {remedy}"
            )
        self.text = self._about[key]
        self._verify(TEXT_CHECKSUM_KEY, checksum({}, self.text))

    def tensors(self) -> dict[str, Tensor]:
        """Load all the tensors onto the CPU, and verify their checksum."""
        tensors = load_file(self.path)
        self._verify(CHECKSUM_KEY, checksum(tensors, text_under_checksum(self._about, self._key)))
        return tensors

    def constant(self, name: str) -> np.ndarray | None:
        """Read one small tensor as float64 without loading the others. None if it is absent."""
        with safe_open(self.path, "pt") as file:
            return file.get_tensor(name).double().numpy() if name in self._names else None

    def damaged(self, cause: str) -> DamagedError:
        return DamagedError(f"{self.path} is damaged: {cause}. {self._remedy}")

    def _verify(self, key: str, found: str) -> None:
        if self._about.get(key, found) != found:
            raise self.damaged("its contents do not match its checksum")
