"""Open any kind of model as a forecaster."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import torch

from weatherzoo.arguments import local_path
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task
from weatherzoo.errors import WeatherZooError, require_extra
from weatherzoo.forecaster.base import Forecaster
from weatherzoo.forecaster.card import Card
from weatherzoo.forecaster.checkpoint import fingerprint, load_checkpoint, locate, read_card
from weatherzoo.keywords import checks_keywords
from weatherzoo.loading.published.cache import ensure_cached
from weatherzoo.loading.published.catalogue import MODELS, PACKAGED, PublishedModel, published_model
from weatherzoo.runtime.devices import check_device, check_precision

# A function that takes a model accepts the model itself, its path or its name.
ModelLike = Forecaster | str | PathLike[str]
MODEL_NAMES = (*PACKAGED, *MODELS)


@checks_keywords
def load(
    path: str | PathLike[str],
    device: str | torch.device = "cpu",
    precision: str = "float32",
    compile: bool = False,
) -> Forecaster:
    """Open a model, ready to forecast.

    Args:
        path: A checkpoint, a training folder, an ONNX file, or a name that `weatherzoo models`
            lists, such as "sample" or "pangu-weather-24h". An existing path wins over a name. A
            published model is downloaded into the cache on its first use.
        device: "cpu", "cuda", "cuda:N", "mps", or "auto" for the first usable GPU or else the CPU.
        precision: The arithmetic inside the network: "float32", "tf32" or "bfloat16". States stay
            in float32. An ONNX file cannot run in bfloat16.
        compile: Compile the network's layers at their first call, which pays in a long job on a
            GPU.

    Returns:
        A forecaster in evaluation mode. `model(state, time)` maps a state of shape (batch, frames,
        channel, latitude, longitude) to the state one step later, of shape (batch, channel,
        latitude, longitude). Both are in physical units, and `model.task.channels` lists the
        channels with their units. All but an ONNX file can be trained, saved and exported.
    """
    check_precision(precision)
    file = model_file(path)
    published = published_model(path)
    if published and not published.is_cached:
        check_device(device)  # refuse a wrong device before the download
        file = ensure_cached(published)
    if _is_onnx(file):
        from weatherzoo.loading.onnx.forecaster import load_onnx
        from weatherzoo.loading.onnx.session import check_runtime

        check_runtime(path, device, precision)  # refuse these before the large file is read
        return as_forecaster(load_onnx(file, device, precision), compile=compile or None)
    device = check_device(device)
    # Given the folder, `load_checkpoint` warns if its run is unfinished.
    forecaster = load_checkpoint(Path(path) if local_path(path).is_dir() else file)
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
    """Find the file that a path, a training folder or a name means, without downloading it."""
    if published := published_model(path):
        return published.path
    if local_path(path).exists():
        return locate(Path(path))
    if str(path) in PACKAGED:
        return PACKAGED[str(path)]
    raise WeatherZooError(
        f"There is no model at {path}, and it is none of the names {', '.join(MODEL_NAMES)}."
    )


def task_and_grid(model: ModelLike) -> tuple[Task, Grid]:
    """Return a model's task and grid, without downloading it or reading a checkpoint's weights."""
    described: Forecaster | PublishedModel | Card
    if not isinstance(model, str | PathLike):
        described = model
    elif published := published_model(model):
        described = published
    else:
        file = model_file(model)
        described = load(model) if _is_onnx(file) else read_card(file)
    return described.task, described.grid


def model_files(*models: ModelLike) -> list[Path]:
    """List the files that these models come from, so that no output is allowed to replace them."""
    files = (model.file if isinstance(model, Forecaster) else model_file(model) for model in models)
    return [file for file in files if file]


def resolve_device(device: str, paths: Iterable[ModelLike]) -> str:
    """Settle `auto` for models that include an ONNX file, by the devices that ONNX Runtime has.

    Any other device is returned unchanged, and so is `auto` if all the models run in PyTorch.
    """
    if device != "auto":
        return device
    paths = list(paths)
    files = model_files(*paths)
    if torch.cuda.is_available():
        # Whether a published model falls back on ONNX Runtime is known only after its import.
        for path in paths:
            published = None if isinstance(path, Forecaster) else published_model(path)
            if published and published.has_fallback:
                files.append(ensure_cached(published))
    if not any(map(_is_onnx, files)):
        return device
    from weatherzoo.loading.onnx.session import check_runtime

    return str(check_runtime("ONNX", device, "float32"))


def _is_onnx(path: Path) -> bool:
    """Tell whether a path names an ONNX file. If it does, require the libraries that run it."""
    is_onnx = path.suffix.lower() == ".onnx"
    if is_onnx:
        require_extra("onnx", "onnx", "onnxruntime")
    return is_onnx
