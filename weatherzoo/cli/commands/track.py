import logging
from pathlib import Path
from typing import Annotated

import typer

from weatherzoo.cli.options import Overwrite

log = logging.getLogger(__name__)


def command(
    data: Annotated[list[str], typer.Argument(help="A forecast, or files of analyses.")],
    start: Annotated[str, typer.Option(help="Where the cyclone is at first: LAT,LON.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    time: Annotated[str | None, typer.Option(help="When it is there. Default: at first.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Follow a cyclone."""
    from weatherzoo.evaluation.cyclones import parse_position, track
    from weatherzoo.evaluation.forecasts import open_series
    from weatherzoo.runtime.files import atomic_output, check_output

    position = parse_position(start)
    check_output(out := out.expanduser(), overwrite, data)
    tracks = track(open_series(data, time), position, time)
    with atomic_output(out) as draft:
        tracks.to_csv(draft, index=False, date_format="%Y-%m-%dT%H:%M:%S")
    log.info("Wrote %d positions to %s.", len(tracks), out)
