"""Pangu-Weather and FengWu on an Earth attention that keeps the globe whole."""

from importlib import import_module
from typing import Any

from weatherzoo.errors import WeatherZooError

__version__ = "0.1.0"
__all__ = ["WeatherZooError", "load", "open_era5", "rollout", "score", "spectra", "to_earth2studio"]

# Imported on first use, so that `--help` waits for neither torch nor xarray.
_HOMES = {
    "load": "loading.opening",
    "open_era5": "data.era5",
    "rollout": "forecasting",
    "score": "evaluation.scores.metrics",
    "spectra": "evaluation.scores.metrics",
    "to_earth2studio": "interop.earth2studio",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'weatherzoo' has no attribute {name!r}")
    return getattr(import_module(f"weatherzoo.{_HOMES[name]}"), name)
