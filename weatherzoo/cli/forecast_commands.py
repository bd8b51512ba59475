"""The commands that forecast."""

import logging
from pathlib import Path
from typing import Annotated

import typer

import weatherzoo
from weatherzoo.arguments import local_path
from weatherzoo.cli.options import (
    AllowUnphysical,
    Area,
    Boundary,
    BoundaryFrom,
    Compile,
    Data,
    Device,
    Every,
    Increment,
    Init,
    Levels,
    Members,
    Nudge,
    NudgeTime,
    Overwrite,
    Persist,
    Perturbation,
    Precision,
    Seed,
    Tendency,
    Variables,
)

log = logging.getLogger(__name__)

ToModelGrid = Annotated[bool, typer.Option("--regrid", help="Bring the data to the model's grid.")]


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to fill.")] = Path("demo"),
    overwrite: Overwrite = False,
) -> None:
    """Forecast real weather, then train, run, score and draw both models on synthetic data."""
    from weatherzoo.cli.demonstration import run_demo

    for summary in run_demo(local_path(out), overwrite):
        print(summary, flush=True)


def rollout(
    data: Data,
    model: Annotated[
        list[str],
        typer.Option(
            help="A model's name, checkpoint, training folder or ONNX file. Several roll out "
            "hierarchically or, with one step, as members."
        ),
    ],
    lead: Annotated[str, typer.Option(help="How far ahead, such as 120h or 5d.")],
    out: Annotated[
        Path,
        typer.Option(
            help="The .nc, .zarr or .grib2 file to write. {init} and {lead} give one for each."
        ),
    ],
    init: Init = None,
    every: Every = None,
    members: Members = None,
    seed: Seed = 0,
    perturbation: Perturbation = None,
    deviation: Annotated[
        bool,
        typer.Option("--deviation", help="Also write each step's predicted standard deviation."),
    ] = False,
    regrid: ToModelGrid = False,
    variables: Variables = None,
    levels: Levels = None,
    area: Area = None,
    boundary: Boundary = False,
    boundary_from: BoundaryFrom = None,
    increment: Increment = None,
    tendency: Tendency = None,
    nudge: Nudge = None,
    nudge_time: NudgeTime = None,
    persist: Persist = None,
    allow_unphysical: AllowUnphysical = False,
    device: Device = "auto",
    precision: Precision = "float32",
    compile: Compile = False,
    overwrite: Overwrite = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Finish an interrupted rollout, or start one.")
    ] = False,
) -> None:
    """Make a forecast. Under torchrun, the processes share its initial times and members."""
    options = dict(locals())
    weatherzoo.rollout(**options, distributed=True, progress=True).close()
    log.info("Wrote %s.", out)


def assimilate(
    data: Data,
    model: Annotated[str, typer.Option(help="A model's name, checkpoint or training folder.")],
    observations: Annotated[
        list[str], typer.Option(help="A CSV table; or gridded data, which may be repeated.")
    ],
    out: Annotated[Path, typer.Option(help="The .nc or .zarr file to write.")],
    init: Annotated[
        str | None, typer.Option(help="The first window's start. Default: the last possible.")
    ] = None,
    window: Annotated[str, typer.Option(help="The length of a window.")] = "24h",
    cycles: Annotated[int, typer.Option(help="The number of windows.")] = 1,
    error: Annotated[
        list[str] | None,
        typer.Option(
            help="The observations' error, like msl=100. Default: a fifth of a day's change."
        ),
    ] = None,
    background_error: Annotated[
        list[str] | None,
        typer.Option(
            help="The background's error. Default: a day's change, or a fifth of it with "
            "gridded observations."
        ),
    ] = None,
    length_scale: Annotated[
        float, typer.Option(help="How far the increments are correlated.")
    ] = 700,
    variables: Annotated[str | None, typer.Option(help="Use only these, like msl,z500.")] = None,
    area: Annotated[str | None, typer.Option(help="Use only this box: N,W,S,E.")] = None,
    iterations: Annotated[int, typer.Option(help="The most model runs in a window.")] = 50,
    tolerance: Annotated[
        float,
        typer.Option(metavar="SHARE", help="Stop when the gradient has fallen to this share."),
    ] = 0.02,
    regrid: ToModelGrid = False,
    boundary: Boundary = False,
    boundary_from: BoundaryFrom = None,
    persist: Persist = None,
    device: Device = "auto",
    precision: Precision = "float32",
    compile: Compile = False,
    overwrite: Overwrite = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Finish interrupted cycles, or start them.")
    ] = False,
) -> None:
    """Fit a model's initial state to observations, by 4D-Var."""
    options = dict(locals())
    with weatherzoo.assimilate(**options, progress=True) as analyses:
        print(analyses.attrs["fit"])
    log.info("Wrote %s.", out)
