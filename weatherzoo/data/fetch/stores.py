"""The public Zarr stores of ERA5, and the choice among them. The names are from their docs."""

import logging
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from weatherzoo.domain.grid import Grid
from weatherzoo.domain.variables import (
    STANDARD_LEVELS,
    accumulation_hours,
    ingredients,
    is_column,
    quantity,
    short_name,
)
from weatherzoo.errors import WeatherZooError, abridged

log = logging.getLogger(__name__)

ARCO = "gs://gcp-public-data-arco-era5/ar/full_37-1h-0p25deg-chunk-1.zarr-v3"
WEATHERBENCH = "gs://weatherbench2/datasets/era5/1959-2023_01_10-"
WEATHERBENCH_TIMES = np.array(["1959-01-01T00", "2023-01-10T18"], "datetime64[ns]")
DEFAULT_RESOLUTION = 1.5

# The variables that both WeatherBench 2 and ARCO-ERA5 have. Rain is handled apart, by its period.
# Relative humidity is listed since either store has the q and t that it is derived from.
_IN_BOTH = """
10m_u_component_of_wind 10m_v_component_of_wind 2m_dewpoint_temperature 2m_temperature
angle_of_sub_gridscale_orography anisotropy_of_sub_gridscale_orography boundary_layer_height
geopotential geopotential_at_surface high_vegetation_cover lake_cover land_sea_mask
leaf_area_index_high_vegetation leaf_area_index_low_vegetation low_vegetation_cover
mean_sea_level_pressure mean_surface_latent_heat_flux mean_surface_net_long_wave_radiation_flux
mean_surface_net_short_wave_radiation_flux mean_surface_sensible_heat_flux
mean_top_downward_short_wave_radiation_flux mean_top_net_long_wave_radiation_flux
mean_top_net_short_wave_radiation_flux mean_vertically_integrated_moisture_divergence
potential_vorticity relative_humidity sea_ice_cover sea_surface_temperature
slope_of_sub_gridscale_orography snow_depth soil_type specific_humidity
standard_deviation_of_filtered_subgrid_orography standard_deviation_of_orography surface_pressure
temperature total_cloud_cover total_column_water total_column_water_vapour type_of_high_vegetation
type_of_low_vegetation u_component_of_wind v_component_of_wind vertical_velocity
volumetric_soil_water_layer_1 volumetric_soil_water_layer_2 volumetric_soil_water_layer_3
volumetric_soil_water_layer_4
"""
_ONLY_IN_WEATHERBENCH = """
10m_wind_speed above_ground ageostrophic_wind_speed divergence eddy_kinetic_energy
geostrophic_wind_speed integrated_vapor_transport lapse_rate total_column_vapor vorticity
wind_speed
"""
_NOT_IN_ARCO = set(_ONLY_IN_WEATHERBENCH.split())
_IN_WEATHERBENCH = set(_IN_BOTH.split()) | _NOT_IN_ARCO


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
    """Return the grid of WeatherBench 2's store at this resolution, in degrees."""
    if resolution not in STORES:
        raise WeatherZooError(
            f"--resolution is {resolution:g}. Choose from {', '.join(map(str, sorted(STORES)))}."
        )
    return STORES[resolution].grid


def choose_store(
    grid: Grid, times: np.ndarray, levels: tuple[float, ...], variables: Collection[str] = ()
) -> str:
    """Return the URL of the smallest public store with these times, levels and variables.

    Its grid is the one that is asked for, or else 0.25°.
    """
    first, last = WEATHERBENCH_TIMES
    lacking = [short_name(name) for name in variables if not _is_in_weatherbench(name)]
    lacking += [f"{level:g} hPa" for level in levels if level not in STANDARD_LEVELS]
    if ((times - first) % np.timedelta64(6, "h")).any() or times[0] < first or times[-1] > last:
        lacking.append("some of these times")
    if not lacking:
        # A grid that no store has comes from the finest store, so that it is regridded only once.
        fitting = (store for store in STORES.values() if store.grid.matches(grid))
        return next(fitting, STORES[0.25]).url
    if others := [name for name in variables if name in _NOT_IN_ARCO and not _made_of(name)]:
        raise WeatherZooError(
            f"No public store has all of this: WeatherBench 2 lacks {abridged(lacking)}, and "
            f"ARCO-ERA5 lacks {abridged(others)}. Leave one of those out, or name a --source."
        )
    log.info("WeatherBench 2 lacks %s, so ARCO-ERA5 is used, at 0.25°.", abridged(lacking))
    return ARCO


def _made_of(name: str) -> tuple[str, ...]:
    """List the variables that a field is derived from. A column total counts as having none."""
    return () if is_column(name) else ingredients(name)


def _is_in_weatherbench(name: str) -> bool:
    """Tell whether WeatherBench 2 stores a variable, or what it can be derived or summed from."""
    if hours := accumulation_hours(name):
        return quantity(name) == "total_precipitation" and hours % 6 == 0
    parts = _made_of(name)
    return name in _IN_WEATHERBENCH or (bool(parts) and set(parts) <= _IN_WEATHERBENCH)
