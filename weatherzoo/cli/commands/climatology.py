import logging
from pathlib import Path
from typing import Annotated

import typer

from weatherzoo.cli.options import Data, Overwrite

log = logging.getLogger(__name__)


def command(
    data: Data,
    out: Annotated[Path, typer.Option(help="The .nc or .zarr file to write.")],
    time: Annotated[
        str | None, typer.Option(help="START/END: the training period. Default: all the data.")
    ] = None,
    variables: Annotated[str | None, typer.Option(help="Only these, like z,msl.")] = None,
    levels: Annotated[str | None, typer.Option(help="Only these, like 500,850.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Average a period, as the reference for ACC."""
    from weatherzoo.data.era5 import open_era5
    from weatherzoo.evaluation.climatology.averaging import write_climatology
    from weatherzoo.runtime.files import check_output
    from weatherzoo.runtime.storage import check_format

    check_format(out := out.expanduser())
    check_output(out, overwrite, data)
    write_climatology(open_era5(*data), out, time, variables, levels)
    log.info("Wrote %s.", out)
