from pathlib import Path
from typing import Annotated, Literal

import typer

from weatherzoo.cli.options import Overwrite


def command(
    checkpoint: Annotated[
        str, typer.Argument(help="A checkpoint, a training folder or a model's name.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="The file to write.")],
    layout: Annotated[
        Literal["native", "pangu"],
        typer.Option(help="The ports: state and next_state, or the published Pangu-Weather's."),
    ] = "native",
    overwrite: Overwrite = False,
) -> None:
    """Write a model as an ONNX file, checked against PyTorch."""
    from rich.filesize import decimal

    from weatherzoo.interop.exporting import export

    difference = export(checkpoint, out, layout=layout, overwrite=overwrite)
    print(
        f"Wrote {out} ({decimal(out.expanduser().stat().st_size)}). ONNX Runtime matches PyTorch "
        f"within {difference:.1e} standard deviations."
    )
