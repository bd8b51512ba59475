"""The public stores of ERA5, and the choice among them. The names are from their projects' docs."""

from typing import NamedTuple

import numpy as np

from weatherzoo.domain.grid import Grid
from weatherzoo.domain.variables import STANDARD_LEVELS
from weatherzoo.errors import WeatherZooError

ARCO = "gs://gcp-public-data-arco-era5/ar/full_37-1h-0p25deg-chunk-1.zarr-v3"
WEATHERBENCH = "gs://weatherbench2/datasets/era5/1959-2023_01_10-"
WEATHERBENCH_TIMES = np.array(["1959-01-01T00", "2023-01-10T18"], "datetime64[ns]")
DEFAULT_RESOLUTION = 1.5


class Store(NamedTuple):
    url: str
    grid: Grid


_OFF_POLE = tuple((87.1875 - 5.625 * np.arange(32)).tolist())
STORES = {
    5.625: Store(
        f"{WEATHERBENCH}6h-64x32_equiangular_conservative.zarr",
        Grid(_OFF_POLE, Grid.globe(32, 64).longitude),
    ),
    1.5: Store(
        f"{WEATHERBENCH}6h-240x121_equiangular_with_poles_conservative.zarr", Grid.globe(121, 240)
    ),
    0.25: Store(
        f"{WEATHERBENCH}wb13-6h-1440x721_with_derived_variables.zarr", Grid.globe(721, 1440)
    ),
}


def grid_at(resolution: float) -> Grid:
    if resolution not in STORES:
        raise WeatherZooError(
            f"--resolution is {resolution:g}. Choose from {', '.join(map(str, sorted(STORES)))}."
        )
    return STORES[resolution].grid


def choose_store(grid: Grid, times: np.ndarray, levels: tuple[float, ...]) -> str:
    """The smallest store that has these times and levels, on this grid or a finer one."""
    first, last = WEATHERBENCH_TIMES
    six_hourly = not ((times - first) % np.timedelta64(6, "h")).any()
    if not (
        six_hourly
        and first <= times[0]
        and times[-1] <= last
        and set(levels) <= set(STANDARD_LEVELS)
    ):
        return ARCO
    # Any grid but a store's own comes from the finest, so that it is regridded only once.
    fitting = (store for store in STORES.values() if store.grid.matches(grid))
    return next(fitting, STORES[0.25]).url
