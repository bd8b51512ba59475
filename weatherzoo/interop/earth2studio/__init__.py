"""Any forecaster as a prognostic model of NVIDIA's Earth2Studio, whose protocol changed at 1.0."""

from importlib.metadata import PackageNotFoundError, version
from typing import Any

from weatherzoo.arguments import Sources, as_list
from weatherzoo.data.assembly.era5 import open_era5
from weatherzoo.errors import WeatherZooError
from weatherzoo.interop.earth2studio.tensors import TensorPrognostic
from weatherzoo.loading.opening import ModelLike, as_forecaster


def to_earth2studio(model: ModelLike, forcing: Sources | None = None) -> Any:
    """A forecaster, path or name as a prognostic model of the Earth2Studio that is installed.

    Its states end in the axes (lead_time, variable, lat, lon), in ERA5's units. `forcing` is data,
    as `open_era5` takes it, that holds the model's forcings. Solar radiation needs none.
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
