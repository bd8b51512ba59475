"""`weatherzoo import`: convert another project's weights into a checkpoint."""

import logging
from pathlib import Path

from weatherzoo.arguments import local_path
from weatherzoo.errors import WeatherZooError, refuse, require_extra
from weatherzoo.forecaster.checkpoint import save_checkpoint
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.loading.mdlus_import import Setting, import_mdlus
from weatherzoo.loading.published.cache import ensure_original
from weatherzoo.loading.published.catalogue import FENGWU_NOTICE, PANGU_NOTICE, published_model
from weatherzoo.loading.published.fengwu_checkpoint import read_fengwu_checkpoint
from weatherzoo.loading.published.fengwu_weights import statistics_beside
from weatherzoo.runtime.files import check_output

log = logging.getLogger(__name__)

TORCH_SUFFIXES = (".pth", ".pt", ".ckpt")


def import_weights(
    file: Path, out: Path, setting: Setting, *, verify: bool = False, overwrite: bool = False
) -> TorchForecaster:
    """Convert weights, write them to `out` as a checkpoint, and return the forecaster.

    `file` is a PhysicsNeMo `.mdlus` file, a PyTorch checkpoint from the FengWu authors' code, a
    published ONNX file, or a published model's name. `setting` supplies what a `.mdlus` file does
    not record.

    With `verify`, nothing is written unless one step matches the ONNX file's own, and the card's
    origin records how closely. FengWu's ONNX files are always verified.
    """
    file, out = local_path(file), local_path(out)
    check_output(out, overwrite, [file, setting.mean, setting.std, setting.static, setting.grid])
    if out.suffix.lower() == ".onnx":
        raise WeatherZooError(f"{out} would be a checkpoint. End its name in .safetensors.")
    suffix = file.suffix.lower()
    if suffix == ".onnx" or published_model(file):
        forecaster = _import_published(file, setting, verify)
    elif suffix not in (".mdlus", *TORCH_SUFFIXES):
        raise WeatherZooError(f"{file} is neither an .onnx, an .mdlus nor a .pth file.")
    elif verify:
        raise WeatherZooError(f"--verify is for .onnx files: {file} holds no network to run.")
    elif suffix == ".mdlus":
        forecaster = import_mdlus(file, setting)
    else:
        _refuse_mdlus_options(setting)
        weights = read_fengwu_checkpoint(file)
        forecaster = weights.forecaster(file, statistics_beside(file), setting.step_hours)
    save_checkpoint(forecaster, out)
    return forecaster


def _refuse_mdlus_options(setting: Setting) -> None:
    """Raise an error if any option but the step is set, since the others are for `.mdlus` files."""
    given = [name for name, value in vars(setting).items() if value and name != "step_hours"]
    options = [f"--{name.replace('_', '-')}" for name in given]
    refuse("These options are for .mdlus files only", options)


def _import_published(file: Path, setting: Setting, verify: bool) -> TorchForecaster:
    """Import a published ONNX file, which is downloaded first if `file` is a model's name."""
    _refuse_mdlus_options(setting)
    require_extra("onnx", "onnx")
    if verify:
        require_extra("onnx", "onnxruntime")
    from weatherzoo.loading.published.onnx_import import import_onnx

    model = published_model(file)
    file = ensure_original(model) if model else file
    forecaster = import_onnx(file, setting.step_hours, will_verify=verify)
    if not model:  # for a named model, the cache has already shown the licence
        log.info("%s", PANGU_NOTICE if forecaster.card.model.name == "pangu" else FENGWU_NOTICE)
    if verify and "verified" not in forecaster.card.origin:
        from weatherzoo.loading.onnx.comparison import check_agreement

        consequence = f"the import does not reproduce {file}. Please report this"
        difference = check_agreement(forecaster, file, consequence)
        forecaster.card.origin["verified"] = f"{difference:.1e} standard deviations"
    return forecaster
