"""The commands under `weatherzoo plot`."""

import logging
from pathlib import Path
from typing import Annotated, Literal

import typer

from weatherzoo.cli.help import PlainCommand
from weatherzoo.cli.options import Overwrite

log = logging.getLogger(__name__)


group = typer.Typer(help="Draw maps, masks and training curves.", no_args_is_help=True)

Picture = Annotated[Path, typer.Option(help="The .png, .pdf or .svg to write.")]


@group.command("map", cls=PlainCommand)
def map_(
    paths: Annotated[
        list[str], typer.Argument(help="A forecast and then any truth, or files of analyses.")
    ],
    out: Annotated[Path, typer.Option(help="A .png, .pdf or .svg; or a .gif of all the leads.")],
    truth: Annotated[
        list[str] | None, typer.Option(help="Analyses to draw beside it. May be repeated.")
    ] = None,
    variable: Annotated[
        str | None, typer.Option(help="The field, like z500 or ws10. Default: msl.")
    ] = None,
    level: Annotated[
        float | None, typer.Option(help="The level. Default: the nearest to 500.")
    ] = None,
    init: Annotated[str | None, typer.Option(help="The initial time. Default: the first.")] = None,
    lead: Annotated[
        str | None, typer.Option(help="The lead, such as 24h. Default: the last.")
    ] = None,
    area: Annotated[str | None, typer.Option(help="Draw only this box: N,W,S,E.")] = None,
    track: Annotated[
        list[Path] | None, typer.Option(help="Tracks to draw on top. May be repeated.")
    ] = None,
    strike: Annotated[
        float | None,
        typer.Option(
            help="Show the share of members whose first --track passes within so many km."
        ),
    ] = None,
    minus: Annotated[
        str | None, typer.Option(help="Show the difference from this control forecast.")
    ] = None,
    regrid: Annotated[
        bool, typer.Option("--regrid", help="Bring the truth or control to the forecast's grid.")
    ] = False,
    spread: Annotated[
        bool, typer.Option("--spread", help="Show an ensemble's spread, not its mean.")
    ] = False,
    threshold: Annotated[
        str | None, typer.Option(help="Show the chance of this event, like 'msl<980hPa'.")
    ] = None,
    wind: Annotated[
        bool, typer.Option("--wind", help="Draw arrows of the wind at the field's level.")
    ] = False,
    projection: Annotated[
        Literal["robinson", "north-polar", "south-polar", "flat"] | None,
        typer.Option(help="Default: the one that suits the area."),
    ] = None,
    centre: Annotated[
        float | None, typer.Option(help="The longitude in the middle of a global or polar map.")
    ] = None,
    colours: Annotated[str | None, typer.Option(help="A Matplotlib colour map.")] = None,
    limits: Annotated[
        str | None, typer.Option(help="The ends of the colour scale, in the map's units.")
    ] = None,
    dpi: Annotated[
        float | None, typer.Option(help="The resolution. Default: 150, or 90 for a .gif.")
    ] = None,
    title: Annotated[str | None, typer.Option(help="Replaces the heading.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw a field, or forecast, truth and error side by side."""
    from weatherzoo.data.forecasts.opening import find_forecast, other_files
    from weatherzoo.plotting.maps import plot_map

    if not truth and len(paths) > 1 and find_forecast(paths[0]):
        count = 1 + len(other_files(paths[0], paths[1:]))
        paths, truth = paths[:count], paths[count:]
    plot_map(
        paths,
        *(truth or ()),
        out=out,
        variable=variable,
        level=level,
        init=init,
        lead=lead,
        area=area,
        track=track,
        strike=strike,
        minus=minus,
        regrid=regrid,
        spread=spread,
        threshold=threshold,
        wind=wind,
        projection=projection,
        centre=centre,
        colours=colours,
        limits=limits,
        dpi=dpi,
        title=title,
        overwrite=overwrite,
    )
    log.info("Wrote %s.", out)


@group.command(cls=PlainCommand)
def mask(
    out: Picture,
    grid: Annotated[str, typer.Option(help="Tokens: [levels,]rows,columns.")] = "8,8",
    window: Annotated[
        str, typer.Option(metavar="SIZES", help="One size, or one for each axis.")
    ] = "4",
    shift: Annotated[
        str | None, typer.Option(help="The shift of every other block. Default: half the window.")
    ] = None,
    blocks: Annotated[int, typer.Option(help="Follow a token through this many blocks.")] = 2,
    overwrite: Overwrite = False,
) -> None:
    """Draw the corrected attention mask beside Swin's and PhysicsNeMo's."""
    from weatherzoo.plotting.masks import plot_mask

    plot_mask(grid, window, shift, blocks=blocks, out=out, overwrite=overwrite)
    log.info("Wrote %s.", out)


@group.command(cls=PlainCommand)
def training(
    runs: Annotated[list[Path], typer.Argument(help="Training folders.")],
    out: Picture,
    variables: Annotated[
        str | None, typer.Option(help="Channels like z500,t2m. Default: two headline fields.")
    ] = None,
    against: Annotated[
        Literal["steps", "seconds"], typer.Option(help="The horizontal axis.")
    ] = "steps",
    overwrite: Overwrite = False,
) -> None:
    """Draw the loss and validation error of training runs."""
    from weatherzoo.plotting.training import plot_training

    plot_training(runs, out, variables=variables, against=against, overwrite=overwrite)
    log.info("Wrote %s.", out)
