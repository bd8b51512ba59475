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
