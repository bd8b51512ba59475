import logging
from pathlib import Path
from typing import Annotated, Literal

import typer

from weatherzoo.cli.options import Overwrite
from weatherzoo.errors import WeatherZooError

log = logging.getLogger(__name__)


def command(
    kind: Annotated[Literal["map", "training"], typer.Argument(help="What to draw.")],
    paths: Annotated[
        list[str],
        typer.Argument(help="map: a forecast or analyses, then any truth. training: a folder."),
    ],
    out: Annotated[Path, typer.Option(help="A .png, .pdf or .svg; or a .gif of a map's leads.")],
    variable: Annotated[str | None, typer.Option(help="Default: msl, if it is there.")] = None,
    level: Annotated[float | None, typer.Option(help="In hPa. Default: nearest 500.")] = None,
    init: Annotated[str | None, typer.Option(help="The initial time. Default: the first.")] = None,
    lead: Annotated[str | None, typer.Option(help="Such as 24h. Default: the last.")] = None,
    area: Annotated[str | None, typer.Option(help="Draw only this box: N,W,S,E.")] = None,
    track: Annotated[Path | None, typer.Option(help="Tracks to draw on top, as CSV.")] = None,
    regrid: Annotated[
        bool, typer.Option("--regrid", help="Bring the truth to the forecast's grid.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Draw a field beside the truth and the error, or a training run's curves."""
    from weatherzoo.evaluation.curves import plot_training
    from weatherzoo.evaluation.cyclones import read_tracks
    from weatherzoo.evaluation.maps import draw_maps
    from weatherzoo.evaluation.pictures import STILL, check_picture
    from weatherzoo.evaluation.scenes import read_scenes

    out = out.expanduser()
    check_picture(out, overwrite, paths, (*STILL, ".gif") if kind == "map" else STILL)
    if kind == "training":
        if any((paths[1:], variable, level, init, lead, area, track, regrid)):
            raise WeatherZooError("plot training takes one folder, and none of a map's options.")
        plot_training(Path(paths[0]).expanduser(), out)
    else:
        tracks = read_tracks(track) if track else None
        scenes = read_scenes(
            paths[0],
            paths[1:],
            variable=variable,
            level=level,
            init=init,
            lead=lead,
            area=area,
            regrid=regrid,
            animate=out.suffix.lower() == ".gif",
        )
        draw_maps(scenes, out, tracks)
    log.info("Wrote %s.", out)
