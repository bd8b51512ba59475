"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

Data = Annotated[
    list[str], typer.Argument(help="ERA5 as netCDF, GRIB or Zarr files, zips or folders.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]
Regrid = Annotated[bool, typer.Option("--regrid", help="Bring sources on several grids to one.")]
Increment = Annotated[
    Path | None, typer.Option(help="A file of differences to add to the initial frames.")
]
Tendency = Annotated[
    Path | None, typer.Option(help="A file of changes for each day. A step adds its share.")
]
Nudge = Annotated[
    str | None, typer.Option(help="Take this box from the data at each step: N,W,S,E.")
]
NudgeTime = Annotated[
    str | None, typer.Option(help="Only relax the box, with this e-folding time.")
]
Boundary = Annotated[
    bool, typer.Option("--boundary", help="Take a regional grid's rim from the data.")
]
Persist = Annotated[
    list[str] | None, typer.Option(help="Hold a forcing, like sst, at its initial value.")
]
Device = Annotated[
    Literal["auto", "cpu", "cuda", "mps"],
    typer.Option(help="Where to run. auto is cuda if present, else cpu."),
]
Compile = Annotated[
    bool, typer.Option("--compile", help="Compile the network, for a long job on a GPU.")
]
Precision = Annotated[
    Literal["float32", "tf32", "bfloat16"],
    typer.Option(help="Arithmetic inside the network. tf32 and bfloat16 use a GPU's tensor cores."),
]
Init = Annotated[
    list[str] | None,
    typer.Option(help="An initial time, or START/END/EVERY. Default: the last possible."),
]
Every = Annotated[
    str | None, typer.Option(help="The interval between leads. Default: the shortest step.")
]
Members = Annotated[int | None, typer.Option(help="Make an ensemble of this size.")]
Seed = Annotated[int, typer.Option(help="Decides the ensemble's perturbations.")]
Perturbation = Annotated[
    float | None,
    typer.Option(
        help="The Perlin noise's amplitude, in standard deviations. Default: 0.2, or 0 where "
        "the model's own noise or the checkpoints tell the members apart."
    ),
]
BoundaryFrom = Annotated[
    list[str] | None,
    typer.Option(help="Take the rim from these analyses or this forecast. May be repeated."),
]
AllowUnphysical = Annotated[
    bool,
    typer.Option("--allow-unphysical", help="Go on past a variable's limits, and record that."),
]
Variables = Annotated[str | None, typer.Option(help="Only these, like z,msl or z500,t850.")]
Levels = Annotated[str | None, typer.Option(help="Only these, in hPa, like 500,850.")]
Area = Annotated[str | None, typer.Option(help="Only this box: N,W,S,E.")]
