"""Download published models into the cache, import them there once, and list what it holds."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

from filelock import Timeout
from rich.filesize import decimal

from weatherzoo.data.fetch.network import Publishers, UnansweredError, describe
from weatherzoo.errors import WeatherZooError, refuse, require_extra
from weatherzoo.loading.npy_files import read_array
from weatherzoo.loading.published.catalogue import (
    LICENCE,
    MODELS,
    PACKAGED,
    PublishedModel,
    RemoteFile,
    sha256_of,
)
from weatherzoo.runtime.files import cache_folder
from weatherzoo.runtime.locks import holding

log = logging.getLogger(__name__)


class _UnwritableCache(WeatherZooError):
    def __init__(self, error: OSError) -> None:
        super().__init__(
            f"Cannot write to the cache {cache_folder()} ({error.strerror}). Set "
            "WEATHERZOO_CACHE to a folder that you can write to."
        )


def ensure_cached(model: PublishedModel) -> Path:
    """Return the path of a model's checkpoint, downloading and importing it on the first call.

    If a model that has a fallback cannot be imported, the path is that of its ONNX file.
    """
    if model.is_cached:  # no lock is taken for this, since a shared cache may be read-only
        return model.path
    require_extra("onnx", "onnx")
    if model.has_fallback:
        require_extra("onnx", "onnxruntime")
    try:
        with _locked(model):
            if not model.is_cached:  # another process may have done the work while we waited
                _gather(model)
                if model.has_fallback:
                    _import_or_fall_back(model)
                else:
                    _import(model)
    except _UnwritableCache as error:
        if not (model.has_fallback and model.is_downloaded):
            raise
        _warn_once(f"{_in_runtime(model)} {error}")
        return model.original
    return model.path


def ensure_original(model: PublishedModel) -> Path:
    """Return the path of a model's ONNX file as it was published, downloading it if need be."""
    with _locked(model):
        return _gather(model)


@contextmanager
def _locked(model: PublishedModel) -> Iterator[None]:
    """Hold a model's lock in the cache, so that only one process fetches it and the others wait."""
    lock = cache_folder() / f".{model.name}.lock"
    with ExitStack() as held:
        try:
            cache_folder().mkdir(parents=True, exist_ok=True)
            held.enter_context(holding(lock))
        except Timeout:
            log.info("Waiting for another process, which is fetching %s.", model.name)
            held.enter_context(holding(lock, wait=True))
        except OSError as error:
            raise _UnwritableCache(error) from error
        yield


def _gather(model: PublishedModel) -> Path:
    """Show the licence, download the model's absent files, and check those already there."""
    log.info("%s", model.notice)
    for file in model.files:
        path = cache_folder() / file.name
        if not path.exists():
            _download(model, file, path)
        elif problem := _problem(model, file, path):  # the user may have put the file there
            raise WeatherZooError(
                f"{path} is not the published file: {problem}. Replace it, or delete it so that "
                "it is downloaded."
            )
    return model.original


def _import(model: PublishedModel) -> None:
    """Convert the downloaded ONNX file into the cached checkpoint."""
    from weatherzoo.forecaster.checkpoint import save_checkpoint
    from weatherzoo.loading.published.onnx_import import import_onnx

    log.info("Importing %s, which is done only once.", model.original.name)
    save_checkpoint(import_onnx(model.original), model.checkpoint)


def _import_or_fall_back(model: PublishedModel) -> None:
    """Import the model or, if that fails, warn that it will run in ONNX Runtime.

    A failure leaves a note in the cache, so that later loads do not try the import again.
    """
    # The marker file outlives the import only if the process is killed.
    attempt = cache_folder() / f".{model.name}.importing"
    was_killed = attempt.exists()
    try:
        attempt.touch()
    except OSError as error:
        raise _UnwritableCache(error) from error
    try:
        if was_killed:
            raise WeatherZooError("The last import was killed, perhaps for lack of memory.")
        _import(model)
    except Exception as error:  # whatever stops the import, the file itself may still run
        reason = str(error) if isinstance(error, WeatherZooError) else f"{error!r}."
        message = (
            f"{_in_runtime(model)} {reason} To try again, delete {model.failure_note}. Unless "
            "memory or disk space was the cause, please send us this message, with the SHA-256 of "
            f"{model.original.name} ({model.original.stat().st_size:,} bytes)."
        )
        try:
            model.failure_note.write_text(f"{message}\n", encoding="utf-8")
        except OSError as failure:
            raise _UnwritableCache(failure) from failure
        log.warning("%s", message)
    finally:
        attempt.unlink(missing_ok=True)


def _in_runtime(model: PublishedModel) -> str:
    """Word the notice that a model runs in ONNX Runtime."""
    return f"{model.name} was not imported, so it runs in ONNX Runtime, without gradients."


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _download(model: PublishedModel, file: RemoteFile, path: Path) -> None:
    """Download one of a model's files, or raise an error that says how to supply it by hand."""
    try:
        with Publishers(model.publishers) as publishers:
            publishers.download(file.name, path, partial(_problem, model, file))
    except UnansweredError as error:
        problems = [f"{base}/{file.name}: {describe(why)}" for base, why in error.causes.items()]
        absent = [other.name for other in model.files if not path.with_name(other.name).exists()]
        remedy = (
            f"Try again, or get {', '.join(absent)} in another way and put it in {path.parent}."
        )
        refuse(f"Cannot download {model.name}", [*problems, remedy])


def _problem(model: PublishedModel, file: RemoteFile, path: Path) -> str | None:
    """Say what is wrong with the copy of `file` at `path`, or return None if it is sound."""
    if file.size is not None and path.stat().st_size != file.size:
        return f"it has {path.stat().st_size:,} bytes, and should have {file.size:,}"
    if file.sha256 is not None:
        found = sha256_of(path)
        return None if found == file.sha256 else f"its SHA-256 is {found}, not {file.sha256}"
    # No checksum is known, so check at least that the file is whole and of the right kind.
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


def describe_models() -> str:
    """Write the table of `weatherzoo models`: each name's step, grid, size, licence and place."""
    rows = [("name", "step", "grid", "size", "licence", "where")]
    for name, path in PACKAGED.items():
        size = decimal(path.stat().st_size)
        rows.append((name, "6 h", "2.5°", size, "Apache-2.0", "in the package"))
    for model in MODELS.values():
        size = decimal(model.files[0].size) if model.files[0].size else "not known"
        is_here = model.is_cached or model.is_downloaded
        where = "in the cache" if is_here else "downloaded on first use"
        if model.falls_back:
            where += ", for ONNX Runtime"
        rows.append((model.name, f"{model.task.step_hours} h", "0.25°", size, LICENCE, where))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    notes = [
        "The samples are small models for trying things out.",
        f"{LICENCE} excludes commercial use.",
        "fengwu-v1 is for ERA5. Its authors' fengwu_v2.onnx is for operational analyses.",
        f"The cache is {cache_folder()}, and WEATHERZOO_CACHE moves it.",
    ]
    return "\n".join([*table, "", *notes])


def download_models(names: Sequence[str]) -> None:
    """Bring these models into the cache. The packaged ones need nothing."""
    unknown = [name for name in names if name not in (*MODELS, *PACKAGED)]
    refuse(f"--download takes {', '.join(MODELS)}, but not", unknown)
    for name in names:
        if name in MODELS:
            ensure_cached(MODELS[name])
