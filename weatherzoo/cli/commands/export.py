from pathlib import Path
from typing import Annotated, Literal

import typer

from weatherzoo.cli.options import Overwrite
from weatherzoo.errors import WeatherZooError, require_extra
from weatherzoo.runtime.files import check_output


def command(
    checkpoint: Annotated[Path, typer.Argument(help="A checkpoint or a training folder.")],
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="The file to write.")],
    layout: Annotated[
        Literal["native", "pangu"],
        typer.Option(help="The ports: state and next_state, or the published Pangu-Weather's."),
    ] = "native",
    overwrite: Overwrite = False,
) -> None:
    """Write a model as an ONNX file, checked against PyTorch."""
    require_extra("onnx", "onnx", "onnxruntime", "onnxscript")
    out = out.expanduser()
    if out.suffix.lower() != ".onnx":
        raise WeatherZooError(f"The name {out} must end in .onnx.")
    check_output(out, overwrite, [checkpoint])

    from weatherzoo.forecaster.checkpoint import load_checkpoint
    from weatherzoo.interop.onnx_export import data_path, export_onnx

    check_output(data_path(out), overwrite, [checkpoint])
    difference = export_onnx(load_checkpoint(checkpoint), out, layout)
    print(
        f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB). ONNX Runtime matches PyTorch within "
        f"{difference:.1e} standard deviations."
    )
