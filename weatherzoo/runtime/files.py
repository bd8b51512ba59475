"""Output that harms no input, and appears under its final name only when it is whole."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import platformdirs

from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.inputs import files_read, is_own_product, is_store

# The kinds of file that we write, and never pick up from a folder of data.
_NEVER_DATA = {".png", ".pdf", ".svg", ".gif", ".csv", ".yaml", ".safetensors", ".onnx", ".data"}


def nearest_existing(path: Path) -> Path:
    """The innermost of an output's folders that is there already."""
    return next(parent for parent in path.absolute().parents if parent.exists())


def check_output(path: Path, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any long work, a destination that would fail or lose something.

    `inputs` is all that the job reads, as it was given: paths, folders, patterns and open
    Datasets. Anything else in it, such as None, is passed over.
    """
    if re.match(r"\w\w+:/", path.as_posix()):  # it would become folders, named with its password
        raise WeatherZooError(f"Cannot write to the URL {path}. Give a local path.")
    _protect_inputs([path], inputs)
    target = Path(os.path.realpath(path))
    if not target.exists():
        folder = nearest_existing(path)
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise WeatherZooError(f"Cannot write {path}: {folder} is not a writable folder.")
    elif target.is_dir() and not is_store(target):
        raise WeatherZooError(f"{path} is a folder. Give the name of a file to write.")
    elif not overwrite:
        raise WeatherZooError(f"{path} exists. Choose another name, or pass --overwrite.")


def check_outputs(paths: Sequence[Path], overwrite: bool, inputs: Iterable[object]) -> None:
    """`check_output` for many paths, with one pass over the inputs."""
    _protect_inputs(paths, inputs)
    for path in paths:
        check_output(path, overwrite)


def _protect_inputs(paths: Sequence[Path], inputs: Iterable[object]) -> None:
    replaced: dict[tuple[int, int], Path] = {}
    entered: dict[tuple[int, int], Path] = {}
    for path in paths if inputs else ():
        output = Path(os.path.realpath(path))
        existing = [output] if is_store(output) or output.is_file() else []
        replaced |= dict.fromkeys(_identities(existing), path)
        entered |= dict.fromkeys(_identities(filter(is_store, _folders_above(path))), path)
    if not (replaced or entered):
        return
    for source, named in files_read(inputs):
        if same := replaced.keys() & _identities([source]):
            # An earlier result that lies among the data is not read with it.
            if named or not (source.suffix.lower() in _NEVER_DATA or is_own_product(source)):
                _refuse(replaced[same.pop()], "is also an input")
        elif above := replaced.keys() & _identities(_folders_above(source)):
            _refuse(replaced[above.pop()], f"holds the input {source}")
        elif around := entered.keys() & _identities([source]):
            _refuse(entered[around.pop()], f"lies inside the input {source}")


def _refuse(path: Path, reason: str) -> NoReturn:
    raise WeatherZooError(f"{path} {reason}. Choose another name for the output.")


def _folders_above(path: Path) -> set[Path]:
    """The folders that lead to a path, both as it is written and with its links followed."""
    return {*Path(os.path.normpath(path.absolute())).parents, *Path(os.path.realpath(path)).parents}


def _identities(paths: Iterable[Path]) -> set[tuple[int, int]]:
    """Device and inode, which stay the same whatever link or spelling leads to a file."""
    return {(status.st_dev, status.st_ino) for status in map(os.stat, filter(Path.exists, paths))}


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """Yield a draft path for a file or a Zarr store; on success it takes the place of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".unfinished-") as folder:
        draft = Path(folder, path.name)
        # safetensors makes files that only their owner can read. An empty file shows which
        # permissions the output should have instead.
        draft.touch()
        ordinary = draft.stat().st_mode
        draft.unlink()
        yield draft
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.chmod(ordinary)
        move_into_place(draft, path)


def move_into_place(draft: Path, path: Path) -> None:
    """Rename a draft. An old store goes into the draft's folder, to be deleted with that."""
    old = draft.with_name(f"old-{path.name}")
    try:
        if path.is_dir() or (draft.is_dir() and path.exists()):
            path.rename(old)  # only a file can replace another in one rename
        draft.replace(path)
    finally:
        if old.exists() and not path.exists():  # stopped between the two
            old.rename(path)


def remove(path: Path) -> None:
    """Delete a file or a store, if there is one."""
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def cache_folder() -> Path:
    """`WEATHERZOO_CACHE`, or else the system's usual place."""
    return Path(
        os.environ.get("WEATHERZOO_CACHE") or platformdirs.user_cache_dir("weatherzoo")
    ).expanduser()
