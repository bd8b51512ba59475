"""The one way in which a long job writes its result: locked, resumable, and whole or not at all.

The work collects in a hidden folder beside the result. A *recipe* names all that decides the
values, and a *part* is a piece of finished work, whose files are listed with their checksums.
"""

import hashlib
import json
import logging
import os
import shutil
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from filelock import Timeout

from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.claims import claiming, lock_of
from weatherzoo.runtime.files import check_output, move_into_place, naming_a_full_disk, remove
from weatherzoo.runtime.inputs import stored_attributes
from weatherzoo.runtime.locks import holding
from weatherzoo.runtime.signals import UNINTERRUPTED

log = logging.getLogger(__name__)

RECIPE = "recipe"  # the attribute of a finished file
FLUSHING_THREADS = 8  # a file system commits the flushes that wait together in one go


class Team(Protocol):
    """The part of `Processes` that an output uses. It spares `fetch` the import of torch."""

    @property
    def first(self) -> bool: ...
    def share(self, total: int) -> range: ...
    def gather(self, number: int) -> list[int]: ...
    def wait(self) -> None: ...


class _Alone:
    """The team of a job that has only one process."""

    first = True

    def share(self, total: int) -> range:
        return range(total)

    def gather(self, number: int) -> list[int]:
        return [number]

    def wait(self) -> None:
        pass


ALONE = _Alone()


def digest(value: object) -> str:
    """Hash a value's JSON to sixteen hexadecimal digits."""
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:16]


def recipe_of(deciding: Mapping[str, object]) -> str:
    """Write a job's recipe: JSON with a digest of each thing that decides the result's values.

    The keys of `deciding` are the words by which a message tells the user what has changed.
    """
    return json.dumps({name: digest(value) for name, value in deciding.items()})


def _differences(saved: object, recipe: str) -> str:
    """Say how a stored recipe differs from this one, to end a sentence. Empty if they agree."""
    try:
        before, now = dict(json.loads(str(saved))), json.loads(recipe)
    except (ValueError, TypeError):
        return "does not record how it was made"
    changed = [name for name in now if before.get(name) != now[name]]
    # A switch may be listed only while it is on.
    changed += [name for name in before if name not in now and before[name] == digest(True)]
    return f"differs in {', '.join(changed)}" if changed else ""


