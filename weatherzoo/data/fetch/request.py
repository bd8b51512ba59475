"""From the options of `fetch` to a download from an archive or from a forecast centre."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np

from weatherzoo.data.fetch.archive import USUAL, fetch_archive
from weatherzoo.data.fetch.operational import fetch_states
from weatherzoo.data.fetch.services import SERVICES
from weatherzoo.data.fetch.stores import STORES, grid_at
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task
from weatherzoo.domain.times import parse_period, parse_time
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.runtime.inputs import is_store

log = logging.getLogger(__name__)


def fetch(
    choose_task: Callable[[Task], Task],
    time: str,
    out: Path,
    *,
    grid: Grid | None = None,
    resolution: float | None = None,
    source: str | None = None,
    skip_gaps: bool = False,
    overwrite: bool = False,
) -> None:
    """`choose_task` picks from the fields on offer, and `grid` is the model's, if there is one."""
    period = _parse_when(time)
    # Like a model's name, that of a service gives way to a store at that path.
    if source and source.lower() in SERVICES and not is_store(Path(source)):
        given = {"--resolution": resolution not in (None, 0.25), "--skip-gaps": skip_gaps}
        unfit = [option for option in given if given[option]]
        refuse(f"--source {source} gives whole runs at 0.25°, and does not take", unfit)
        fetch_states(SERVICES[source.lower()], choose_task(USUAL), period, out, overwrite)
        if grid and not grid.matches(STORES[0.25].grid):
            log.info("The model is on another grid, so give `rollout` the option --regrid.")
        return
    if period is None:
        raise WeatherZooError(
            "--time latest needs --source ifs or gfs, since ERA5 appears days late."
        )
    grid = grid if resolution is None else grid_at(resolution)
    fetch_archive(
        choose_task, period, out, grid=grid, source=source, skip_gaps=skip_gaps, overwrite=overwrite
    )


def _parse_when(text: str) -> tuple[np.datetime64, np.datetime64] | None:
    """The first and last time, or None for `latest`."""
    if text.strip().lower() == "latest":
        return None
    try:
        if "/" in text:
            return parse_period(text)
        return parse_time(text), parse_time(text)
    except WeatherZooError as error:
        raise WeatherZooError(f"--time: {error}") from error
