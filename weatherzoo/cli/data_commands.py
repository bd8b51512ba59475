"""The commands that download data, and that describe files."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from weatherzoo.arguments import local_path
from weatherzoo.cli.options import Overwrite, Regrid
from weatherzoo.errors import WeatherZooError

if TYPE_CHECKING:
    from weatherzoo.data.fetch.request import Request
    from weatherzoo.domain.task import Task


def fetch(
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
    config_or_model: Annotated[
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
    from weatherzoo.data.fetch.request import Request, fetch_request

    request = Request() if config_or_model is None else _request_of(config_or_model)
    fetch_request(
        request,
        time,
        local_path(out),
        resolution=resolution,
        source=source,
        skip_gaps=skip_gaps,
        overwrite=overwrite,
    )
    print(out)


def _request_of(config_or_model: str) -> "Request":
    """Work out which fields, grid and area to fetch for a preset, a config file or a model."""
    from weatherzoo.data.fetch.request import Request
    from weatherzoo.loading.opening import MODEL_NAMES, model_file, task_and_grid
    from weatherzoo.training.config.reading import load_config
    from weatherzoo.training.config.sources import PRESETS
    from weatherzoo.training.config.tasks import resolve_task

    config, parent, grid, inputs = None, None, None, [Path(config_or_model)]
    if config_or_model in PRESETS or Path(config_or_model).suffix.lower() in (".yaml", ".yml"):
        config = load_config(config_or_model)
    model = config.start_from if config else config_or_model
    if model:
        if not (model in MODEL_NAMES or local_path(model).exists()):
            names = ", ".join([*MODEL_NAMES, *PRESETS])
            raise WeatherZooError(f"'{model}' is not a model, a config or a preset: {names}.")
        parent, grid = task_and_grid(model)
        inputs.append(model_file(model))

    def choose(offered: "Task", levels: tuple[float, ...]) -> "Task":
        if parent and not (config and config.adapt):
            return parent
        assert config is not None
        wanted = config.task
        if wanted.levels is None and not (parent and parent.levels):
            wanted = wanted.model_copy(update={"levels": levels})
        return resolve_task(wanted, offered, parent)

    return Request(choose, grid, config.data.area if config else None, inputs)


def inspect(
    paths: Annotated[
        list[str], typer.Argument(help="Data, forecasts, checkpoints, training folders or ONNX.")
    ],
    model: Annotated[
        str | None, typer.Option("--for", help="Say what the data lacks for this model.")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="With --for: fail unless the model can start.")
    ] = False,
    regrid: Regrid = False,
) -> None:
    """Say what files hold."""
    from weatherzoo.cli.inspection import describe

    print(describe(paths, model, check, regrid))