class Output:
    """Collects a job's work in a hidden folder beside `path`, and publishes it when it is whole.

    With several processes, each must call every method, except where a docstring says otherwise.
    """

    def __init__(self, path: Path, overwrite: bool, team: Team) -> None:
        self.path, self.overwrite, self.team = path, overwrite, team
        self.folder = path.with_name(f".{path.name}.resumable")
        self.draft = self.folder / path.name  # a place for the whole result
        self.store = self.folder / ".parts.zarr"  # a place for its parts
        self._marks, self._recipe = self.folder / "finished", self.folder / "record.json"
        self._adopted: set[Path] = set()
        self._secured: dict[Path, int] = {}  # the checksums of files that are not yet in a part

    def is_finished(self, recipe: str, resume: bool) -> bool:
        """Tell whether a resumed job finds its own finished result at `path`.

        A file there that another recipe made is refused.
        """
        if not resume or self.overwrite or not self.path.exists():
            return False
        self.adopt(self.path, stored_attributes(self.path) or self.receipt(), recipe)
        self.accept()
        return True

    def adopt(self, path: Path, attributes: Mapping[Any, Any], recipe: str) -> None:
        """Refuse an existing file unless this recipe made it, in which case it may be replaced."""
        if cause := _differences(attributes.get(RECIPE), recipe):
            raise WeatherZooError(
                f"{path} exists, and {cause}. Choose another name, or pass --overwrite."
            )
        self._adopted.add(path)

    def accept(self) -> None:
        """Tell the user that the result is finished already, and remove any leftover work."""
        log.info("%s is finished already, so there is nothing to resume.", self.path)
        if self.team.first:
            self.discard()  # what a kill may have left after the result got its name

    def receipt(self) -> dict[str, Any]:
        """Read the receipt beside the result. It is empty if the result has changed since."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            kept = json.loads(receipt_of(self.path).read_bytes())
            if kept["checksum"] == _checksum(self.path):
                return kept
        return {}

    def refuse_to_discard(self) -> None:
        """Refuse to start afresh over finished parts, unless `overwrite` is set."""
        if self.parts() and not self.overwrite:
            raise WeatherZooError(
                f"Unfinished work for {self.path} is in {self.folder}. Pass --resume to finish "
                "it, or --overwrite to start afresh."
            )

    def begin(self, recipe: str = "{}", resume: bool = False) -> dict[str, Any]:
        """Start afresh or, with `resume`, keep the intact parts of an earlier attempt.

        Returns the note of each part that is kept, by the part's name.
        """
        notes = self.intact_parts(recipe, resume)
        self.prepare(recipe, keep=bool(notes))
        return notes

    def intact_parts(self, recipe: str, resume: bool) -> dict[str, Any]:
        """Verify an earlier attempt's recipe and checksums, and return its intact parts' notes.

        Damaged parts are dropped. Nothing else is deleted until `prepare` is called.
        """
        self._check(self.path)
        if not resume:
            self.refuse_to_discard()
        names = self.parts() if resume else []
        saved = self._recipe.read_bytes().decode("latin-1") if self._recipe.exists() else None
        if names and (cause := _differences(saved, recipe)):
            self.refuse_change(cause)
            names = []
        self.team.wait()  # until all have seen the folder as it was
        for index in self.team.share(len(names)):
            self._drop_if_damaged(names[index])
        self.team.wait()
        notes = self.notes() if names else {}
        self.team.wait()  # so that no process sees a part that another finishes meanwhile
        return notes

    def refuse_change(self, cause: str) -> None:
        """Refuse to replace another job's unfinished work, unless `overwrite` is set."""
        if not self.overwrite:
            raise WeatherZooError(
                f"The unfinished work in {self.folder} {cause}. Go on with it as it was "
                "started, or pass --overwrite to start afresh."
            )

    def prepare(self, recipe: str, keep: bool) -> None:
        """Make the hidden folder ready. Earlier parts are deleted unless `keep` is true."""
        if self.team.first:
            remove(self.draft)
            if not keep:
                self.discard()
                self._marks.mkdir(parents=True)
                self._recipe.write_text(recipe)
                _flush(self._recipe)
        self.team.wait()

    def parts(self) -> list[str]:
        """List the names of the parts that are marked as finished."""
        return sorted(mark.name for mark in self._marks.glob("[!.]*"))

    def notes(self) -> dict[str, Any]:
        """Return the note that `finish_part` stored with each part, by the part's name."""
        return {name: self._mark(name)["note"] for name in self.parts()}

    def flush(self, files: Collection[Path]) -> None:
        """Flush files to the disk early, so that `publish` has less to wait for.

        They also leave the page cache, where terabytes would push out the data that is being read.
        """
        _flush_all(files)
        _forget(files)

    def secure(self, files: Collection[Path]) -> None:
        """Checksum and flush files that will not change again, ahead of `finish_part`."""
        with ThreadPoolExecutor(FLUSHING_THREADS) as pool:
            self._secured.update(zip(files, pool.map(_checksum_and_flush, files), strict=True))
        _forget(files)

    def finish_part(self, name: str, files: Iterable[Path], note: object = None) -> None:
        """Flush a part's files, and then mark it as finished. `note` is stored as JSON."""
        files = sorted(files)
        self.secure([file for file in files if file not in self._secured])
        _flush_all({file.parent for file in files})
        places = (file.relative_to(self.folder).as_posix() for file in files)
        checksums = dict(zip(places, map(self._secured.pop, files), strict=True))
        unfinished = self._marks / f".{name}"
        unfinished.write_text(json.dumps({"files": checksums, "note": note}))
        _flush(unfinished)
        unfinished.replace(self._marks / name)

    def publish(self, whole: Path, receipt: Mapping[str, Any] | None = None) -> None:
        """Give a file or store in the folder its final name. Only the first process calls this.

        A format without attributes gets a `receipt`, with its `RECIPE`, in a hidden file beside it.
        """
        wholes = {self.path: whole}
        if receipt is not None:
            draft = self.folder / "receipt.json"
            draft.write_text(json.dumps({**receipt, "checksum": _checksum(whole)}))
            wholes[receipt_of(self.path)] = draft
            self._adopted.add(receipt_of(self.path))
        self.publish_each(wholes)

    def publish_each(self, wholes: Mapping[Path, Path], stale: Iterable[Path] = ()) -> None:
        """Give several files their final names together, and take `stale` ones away.

        `wholes` are by final name. No signal comes between them, and the first appears last.
        """
        inside = [file for whole in wholes.values() for file in whole.rglob("*")]
        for file in inside:
            if file.suffix == ".partial" and file.is_file():
                file.unlink()  # the scrap of a chunk that a kill interrupted
        flushed = {
            self.folder / file for name in self.parts() for file in self._mark(name)["files"]
        }
        _flush_all(filter(Path.exists, {*wholes.values(), *inside} - flushed))
        for path in wholes:
            self._check(path)  # another program may have put a file there
            path.parent.mkdir(parents=True, exist_ok=True)
        with UNINTERRUPTED:
            for path in stale:
                remove(path)
            for path, whole in reversed(list(wholes.items())):
                move_into_place(whole, path)
            self.discard()

    def discard(self) -> None:
        """Delete the hidden folder, with all unfinished work.

        The marks go first, so that a kill cannot leave marks of parts whose files are deleted.
        """
        for folder in (self._marks, self.folder):
            shutil.rmtree(folder, ignore_errors=True)

    def _check(self, path: Path) -> None:
        check_output(path, self.overwrite or path in self._adopted)

    def _mark(self, name: str) -> dict[str, Any]:
        return json.loads((self._marks / name).read_bytes())

    def _drop_if_damaged(self, name: str) -> None:
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            files = self._mark(name)["files"]
            if all(_checksum(self.folder / file) == crc for file, crc in files.items()):
                return
        log.warning("The part %s in %s is damaged or lost, and is redone.", name, self.folder)
        (self._marks / name).unlink()


