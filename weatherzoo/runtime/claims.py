"""Keeps two jobs from writing one file, when a job has many files and locks only its first.

Such a job lists its files in a *claim*, in the folder that holds them all. Every job looks for
other claims after it has made its own, so of two that start together, at least one sees the other.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import Timeout

from weatherzoo.runtime.files import atomic_output
from weatherzoo.runtime.locks import holding


def lock_of(path: Path) -> Path:
    """Return the lock file of the job whose first output is `path`."""
    return path.with_name(f".{path.name}.lock")


@contextmanager
def claiming(paths: Sequence[Path]) -> Iterator[Path | None]:
    """Claim a job's files, and yield one that another live job writes too, if there is any.

    The caller holds the lock of the first.
    """
    real = [Path(os.path.realpath(path.parent), path.name) for path in paths]
    if len(real) == 1:
        yield _contested(real)
        return
    name = f".claim-{hashlib.sha256(os.fsencode(real[0])).hexdigest()[:16]}"
    claim = Path(os.path.commonpath(real), name)
    try:
        with atomic_output(claim) as draft:
            draft.write_text(json.dumps([*map(str, real)]))
        yield _contested(real)
    finally:
        claim.unlink(missing_ok=True)


def _contested(paths: Sequence[Path]) -> Path | None:
    """Find a path that is another live job's first file, or is in its claim."""
    if taken := next(filter(_is_being_written, paths[1:]), None):
        return taken
    wanted = set(paths)
    parents = {path.parent for path in paths}
    for folder in parents.union(*(parent.parents for parent in parents)):
        for theirs in _claims_in(folder):
            shared = wanted.intersection(theirs)
            if shared and theirs[0] != paths[0] and _is_being_written(theirs[0]):
                return min(shared)
    return None


def _claims_in(folder: Path) -> Iterator[list[Path]]:
    for claim in folder.glob(".claim-*"):
        with suppress(OSError, ValueError, TypeError):  # its job may just have ended
            yield [*map(Path, json.loads(claim.read_bytes()))]


def _is_being_written(path: Path) -> bool:
    lock = lock_of(path)
    if not (lock.exists() or lock.with_name(f"{lock.name}.lease").exists()):
        return False
    try:
        with holding(lock):
            return False
    except Timeout:
        return True
