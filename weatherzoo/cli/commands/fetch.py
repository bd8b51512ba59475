from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from weatherzoo.cli.options import Overwrite
from weatherzoo.errors import WeatherZooError

if TYPE_CHECKING:
    from weatherzoo.data.fetch.archive import Needs
    from weatherzoo.domain.grid import Grid


def command(
    time: Annotated[
        str, typer.Option(metavar="START/END", help="The period, such as 2020-01-01/2020-01-31.")
    ],
    out: Annotated[Path, typer.Option(help="The .nc or .zarr file to write.")],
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
        typer.Option(metavar="URL", help="A Zarr store to use in place of the public ones."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Download a slice of ERA5 from WeatherBench 2 or ARCO."""
    from weatherzoo.data.fetch.archive import Needs, fetch
    from weatherzoo.data.fetch.stores import grid_at

    needs, grid = (Needs(), None) if user is None else _needs_of(user)
    grid = grid if resolution is None else grid_at(resolution)
    fetch(needs, time, out.expanduser(), grid=grid, source=source, overwrite=overwrite)
    print(out)


def _needs_of(user: str) -> "tuple[Needs, Grid | None]":
    from weatherzoo.data.fetch.archive import Needs
    from weatherzoo.training.config.reading import PRESETS, load_config

    fields = ("step_hours", "surface", "upper", "levels", "static", "frames")
    path = Path(user).expanduser()
    if user in PRESETS or path.suffix.lower() in (".yaml", ".yml"):
        config = load_config(user)
        if not config.start_from:
            return Needs(*(getattr(config.task, name) for name in fields)), None
        path = Path(config.start_from)  # fine-tuning keeps its checkpoint's task and grid
    if not path.exists():
        raise WeatherZooError(
            f"'{path}' is not a model, a config or a preset: {', '.join(PRESETS)}."
        )

    from weatherzoo.loading.opening import load

    model = load(path)
    return Needs(*(getattr(model.task, name) for name in fields)), model.grid
