"""Bringing a published model into the cache, where a file has its name only once it is whole."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pooch
import requests
from filelock import FileLock, Timeout
from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

from weatherzoo.data.fetch.network import TIMEOUT, base_urls, describe, retrying
from weatherzoo.errors import WeatherZooError, refuse, require_extra
from weatherzoo.loading.npy_files import read_array
from weatherzoo.loading.published.catalogue import PublishedModel, RemoteFile
from weatherzoo.runtime.cache import cache_folder
from weatherzoo.runtime.progress import console

log = logging.getLogger(__name__)

CHUNK_BYTES = 2**20


def ensure_cached(model: PublishedModel) -> Path:
    """The model's file, which the first call downloads and, for Pangu-Weather, imports."""
    if not model.is_cached:  # asked first without the lock, since a shared cache may be read-only
        require_extra("onnx", "onnx")
        with _locked(model):
            if not model.is_cached:
                original = _gather(model)
                if model.is_imported:
                    _import(model, original)
    return model.path


def ensure_original(model: PublishedModel) -> Path:
    """The model's ONNX file as it was published."""
    with _locked(model):
        return _gather(model)


@contextmanager
def _locked(model: PublishedModel) -> Iterator[None]:
    lock = FileLock(cache_folder() / f".{model.name}.lock")
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        log.info("Waiting for another process, which is fetching %s.", model.name)
        lock.acquire()
    except OSError as error:
        raise WeatherZooError(
            f"Cannot write to the cache {cache_folder()} ({error.strerror}). Set WEATHERZOO_CACHE "
            "to a folder that you can write to."
        ) from error
    try:
        yield
    finally:
        lock.release()


def _gather(model: PublishedModel) -> Path:
    log.info("%s", model.notice)
    for file in model.files:
        path = cache_folder() / file.name
        if not path.exists():
            _download(model, file, path)
        elif problem := _problem(model, file, path):  # a user put it there
            raise WeatherZooError(
                f"{path} is not the published file: {problem}. Replace it, or delete it so that "
                "it is downloaded."
            )
    return cache_folder() / model.files[0].name


def _import(model: PublishedModel, original: Path) -> None:
    from weatherzoo.forecaster.checkpoint import save_checkpoint
    from weatherzoo.loading.onnx.file import OnnxFile
    from weatherzoo.loading.published.pangu_weights import import_pangu

    log.info("Importing %s, which is done only once.", original.name)
    save_checkpoint(import_pangu(OnnxFile(original)), model.path)


def _download(model: PublishedModel, file: RemoteFile, path: Path) -> None:
    # One fixed name, so that the next run replaces what a killed one left.
    part = path.with_name(f".{path.name}.part")
    problems = []
    for base in base_urls(model.publishers):
        url = f"{base}/{file.name}"
        log.info("Downloading %s into %s.", url, path.parent)
        try:
            part.write_bytes(b"")
            retrying()(_append, url, part, file)
            if not (problem := _problem(model, file, part)):
                part.replace(path)
                return
        except requests.RequestException as error:
            problem = describe(error)
        finally:
            part.unlink(missing_ok=True)
        problems.append(f"{url}: {problem}")
    absent = [one.name for one in model.files if not path.with_name(one.name).exists()]
    remedy = f"Try again, or get {', '.join(absent)} in another way and put it in {path.parent}."
    refuse(f"Cannot download {model.name}", [*problems, remedy])


def _append(url: str, part: Path, file: RemoteFile) -> None:
    """Download what `part` still lacks, since these large files often arrive only in part."""
    columns = *Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn()
    with part.open("ab") as stream, Progress(*columns, console=console) as progress:

        def start_over_if_sent_whole(response: requests.Response, **_: Any) -> None:
            if response.status_code == requests.codes.ok:
                stream.truncate(0)

        pooch.HTTPDownloader(
            progressbar=_Bar(progress, file.name),
            chunk_size=CHUNK_BYTES,
            timeout=TIMEOUT,
            headers={"Accept-Encoding": "identity"}
            | ({"Range": f"bytes={stream.tell()}-"} if stream.tell() else {}),
            hooks={"response": start_over_if_sent_whole},
        )(url, stream, None)


def _problem(model: PublishedModel, file: RemoteFile, path: Path) -> str | None:
    if file.size is not None and path.stat().st_size != file.size:
        return f"it has {path.stat().st_size:,} bytes, and should have {file.size:,}"
    if file.sha256 is not None:
        found = pooch.file_hash(str(path))
        return None if found == file.sha256 else f"its SHA-256 is {found}, not {file.sha256}"
    # With no checksum to go by, it must at least be a whole file of its kind.
    if file.name.endswith(".npy"):
        problems: list[str] = []
        read_array(path, (len(model.task.channels),), problems)
        return "it does not hold one number for each channel" if problems else None
    from weatherzoo.loading.onnx.file import OnnxFile

    try:
        OnnxFile(path)
    except WeatherZooError:
        return "it is cut short, or is not an ONNX file"
    return None


class _Bar:
    """A task of rich's progress bar, with the methods that pooch calls."""

    total = 0

    def __init__(self, progress: Progress, name: str) -> None:
        self.progress, self.task = progress, progress.add_task(name, total=None)

    def update(self, count: int) -> None:
        self.progress.update(self.task, total=self.total or None, advance=count)

    def reset(self) -> None:
        self.progress.update(self.task, completed=0)

    def close(self) -> None:
        pass
