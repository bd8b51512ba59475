"""Foreign weights of any kind as a checkpoint."""

import logging
from pathlib import Path

from weatherzoo.errors import WeatherZooError, refuse, require_extra
from weatherzoo.forecaster.checkpoint import save_checkpoint
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.loading.mdlus_import import Setting, import_mdlus
from weatherzoo.loading.published.cache import ensure_original
from weatherzoo.loading.published.catalogue import PANGU_NOTICE, published_model
from weatherzoo.runtime.files import check_output

log = logging.getLogger(__name__)


def import_weights(
    file: Path, out: Path, setting: Setting, *, verify: bool = False, overwrite: bool = False
) -> TorchForecaster:
    """Import a `.mdlus` file, or a published Pangu-Weather by its file or its name.

    With `verify`, nothing is written unless one step matches the ONNX file's own, and the card's
    origin records how closely.
    """
    file, out = file.expanduser(), out.expanduser()
    check_output(out, overwrite, [file, setting.mean, setting.std, setting.static, setting.grid])
    if out.suffix.lower() == ".onnx":
        raise WeatherZooError(f"{out} would be a checkpoint. End its name in .safetensors.")
    if file.suffix.lower() == ".onnx" or published_model(file):
        forecaster = _import_published(file, setting, verify)
    elif file.suffix.lower() != ".mdlus":
        raise WeatherZooError(f"{file} is neither an .onnx nor an .mdlus file.")
    elif verify:
        raise WeatherZooError("--verify is for .onnx files: an .mdlus holds no network to run.")
    else:
        forecaster = import_mdlus(file, setting)
    save_checkpoint(forecaster, out)
    return forecaster


def _import_published(file: Path, setting: Setting, verify: bool) -> TorchForecaster:
    given = [name for name, value in vars(setting).items() if value and name != "step_hours"]
    options = [f"--{name.replace('_', '-')}" for name in given]
    refuse("These options are for .mdlus files only", options)
    require_extra("onnx", "onnx", *["onnxruntime"] * verify)
    from weatherzoo.loading.onnx.file import OnnxFile
    from weatherzoo.loading.published.pangu_weights import import_pangu

    model = published_model(file)
    if model and not model.is_imported:
        raise WeatherZooError(f"{file} cannot be imported. `rollout --model` runs it as it is.")
    file = ensure_original(model) if model else file
    forecaster = import_pangu(OnnxFile(file), setting.step_hours)
    if not model:  # the cache has shown the licence of a named one
        log.info("%s", PANGU_NOTICE)
    if verify:
        from weatherzoo.loading.onnx.comparison import check_agreement

        consequence = f"the import does not reproduce {file}. Please report this"
        difference = check_agreement(forecaster, file, consequence)
        forecaster.card.origin["verified"] = f"{difference:.1e} standard deviations"
    return forecaster
