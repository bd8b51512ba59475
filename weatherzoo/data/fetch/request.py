"""Check the options of `fetch`, and hand over to the download of ERA5 or of operational states."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from weatherzoo.data.fetch.archive import USUAL, ChooseTask, fetch_archive
from weatherzoo.data.fetch.operational import fetch_states
from weatherzoo.data.fetch.services import SERVICES
from weatherzoo.data.fetch.stores import STORES, grid_at
from weatherzoo.data.physics.regrid import box_of
from weatherzoo.domain.area import Area
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.times import parse_period, parse_time
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.runtime.files import check_output
from weatherzoo.runtime.inputs import is_store
from weatherzoo.runtime.output import has_recipe

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """The fields, grid and area that a model or a config needs.

    `choose_task` gets the fields and levels that the source offers, and returns the task to fetch.
    By default, all that is offered is fetched.
    """

    choose_task: ChooseTask = lambda offered, levels: offered
    grid: Grid | None = None
    area: Area | None = None
    inputs: Sequence[str | Path] = ()  # the model or config, which the output must not replace


def fetch_request(
    request: Request,
    time: str,
    out: Path,
    *,
    resolution: float | None = None,
    source: str | None = None,
    skip_gaps: bool = False,
    overwrite: bool = False,
) -> None:
    """Download the requested fields for `time`, which is a time, `START/END` or `latest`.

    `source` is `ifs`, `gfs`, or a Zarr store's path or URL. By default, a public store of ERA5 is
    chosen. `resolution` is in degrees, and takes the place of the request's grid.
    """
    check_output(out, overwrite or has_recipe(out), request.inputs)
    choose_task, grid, period = request.choose_task, request.grid, _parse_when(time)
    # A local store named `ifs` or `gfs` wins over the service, as a path wins over a model's name.
    if source and source.lower() in SERVICES and not is_store(Path(source)):
        given = {"--resolution": resolution not in (None, 0.25), "--skip-gaps": skip_gaps}
        unfit = [option for option in given if given[option]]
        refuse(f"--source {source} gives whole runs at 0.25°, and does not take", unfit)
        task = choose_task(USUAL, USUAL.levels)
        if source.lower() == "gfs" and task.frames == 1 and {*task.channels} == {*USUAL.channels}:
            log.warning(
                "If this is for the published Pangu-Weather, use --source ifs. Its authors support "
                "only ERA5 and ECMWF's states: others may differ greatly where geopotential is "
                "negative."
            )
        fetch_states(SERVICES[source.lower()], task, period, out, overwrite)
        if grid and not box_of(STORES[0.25].grid, grid):
            log.info("The model is on another grid, so give `rollout` the option --regrid.")
        return
    if period is None:
        raise WeatherZooError(
            "--time latest needs --source ifs or gfs, since ERA5 appears days late."
        )
    grid = grid if resolution is None else grid_at(resolution)
    fetch_archive(
        choose_task,
        period,
        out,
        grid=grid,
        area=request.area,
        source=source,
        skip_gaps=skip_gaps,
        overwrite=overwrite,
    )


def _parse_when(text: str) -> tuple[np.datetime64, np.datetime64] | None:
    """Parse `--time` into its first and last time. Returns None for `latest`."""
    if text.strip().lower() == "latest":
        return None
    try:
        if "/" in text:
            return parse_period(text)
        return parse_time(text), parse_time(text)
    except WeatherZooError as error:
        raise WeatherZooError(f"--time: {error}") from error
