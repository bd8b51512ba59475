"""Arguments that several commands share."""

from typing import Annotated, Literal

import typer

Data = Annotated[
    list[str], typer.Argument(help="ERA5 as netCDF, GRIB or Zarr files, zips or folders.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]
Regrid = Annotated[bool, typer.Option("--regrid", help="Bring sources on several grids to one.")]
Device = Annotated[
    Literal["auto", "cpu", "cuda", "mps"],
    typer.Option(help="Where to run. auto is cuda if present, else cpu."),
]
Precision = Annotated[
    Literal["float32", "tf32", "bfloat16"],
    typer.Option(help="Arithmetic inside the network. tf32 and bfloat16 use a GPU's tensor cores."),
]
