"""Output that appears under its final name only when it is whole."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from weatherzoo.errors import WeatherZooError


def nearest_existing(path: Path) -> Path:
    """The innermost of an output's folders that is there already."""
    return next(parent for parent in path.absolute().parents if parent.exists())


def check_output(path: Path, overwrite: bool, inputs: Iterable[str | Path] = ()) -> None:
    """Refuse, before any long work, a destination that would fail or lose something."""
    if not path.exists():
        folder = nearest_existing(path)
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise WeatherZooError(f"Cannot write {path}: {folder} is not a writable folder.")
    elif any(Path(source).expanduser().resolve() == path.resolve() for source in inputs):
        raise WeatherZooError(f"{path} is also an input. Choose another name for the output.")
    elif path.is_dir() and not any((path / name).exists() for name in ("zarr.json", ".zgroup")):
        raise WeatherZooError(f"{path} is a folder. Give the name of a file to write.")
    elif not overwrite:
        raise WeatherZooError(f"{path} exists. Choose another name, or pass --overwrite.")


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """Yield a draft path for a file or a Zarr store; on success it takes the place of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".unfinished-") as folder:
        draft = Path(folder, path.name)
        # safetensors writes private files, so note the permissions that any new file gets.
        draft.touch()
        ordinary = draft.stat().st_mode
        draft.unlink()
        yield draft
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.chmod(ordinary)
        if path.is_dir() or (draft.is_dir() and path.exists()):
            # Only a file can replace another in one rename.
            path.rename(draft.with_name(f"old-{path.name}"))
        draft.replace(path)
