"""The catalogue of named models: each one's task, files, publishers and licence."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path

from weatherzoo import __version__
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task
from weatherzoo.domain.variables import STANDARD_LEVELS
from weatherzoo.forecaster.card import Training
from weatherzoo.runtime.files import cache_folder

# Small models that come with the package, trained on ERA5 at 2.5° with a step of 6 h.
_ASSETS = Path(__file__).parents[2] / "assets"
PACKAGED: dict[str, Path] = {
    path.stem: path for path in sorted(_ASSETS.glob("*.safetensors"), reverse=True)
}

GRID = Grid.globe(721, 1440)
LEVELS = tuple(map(float, STANDARD_LEVELS))
PANGU_TASK = Task.of(24, ("msl", "u10", "v10", "t2m"), "zqtuv", LEVELS)
FENGWU_TASK = Task.of(6, ("u10", "v10", "t2m", "msl"), "zquvt", LEVELS, frames=2)
HISTORY = (Training(train="1979/2017"),)

LICENCE = "CC BY-NC-SA 4.0"
TERMS = (
    "credit their authors, do not use them commercially, and share what you derive from them "
    "under the same terms"
)
PANGU_NOTICE = f"The published Pangu-Weather weights are licensed {LICENCE}: {TERMS}."
FENGWU_NOTICE = (
    f"The published FengWu weights are distributed under {LICENCE}: {TERMS}. fengwu_v1 is for "
    "ERA5. For operational analyses its authors give fengwu_v2.onnx, at "
    "https://github.com/OpenEarthLab/FengWu."
)

_ECMWF = (
    "https://get.ecmwf.int/repository/test-data/ai-models/pangu-weather",
    "https://sites.ecmwf.int/repository/ai-models/test-data/pangu-weather",
)
_HUGGING_FACE = "https://huggingface.co/NickGeneva/earth_ai/resolve/main"


@dataclass(frozen=True)
class RemoteFile:
    """A published file, with its size and checksum if those are known."""

    name: str
    size: int | None = None  # in bytes
    sha256: str | None = None


@dataclass(frozen=True)
class PublishedModel:
    """A model that is downloaded by its name, and the paths of its files in the cache."""

    name: str
    task: Task
    files: tuple[RemoteFile, ...]  # the network first
    publishers: tuple[str, ...]  # base URLs, each with all the files
    notice: str
    has_fallback: bool = False  # if the import fails, ONNX Runtime runs the file as it is
    grid: Grid = GRID

    @property
    def original(self) -> Path:
        """The path of the downloaded ONNX file."""
        return cache_folder() / self.files[0].name

    @property
    def checkpoint(self) -> Path:
        """The path of the checkpoint that the import writes."""
        return cache_folder() / f"{self.name}.safetensors"

    @property
    def failure_note(self) -> Path:
        """The path of the text that says why the import failed.

        Its name holds weatherzoo's version, so that a later version tries the import again.
        """
        return cache_folder() / f"{self.name}.not-imported-by-{__version__}.txt"

    @property
    def is_downloaded(self) -> bool:
        return all((cache_folder() / file.name).is_file() for file in self.files)

    @property
    def falls_back(self) -> bool:
        """Whether the import has failed, so that ONNX Runtime runs the downloaded file."""
        return self.failure_note.is_file() and self.is_downloaded and not self.checkpoint.is_file()

    @property
    def path(self) -> Path:
        """The file in the cache that `load` opens."""
        return self.original if self.falls_back else self.checkpoint

    @property
    def is_cached(self) -> bool:
        return self.path.is_file()


def _pangu(hours: int, sha256: str, others: tuple[str, ...] = ()) -> PublishedModel:
    """Describe one Pangu-Weather model. `others` are publishers to ask before Hugging Face."""
    return PublishedModel(
        f"pangu-weather-{hours}h",
        replace(PANGU_TASK, step_hours=hours),
        (RemoteFile(f"pangu_weather_{hours}.onnx", 1_181_711_187, sha256),),
        (*others, f"{_HUGGING_FACE}/pangu"),
        PANGU_NOTICE,
    )


MODELS: dict[str, PublishedModel] = {
    model.name: model
    for model in (
        _pangu(24, "613a5c140a1399abcaffb4dbce32af373a1f5f56c515704f5be61925bb9fdcfd", _ECMWF),
        _pangu(6, "8a4c022a7dd65fdc235757ba907574bc9a1fc0223a2ea4a4800961a52f475e97", _ECMWF),
        _pangu(3, "57533942f1c8b3f02b8d9ac26e89852ebdf9682cdc66edd7402f536c0778699a"),
        PublishedModel(
            "fengwu-v1",
            FENGWU_TASK,
            tuple(map(RemoteFile, ("fengwu_v1.onnx", "global_means.npy", "global_stds.npy"))),
            (f"{_HUGGING_FACE}/fengwu",),
            FENGWU_NOTICE,
            has_fallback=True,
        ),
    )
}


# The 1 h model has no name here, since only its authors' drives offer it.
_PANGU_1H_SHA256 = "179e5029c453ae459dfd52f14610a6c5f5ad39f1371985744ea0ce6c546fda2a"


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def is_published_file(path: Path) -> bool:
    """Tell by its checksum whether a file is exactly one of the published networks."""
    known = {model.files[0].sha256 for model in MODELS.values()} | {_PANGU_1H_SHA256}
    return sha256_of(path) in known


def published_model(name: str | os.PathLike[str]) -> PublishedModel | None:
    """Look a published model up by name. Returns None for another name, or an existing path."""
    return None if Path(name).exists() else MODELS.get(str(name))