def has_recipe(path: Path) -> bool:
    """Tell whether a result is there that records how it was made, and so may be a job's own."""
    return path.exists() and (receipt_of(path).exists() or RECIPE in stored_attributes(path))


def receipt_of(path: Path) -> Path:
    """Return the hidden file that says how a result without attributes was made."""
    return path.with_name(f".{path.name}.receipt")


@contextmanager
def locked_output(
    path: Path,
    overwrite: bool,
    team: Team = ALONE,
    to_go_on: str = "Pass --resume to go on.",
    others: Sequence[Path] = (),
) -> Iterator[Output]:
    """Keep other jobs away from `path`, and from the `others` that this job writes beside it.

    If the job fails, only its finished parts are kept.
    """
    busy = "Another run is writing {}. Wait for it, or choose another name."
    with naming_a_full_disk(path), ExitStack() as held:
        path.parent.mkdir(parents=True, exist_ok=True)
        held.enter_context(exclusive(lock_of(path), team, busy.format(path)))
        contested = held.enter_context(claiming([path, *others])) if team.first else None
        if any(team.gather(contested is not None)):
            raise WeatherZooError(busy.format(contested or "some of these files"))
        output = Output(path, overwrite, team)
        try:
            yield output
        except BaseException as error:
            if team.first and output.parts() and not isinstance(error, WeatherZooError):
                log.warning("The finished parts are kept in %s. %s", output.folder, to_go_on)
            raise
        finally:
            if team.first and not output.parts():
                output.discard()
    team.wait()


@contextmanager
def exclusive(lock: Path, team: Team, refusal: str) -> Iterator[None]:
    """Let the first process hold the file `lock`. If another run holds it, all raise `refusal`."""
    with ExitStack() as held:
        is_busy = False
        if team.first:
            try:
                held.enter_context(holding(lock))
                held.callback(_remove_lock, lock)
            except Timeout:
                is_busy = True
        if any(team.gather(is_busy)):
            raise WeatherZooError(refusal)
        yield


def _remove_lock(lock: Path) -> None:
    with suppress(OSError):  # Windows cannot delete an open file, and there filelock does it
        lock.unlink()


def _checksum(file: Path) -> int:
    total = 0
    with file.open("rb") as stream:
        while block := stream.read(2**22):
            total = zlib.crc32(block, total)
    return total


def _checksum_and_flush(file: Path) -> int:
    checksum = _checksum(file)
    _flush(file)
    return checksum


def _flush_all(paths: Iterable[Path]) -> None:
    with ThreadPoolExecutor(FLUSHING_THREADS) as pool:
        list(pool.map(_flush, paths))


def _forget(files: Collection[Path]) -> None:
    """Drop files from the operating system's page cache."""
    if hasattr(os, "posix_fadvise"):
        for file in files:
            with suppress(OSError), file.open("rb") as stream:
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _flush(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    if path.is_dir() and os.name == "nt":  # Windows cannot open a folder
        return
    handle = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
