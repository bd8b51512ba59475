"""Safetensors files with a JSON text in the header, and a checksum over both."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from weatherzoo.forecaster.card import Card
from weatherzoo.runtime.files import atomic_output

CARD_KEY, CHECKSUM_KEY = "weatherzoo", "crc32"


def checksum(tensors: Mapping[str, Tensor], text: str = "") -> str:
    """A CRC-32 of the text, and of the tensors' names, types, shapes and values."""
    total = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), total)
        if tensor.numel():
            values = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8)
            total = zlib.crc32(values.numpy().data, total)
    return f"{total:08x}"


def write_checkpoint(card: Card, state: Mapping[str, Tensor], path: Path) -> None:
    # Copies, since safetensors refuses tied weights.
    tensors = {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in state.items()
    }
    text = card.model_dump_json()
    with atomic_output(path) as draft:
        try:
            save_file(tensors, draft, {CARD_KEY: text, CHECKSUM_KEY: checksum(tensors, text)})
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from error
        _sort_header(draft)


def _sort_header(path: Path) -> None:
    """safetensors writes metadata in a random order, and equal models should be equal files."""
    with path.open("rb+") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(size))
        text = json.dumps(header, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        file.seek(8)
        file.write(text.encode().ljust(size))
