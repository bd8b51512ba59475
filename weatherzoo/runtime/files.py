"""Output that harms no input, and appears under its final name only when it is whole."""

import errno
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import platformdirs

from weatherzoo.arguments import local_path
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.inputs import DATA_SUFFIXES, files_read, is_own_product, is_store, names_of
from weatherzoo.runtime.signals import UNINTERRUPTED

# The suffixes of the files that we write, and that hold no maps.
_NEVER_DATA = {".png", ".pdf", ".svg", ".gif", ".csv", ".yaml", ".safetensors", ".onnx", ".data"}
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def nearest_existing(path: Path) -> Path:
    """Return the innermost folder above a path that exists already."""
    return next(parent for parent in path.absolute().parents if parent.exists())


def check_output(path: Path, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any long work, a destination that would fail or lose something.

    `inputs` is all that the job reads, as it was given: paths, folders, patterns and open
    Datasets. Anything else in it, such as None, is passed over.
    """
    check_name(path)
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


def check_name(path: Path, placeholders: Collection[str] = ()) -> None:
    """Refuse an output named by a URL, an unknown user's home, or an unknown `{placeholder}`."""
    if re.match(r"\w\w+:/", path.as_posix()):  # it would become folders, named with its password
        raise WeatherZooError(f"Cannot write to the URL {path}. Give a local path.")
    new = path.absolute().relative_to(nearest_existing(path))
    if len(path.parts) > 1 and path.parts[0].startswith("~") and not Path(path.parts[0]).exists():
        raise WeatherZooError(f"Cannot write {path}: there is no user {path.parts[0][1:]}.")
    found = re.finditer(r"\{([^{}:]*)[^{}]*\}", str(new))
    if unknown := [match[0] for match in found if match[1] not in placeholders]:
        known = " and ".join(f"{{{name}}}" for name in placeholders)
        raise WeatherZooError(
            f"{path} has the unknown placeholder {', '.join(unknown)}. "
            + (f"There are only {known}." if known else "Here the name is that of one file.")
        )


def check_outputs(paths: Sequence[Path], overwrite: bool, inputs: Iterable[object]) -> None:
    """Check several outputs as `check_output` does, with a single pass over the inputs."""
    _protect_inputs(paths, inputs)
    for path in paths:
        check_output(path, overwrite)


def _protect_inputs(paths: Sequence[Path], inputs: Iterable[object]) -> None:
    """Refuse outputs that would replace an input, hold one, or lie inside an input store."""
    replaced: dict[tuple[int, int], Path] = {}
    entered: dict[tuple[int, int], Path] = {}
    if not inputs:
        return
    for path in paths:
        output = Path(os.path.realpath(path))
        existing = [output] if is_store(output) or output.is_file() else []
        replaced |= dict.fromkeys(_identities(existing), path)
        entered |= dict.fromkeys(_identities(filter(is_store, _folders_above(path))), path)
    if not (replaced or entered):
        return
    for name in names_of(inputs):
        found = dict(files_read([name]))
        for source, named in found.items():
            if same := replaced.keys() & _identities([source]):
                if named or _is_read_among(source, found):
                    _refuse(replaced[same.pop()], "is also an input")
            elif above := replaced.keys() & _identities(_folders_above(source)):
                _refuse(replaced[above.pop()], f"holds the input {source}")
            elif around := entered.keys() & _identities([source]):
                _refuse(entered[around.pop()], f"lies inside the input {source}")


def _is_read_among(source: Path, found: Iterable[Path]) -> bool:
    """Tell whether one of the files in a folder or a pattern may be read as data.

    An earlier result of ours is passed over if it lies beside other data.
    """
    if source.suffix.lower() in _NEVER_DATA:
        return False
    data = (path for path in found if path.suffix.lower() in DATA_SUFFIXES or is_store(path))
    return not is_own_product(source) or all(map(is_own_product, data))


def _refuse(path: Path, reason: str) -> NoReturn:
    raise WeatherZooError(f"{path} {reason}. Choose another name for the output.")


def _folders_above(path: Path) -> set[Path]:
    """Return the folders above a path, both as it is written and with its links followed."""
    return {*Path(os.path.normpath(path.absolute())).parents, *Path(os.path.realpath(path)).parents}


def _identities(paths: Iterable[Path]) -> set[tuple[int, int]]:
    """Identify existing files by device and inode, which no link or spelling changes."""
    return {(status.st_dev, status.st_ino) for status in map(os.stat, filter(Path.exists, paths))}


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """Yield a draft path for a file or a Zarr store; on success it takes the place of `path`."""
    with naming_a_full_disk(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with (
        naming_a_full_disk(path),
        tempfile.TemporaryDirectory(dir=path.parent, prefix=".unfinished-") as folder,
    ):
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


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failed write into a message that names the file. netCDF says only "HDF error"."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise cannot_write(path, error) from error


@contextmanager
def naming_a_full_disk(path: Path) -> Iterator[None]:
    """Turn a full disk into a message that names the file, and let other errors pass."""
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise cannot_write(path, error) from error
        raise


def cannot_write(path: Path, error: Exception) -> WeatherZooError:
    """Make the user's error for a write that has failed."""
    return WeatherZooError(
        f"Cannot write {path.name} ({getattr(error, 'strerror', None) or error}). "
        "Check that the disk is not full, and that your quota is not used up."
    )


def move_into_place(draft: Path, path: Path) -> None:
    """Rename a draft to `path`. A store that was there moves into the draft's folder."""
    old = draft.with_name(f"old-{path.name}")
    with UNINTERRUPTED:
        try:
            if path.is_dir() or (draft.is_dir() and path.exists()):
                path.rename(old)  # only a file can replace another in one rename
            draft.replace(path)
        finally:
            if old.exists() and not path.exists():  # the second has failed
                old.rename(path)


def remove(path: Path) -> None:
    """Delete a file or a store, if there is one."""
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def cache_folder() -> Path:
    """Return the folder for downloads: `WEATHERZOO_CACHE`, or else the system's usual place."""
    folder = os.environ.get("WEATHERZOO_CACHE") or platformdirs.user_cache_dir("weatherzoo")
    return local_path(folder)
