"""Wrap a forecaster as a prognostic model of NVIDIA's Earth2Studio, before or after its 1.0."""

from importlib.metadata import PackageNotFoundError, version
from typing import Any

from weatherzoo.arguments import Sources, as_list
from weatherzoo.data.assembly.era5 import open_era5
from weatherzoo.errors import WeatherZooError
from weatherzoo.interop.earth2studio.tensors import TensorPrognostic
from weatherzoo.keywords import checks_keywords
from weatherzoo.loading.opening import ModelLike, as_forecaster


@checks_keywords
def to_earth2studio(model: ModelLike, forcing: Sources | None = None) -> Any:
    """Wrap a model so that the workflows of the installed Earth2Studio can run it.

    Args:
        model: A forecaster, its path or its name.
        forcing: Data that holds the model's forcings at all the forecast's times, in any form that
            `open_era5` takes. Solar radiation needs none, since it is computed.

    Returns:
        A prognostic model. Its states are tensors before Earth2Studio 1.0, and DataArrays from then
        on. They have the axes (..., lead_time, variable, lat, lon), Earth2Studio's names for the
        variables, and ERA5's units.
    """
    try:
        installed = version("earth2studio")
    except PackageNotFoundError:
        raise WeatherZooError("This needs Earth2Studio. Run: pip install earth2studio") from None
    forecaster = as_forecaster(model)
    needed = [channel.variable for channel in forecaster.task.forcing]
    data = None if forcing is None else open_era5(*as_list(forcing), needed=needed)
    if installed.startswith("0."):
        return TensorPrognostic(forecaster, data)
    from weatherzoo.interop.earth2studio.arrays import ArrayPrognostic

    return ArrayPrognostic(forecaster, data)
