from pathlib import Path
from typing import Annotated

import typer

from weatherzoo.cli.options import Overwrite
from weatherzoo.errors import WeatherZooError, refuse, require_extra
from weatherzoo.runtime.files import check_output


def command(
    file: Annotated[
        Path, typer.Argument(help="A published pangu_weather_N.onnx, or PhysicsNeMo's .mdlus.")
    ],
    out: Annotated[Path, typer.Option(metavar="CHECKPOINT", help="The .safetensors to write.")],
    step: Annotated[
        str | None, typer.Option(help="How far one call advances, unless the file's name says.")
    ] = None,
    mean: Annotated[
        Path | None, typer.Option(metavar="NPY", help=".mdlus: the mean of each channel.")
    ] = None,
    std: Annotated[
        Path | None, typer.Option(metavar="NPY", help=".mdlus: each channel's standard deviation.")
    ] = None,
    static: Annotated[
        Path | None,
        typer.Option(metavar="NPY", help=".mdlus: Pangu's three surface masks, as they went in."),
    ] = None,
    variables: Annotated[
        str | None,
        typer.Option(help=".mdlus: the nine variables in order, like msl,u10,v10,t2m,z,q,t,u,v."),
    ] = None,
    levels: Annotated[
        str | None, typer.Option(help=".mdlus: the levels in order, like 1000,925,…,50.")
    ] = None,
    grid: Annotated[
        str | None,
        typer.Option(metavar="DATA", help=".mdlus: data on its grid, if that is not pole to pole."),
    ] = None,
    legacy_mask: Annotated[
        bool, typer.Option("--legacy-mask", help=".mdlus: keep the longitude mask and its seam.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Make a checkpoint from published Pangu-Weather or PhysicsNeMo weights."""
    file, out = file.expanduser(), out.expanduser()
    if file.suffix.lower() not in (".onnx", ".mdlus"):
        raise WeatherZooError(f"{file} is neither an .onnx nor an .mdlus file.")
    if out.suffix.lower() == ".onnx":
        raise WeatherZooError(f"{out} would be a checkpoint. End its name in .safetensors.")
    check_output(out, overwrite, [path for path in (file, mean, std, static, grid) if path])

    from weatherzoo.domain.times import parse_hours
    from weatherzoo.forecaster.checkpoint import save_checkpoint

    hours = None if step is None else parse_hours(step)
    if file.suffix.lower() == ".onnx":
        options = {"mean": mean, "std": std, "static": static, "variables": variables}
        options |= {"levels": levels, "grid": grid}
        given = [f"--{name}" for name in options if options[name]] + ["--legacy-mask"] * legacy_mask
        refuse("These options are for .mdlus files only", given)
        require_extra("onnx", "onnx")
        from weatherzoo.loading.onnx.file import OnnxFile
        from weatherzoo.loading.published.pangu_weights import import_pangu

        forecaster = import_pangu(OnnxFile(file), hours)
    else:
        from weatherzoo.data.era5 import open_era5
        from weatherzoo.domain.grid import Grid
        from weatherzoo.loading.physicsnemo.mdlus_import import Setting, import_mdlus

        setting = Setting(
            step_hours=hours,
            mean=mean,
            std=std,
            static=static,
            grid=Grid.of(open_era5(grid)) if grid else None,
            variables=_words(variables),
            levels=_numbers(levels),
            legacy_mask=legacy_mask,
        )
        forecaster = import_mdlus(file, setting)
    save_checkpoint(forecaster, out)
    count = sum(parameter.numel() for parameter in forecaster.parameters())
    print(f"Wrote {out}: {forecaster.description}, {count:,} parameters.")


def _words(text: str | None) -> list[str]:
    return (text or "").replace(",", " ").split()


def _numbers(text: str | None) -> list[float]:
    try:
        return [float(word) for word in _words(text)]
    except ValueError as error:
        raise WeatherZooError(f"--levels must be numbers like 1000,925,850: '{text}'.") from error
