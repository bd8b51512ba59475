"""Pangu-Weather and FengWu on an Earth attention that keeps the globe whole."""

import lazy_loader

__version__ = "0.3.0"

# `__init__.pyi` lists the public names. Each is imported on first use, so that `--help` waits for
# neither torch nor xarray.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
