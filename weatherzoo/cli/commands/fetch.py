from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from weatherzoo.cli.options import Overwrite
from weatherzoo.errors import WeatherZooError

if TYPE_CHECKING:
    from weatherzoo.domain.grid import Grid
    from weatherzoo.domain.task import Task


def command(
    time: Annotated[
        str,
        typer.Option(
            metavar="WHEN",
            help="A period like 2020-01-01/2020-01-31, or a time like 2020-01-01T06. "
            "For ifs and gfs, also: latest.",
        ),
    ],
    out: Annotated[
        Path, typer.Option(help="The .nc or .zarr file to write; for ifs and gfs, a .grib2.")
    ],
    user: Annotated[
        str | None,
        typer.Option(
            "--for",
            metavar="CONFIG|MODEL",
            help="Take what this preset, config or model needs. Default: the papers' 69 fields.",
        ),
    ] = None,
    resolution: Annotated[
        float | None,
        typer.Option(help="0.25, 1.5 or 5.625 degrees. Default: the model's grid, or 1.5."),
    ] = None,
    source: Annotated[
        str | None,
        typer.Option(
            metavar="ifs|gfs|URL",
            help="ECMWF's or NOAA's operational states, or a Zarr store. Default: public ERA5.",
        ),
    ] = None,
    skip_gaps: Annotated[
        bool,
        typer.Option("--skip-gaps", help="Leave out times at which a store has no usable data."),
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Download a slice of ERA5, or today's initial state from ECMWF or NOAA."""
    from weatherzoo.data.fetch.request import fetch
    from weatherzoo.runtime.files import check_output

    out = out.expanduser()
    choose_task, grid, inputs = _wanted_by(user)
    check_output(out, overwrite, inputs)
    fetch(
        choose_task,
        time,
        out,
        grid=grid,
        resolution=resolution,
        source=source,
        skip_gaps=skip_gaps,
        overwrite=overwrite,
    )
    print(out)


def _wanted_by(user: str | None) -> "tuple[Callable[[Task], Task], Grid | None, list[str | Path]]":
    """How `--for` chooses among the fields on offer, its grid, and the files that it stands for."""
    if user is None:
        return lambda offered: offered, None, []

    from weatherzoo.loading.opening import MODEL_NAMES, model_file, task_and_grid
    from weatherzoo.training.config.reading import PRESETS, load_config
    from weatherzoo.training.config.tasks import resolve_task

    model = user
    if user in PRESETS or Path(user).suffix.lower() in (".yaml", ".yml"):
        config = load_config(user)
        if not config.start_from:
            return partial(resolve_task, config.task), None, [user]
        model = config.start_from  # fine-tuning keeps its checkpoint's task and grid
    if not (model in MODEL_NAMES or Path(model).expanduser().exists()):
        names = ", ".join([*MODEL_NAMES, *PRESETS])
        raise WeatherZooError(f"'{model}' is not a model, a config or a preset: {names}.")
    task, grid = task_and_grid(model)

    def choose(offered: "Task") -> "Task":
        # A model carries its static fields, so it can do without those that are not on offer.
        return replace(task, static=tuple(name for name in task.static if name in offered.static))

    return choose, grid, [user, model_file(model)]
