"""Read PhysicsNeMo's `.mdlus` checkpoints safely.

No code from the file is run, and the sizes that it claims are checked before memory is taken.
"""

import io
import json
import pickle
import tarfile
import zipfile
from collections.abc import Callable, Mapping
from math import prod
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from rich.filesize import decimal
from torch import Tensor, nn

from weatherzoo.arguments import local_path
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster.checkpoint import field_problems, tensor_problems

CLASSES = ("Pangu", "Fengwu")
MEMBERS = ("args.json", "model.pt")

# A file is refused if it unpacks to over this many bytes, and to over this many times its size.
# PhysicsNeMo does not compress its files, and trained weights hardly compress.
UNPACKED_BYTES = 100_000_000
UNPACKED_RATIO = 100
MAX_PATCHES = 2**21  # in one map; 0.1° in patches of 2 × 2 has 1.6 million
MAX_WINDOW = 2048  # tokens; the papers' windows hold 144

Extent = Annotated[int, Field(ge=1, le=64)]


class Arguments(BaseModel):
    """The arguments of PhysicsNeMo's `Pangu` and `Fengwu`, with their defaults."""

    model_config = ConfigDict(extra="allow")

    img_size: tuple[Annotated[int, Field(ge=1, le=8192)], Annotated[int, Field(ge=1, le=16384)]] = (
        721,
        1440,
    )
    pressure_level: int = Field(default=37, ge=1, le=256)
    embed_dim: int = Field(default=192, ge=1, le=16384)
    patch_size: tuple[Extent, ...] | None = Field(default=None, min_length=2, max_length=3)
    num_heads: tuple[Annotated[int, Field(ge=1)], ...] = (6, 12, 12, 6)
    window_size: tuple[Extent, Extent, Extent] = (2, 6, 12)

    @model_validator(mode="after")
    def _limit_grid_and_window(self) -> Self:
        """Limit the grid and the window, whose index arrays can be huge beside small weights."""
        if prod(self.img_size) > MAX_PATCHES * prod((self.patch_size or (4, 4))[-2:]):
            raise ValueError(f"img_size and patch_size give over {MAX_PATCHES:,} patches in a map")
        if prod(self.window_size) > MAX_WINDOW:
            raise ValueError(f"window_size gives over {MAX_WINDOW:,} tokens in a window")
        return self


class Mdlus(NamedTuple):
    """The contents of a `.mdlus` file: the class's name, its arguments and its state dict."""

    name: str  # one of CLASSES
    arguments: dict[str, Any]  # as stored, and within the limits of `Arguments`
    state: dict[str, Tensor]


def read_mdlus(path: str | Path) -> Mdlus:
    """Read a `.mdlus` file of a Pangu or a Fengwu. Its tensors keep PhysicsNeMo's names."""
    path = local_path(path)
    if not path.is_file():
        raise WeatherZooError(f"There is no file at {path}.")
    try:
        members = _read_members(path)
        description = json.loads(members["args.json"])
        name, arguments = description["__name__"], dict(description["__args__"])
        if name not in CLASSES:
            raise WeatherZooError(f"{path} holds a {name}. Only Pangu and Fengwu can be read.")
        Arguments.model_validate(arguments)
        if zipfile.is_zipfile(io.BytesIO(members["model.pt"])):  # as `torch.save` writes it
            with zipfile.ZipFile(io.BytesIO(members["model.pt"])) as inner:
                _check_size(path, sum(member.file_size for member in inner.infolist()))
        state = torch.load(io.BytesIO(members["model.pt"]), map_location="cpu", weights_only=True)
    except WeatherZooError:
        raise
    except ValidationError as error:
        refuse(f"The arguments in {path} are not those of a usable model", field_problems(error))
    except pickle.UnpicklingError as error:
        raise WeatherZooError(f"{path} holds more than tensors, so it is not loaded.") from error
    except Exception as error:  # tar, zip, zlib, JSON and torch each have their own errors
        raise WeatherZooError(
            f"{path} is cut short, or is not a PhysicsNeMo checkpoint (a zip or tar of model.pt "
            "and args.json)."
        ) from error
    if not isinstance(state, dict) or not all(isinstance(t, Tensor) for t in state.values()):
        raise WeatherZooError(f"The model.pt in {path} is not a state dict.")
    # A huge tensor can be stored as one value with strides of 0, so check the logical size too.
    _check_size(path, sum(tensor.nbytes for tensor in state.values()))
    return Mdlus(name, arguments, state)


def check_fit(
    path: str | Path, build: Callable[[], nn.Module], tensors: Mapping[str, Tensor]
) -> None:
    """Raise an error unless `tensors` have the names and shapes of the network that `build` makes.

    The network is built on the meta device, so it takes no memory. `path` is for the message.
    """
    with torch.device("meta"):
        expected = build().state_dict()
    refuse(f"The tensors in {path} do not fit its arguments", tensor_problems(expected, tensors))


def _read_members(path: Path) -> dict[str, bytes]:
    """Read `args.json` and `model.pt` from the archive, which is a zip or a tar."""
    # Test for a tar first, since `zipfile` would find the model.pt inside it, which is a zip.
    if not tarfile.is_tarfile(path):
        with zipfile.ZipFile(path) as archive:
            sizes = {name: archive.getinfo(name).file_size for name in MEMBERS}
            _check_size(path, sum(sizes.values()))
            return {name: archive.open(name).read(size) for name, size in sizes.items()}
    members, total = {}, 0
    with tarfile.open(path) as tar:
        for member in tar:  # every member counts, since even skipping one unpacks it
            total += tarfile.BLOCKSIZE + member.size
            _check_size(path, total)
            if member.isfile() and Path(member.name).name in MEMBERS:
                members[Path(member.name).name] = (tar.extractfile(member) or io.BytesIO()).read()
    return members


def _check_size(path: Path, unpacked: int) -> None:
    """Refuse a file whose `unpacked` bytes are far more than real weights of its size could be."""
    size = path.stat().st_size
    if unpacked > max(UNPACKED_BYTES, UNPACKED_RATIO * size):
        raise WeatherZooError(
            f"{path} is {decimal(size)}, but would unpack to {decimal(unpacked)} or more, which "
            "no trained weights do. If you trust it, save it again without compression."
        )
