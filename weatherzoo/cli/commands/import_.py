from pathlib import Path
from typing import Annotated

import typer

from weatherzoo.cli.options import Overwrite
from weatherzoo.errors import WeatherZooError


def command(
    file: Annotated[
        Path,
        typer.Argument(
            help="A published pangu_weather_N.onnx, its model's name, or PhysicsNeMo's .mdlus."
        ),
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
    verify: Annotated[
        bool,
        typer.Option(
            "--verify", help=".onnx: compare one step with the file's own in ONNX Runtime."
        ),
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Make a checkpoint from published Pangu-Weather or PhysicsNeMo weights."""
    from weatherzoo.domain.times import parse_hours
    from weatherzoo.loading.importing import import_weights
    from weatherzoo.loading.physicsnemo.mdlus_import import Setting

    setting = Setting(
        step_hours=None if step is None else parse_hours(step),
        mean=mean,
        std=std,
        static=static,
        grid=grid,
        variables=_words(variables),
        levels=_numbers(levels),
        legacy_mask=legacy_mask,
    )
    forecaster = import_weights(file, out, setting, verify=verify, overwrite=overwrite)
    count = sum(parameter.numel() for parameter in forecaster.parameters())
    print(f"Wrote {out}: {forecaster.description}, {count:,} parameters.")
    if verify:
        print(f"It matches the file in ONNX Runtime within {forecaster.card.origin['verified']}.")


def _words(text: str | None) -> list[str]:
    return (text or "").replace(",", " ").split()


def _numbers(text: str | None) -> list[float]:
    try:
        return [float(word) for word in _words(text)]
    except ValueError as error:
        raise WeatherZooError(f"--levels must be numbers like 1000,925,850: '{text}'.") from error
