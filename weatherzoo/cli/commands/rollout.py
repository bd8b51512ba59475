import logging
from pathlib import Path
from typing import Annotated

import typer

from weatherzoo.cli.options import Data, Device, Overwrite, Precision

log = logging.getLogger(__name__)


def command(
    data: Data,
    model: Annotated[
        list[Path],
        typer.Option(
            help="A checkpoint, training folder or ONNX file. Several roll out hierarchically."
        ),
    ],
    lead: Annotated[str, typer.Option(help="How far ahead, such as 120h or 5d.")],
    out: Annotated[Path, typer.Option(help="The .nc or .zarr file to write.")],
    init: Annotated[
        list[str] | None,
        typer.Option(help="An initial time, or START/END/EVERY. Default: the last possible."),
    ] = None,
    every: Annotated[
        str | None, typer.Option(help="The interval between leads. Default: the shortest step.")
    ] = None,
    members: Annotated[
        int | None, typer.Option(help="Make an ensemble of this size; member 0 is the control.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Decides the ensemble's perturbations.")] = 0,
    deviation: Annotated[
        bool,
        typer.Option("--deviation", help="Also write each step's predicted standard deviation."),
    ] = False,
    regrid: Annotated[
        bool, typer.Option("--regrid", help="Bring the data to the model's grid.")
    ] = False,
    variables: Annotated[str | None, typer.Option(help="Write only these, like z,msl.")] = None,
    levels: Annotated[str | None, typer.Option(help="Write only these, like 500,850.")] = None,
    area: Annotated[str | None, typer.Option(help="Write only this box: N,W,S,E.")] = None,
    boundary: Annotated[
        bool, typer.Option("--boundary", help="Take a regional grid's rim from the data.")
    ] = False,
    device: Device = "auto",
    precision: Precision = "float32",
    overwrite: Overwrite = False,
) -> None:
    """Make a forecast."""
    from weatherzoo.forecasting import rollout
    from weatherzoo.loading.opening import load, settle_device
    from weatherzoo.runtime.devices import choose_device

    place = choose_device(settle_device(device, model), precision)
    rollout(
        [load(path, place, precision) for path in model],
        data,
        init,
        lead=lead,
        every=every,
        members=members,
        seed=seed,
        deviation=deviation,
        regrid=regrid,
        boundary=boundary,
        variables=variables,
        levels=levels,
        area=area,
        out=out,
        overwrite=overwrite,
        progress=True,
    ).close()
    log.info("Wrote %s.", out)
