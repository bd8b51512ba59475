"""Open any kind of model as a forecaster."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import torch

from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task
from weatherzoo.errors import WeatherZooError, require_extra
from weatherzoo.forecaster.base import Forecaster
from weatherzoo.forecaster.card import Card
from weatherzoo.forecaster.checkpoint import fingerprint, load_checkpoint, locate, read_card
from weatherzoo.loading.published.cache import ensure_cached
from weatherzoo.loading.published.catalogue import MODELS, PACKAGED, PublishedModel, published_model
from weatherzoo.runtime.devices import check_device, check_precision

# What everything that takes a model accepts: the model itself, its path or its name.
ModelLike = Forecaster | str | PathLike[str]
MODEL_NAMES = (*PACKAGED, *MODELS)


def load(
    path: str | PathLike[str],
    device: str | torch.device = "cpu",
    precision: str = "float32",
    compile: bool = False,
) -> Forecaster:
    """Open a model, ready to forecast.

    `path` is a checkpoint, a training folder, an ONNX file, or a name that `weatherzoo models`
    lists, such as "sample" or "pangu-weather-24h". An existing path wins over a name. A published
    model is downloaded into the cache on its first use.

    `device` is "cpu", "cuda", "cuda:N", "mps" or "auto", and `precision`, which holds inside the
    network only, is "float32", "tf32" or "bfloat16". With `compile`, the network's layers are
    compiled at their first call, which pays in a long job on a GPU.

    `model(state, time)` maps (batch, frames, channel, latitude, longitude) to the state one step
    later, (batch, channel, latitude, longitude), in physical units. All but an ONNX file can be
    trained, saved and exported.
    """
    check_precision(precision)
    file = model_file(path)
    published = published_model(path)
    if published and not published.is_cached:
        check_device(device)  # before any download
        file = ensure_cached(published)
    if _is_onnx(file):
        from weatherzoo.loading.onnx.forecaster import load_onnx
        from weatherzoo.loading.onnx.session import check_runtime

        check_runtime(path, device, precision)  # before the file is read
        return as_forecaster(load_onnx(file, device, precision), compile=compile or None)
    device = check_device(device)
    # Given the folder, `load_checkpoint` warns if its run is unfinished.
    forecaster = load_checkpoint(Path(path) if Path(path).expanduser().is_dir() else file)
    forecaster.file, forecaster.checkpoint = file.absolute(), fingerprint(file)
    return as_forecaster(forecaster, device, precision, compile)


def as_forecaster(
    model: ModelLike,
    device: str | torch.device | None = None,
    precision: str | None = None,
    compile: bool | None = None,
) -> Forecaster:
    """Load a path or a name, or pass on a forecaster.

    An option that is given is applied to a forecaster in place, as `Module.to` would do it.
    Without options a forecaster stays as it is, and a file opens on the CPU in float32.
    """
    if isinstance(model, str | PathLike):
        return load(model, device or "cpu", precision or "float32", bool(compile))
    if not isinstance(model, Forecaster):
        raise WeatherZooError(f"Expected a model, a path or a name, not {type(model).__name__}.")
    if device is not None:
        model.to(check_device(resolve_device(str(device), [model])))
    if precision is not None:
        model.precision = check_precision(precision)
    if compile is not None:
        model.compile_layers(compile)
    return model


def model_file(path: str | PathLike[str]) -> Path:
    """The file that a path, a training folder or a name stands for. Nothing is downloaded."""
    if published := published_model(path):
        return published.path
    if Path(path).expanduser().exists():
        return locate(Path(path))
    if str(path) in PACKAGED:
        return PACKAGED[str(path)]
    raise WeatherZooError(
        f"There is no model at {path}, and it is none of the names {', '.join(MODEL_NAMES)}."
    )


def task_and_grid(model: ModelLike) -> tuple[Task, Grid]:
    """What a model takes. Nothing is downloaded, and a checkpoint's weights are not read."""
    described: Forecaster | PublishedModel | Card
    if not isinstance(model, str | PathLike):
        described = model
    elif published := published_model(model):
        described = published
    else:
        described = load(model) if _is_onnx(file := model_file(model)) else read_card(file)
    return described.task, described.grid


def model_files(*models: ModelLike) -> list[Path]:
    """The files behind these models, which no output may replace: `inputs` for `check_output`."""
    files = (one.file if isinstance(one, Forecaster) else model_file(one) for one in models)
    return [file for file in files if file]


def resolve_device(device: str, paths: Iterable[ModelLike]) -> str:
    """With an ONNX file among the models, `auto` is limited to what ONNX Runtime has."""
    if device != "auto":
        return device
    paths = list(paths)
    files = model_files(*paths)
    if torch.cuda.is_available():  # only the import tells whether a model falls back on ONNX
        named = (published_model(one) for one in paths if not isinstance(one, Forecaster))
        files += [ensure_cached(one) for one in named if one and one.has_fallback]
    if not any(map(_is_onnx, files)):
        return device
    from weatherzoo.loading.onnx.session import check_runtime

    return str(check_runtime("ONNX", device, "float32"))


def _is_onnx(path: Path) -> bool:
    is_onnx = path.suffix.lower() == ".onnx"
    if is_onnx:
        require_extra("onnx", "onnx", "onnxruntime")
    return is_onnx
