"""Where weatherzoo keeps what it can get or work out again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """`WEATHERZOO_CACHE`, or else the system's usual place."""
    import pooch  # slow to import, and most commands need no cache

    return Path(os.environ.get("WEATHERZOO_CACHE") or pooch.os_cache("weatherzoo")).expanduser()
