"""Any forecaster as a prognostic model of NVIDIA's Earth2Studio, whose protocol changed at 1.0."""

from importlib.metadata import PackageNotFoundError, version
from typing import Any

from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.torch_forecaster import Forecaster
from weatherzoo.interop.earth2studio.tensors import TensorPrognostic


def to_earth2studio(model: Forecaster) -> Any:
    """Wrap the result of `load` in the protocol of the Earth2Studio that is installed."""
    if not hasattr(model, "task"):
        raise WeatherZooError(
            f"Expected a model from weatherzoo.load(path), not {type(model).__name__}."
        )
    try:
        installed = version("earth2studio")
    except PackageNotFoundError:
        raise WeatherZooError("This needs Earth2Studio. Run: pip install earth2studio") from None
    if installed.startswith("0."):
        return TensorPrognostic(model)
    from weatherzoo.interop.earth2studio.arrays import ArrayPrognostic

    return ArrayPrognostic(model)
