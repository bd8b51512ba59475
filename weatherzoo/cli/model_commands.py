"""The commands that check the machine, and that list, import and export models."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import weatherzoo
from weatherzoo.arguments import as_words, local_path
from weatherzoo.cli.options import Device, Overwrite
from weatherzoo.errors import WeatherZooError


def doctor(
    device: Device = "auto",
    model: Annotated[
        str | None,
        typer.Option(
            help="Also compare one forecast of this model with a reference. For pangu-weather-24h "
            "and pangu-weather-6h, that is Google's run of the official code."
        ),
    ] = None,
    data: Annotated[
        list[str] | None,
        typer.Option(
            "--data", metavar="DATA", help="The forecast's initial states. May be repeated."
        ),
    ] = None,
    reference: Annotated[
        str | None,
        typer.Option(metavar="FORECAST", help="A forecast from that data, to compare with."),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")] = False,
) -> None:
    """Check this machine's results and speed, for a bug report.

    It takes up to two minutes, and exits with status 1 if a row fails.
    """
    report = weatherzoo.doctor(device, model=model, data=data, reference=reference)
    print(report.to_json() if json else report)
    if not report.passed:
        raise typer.Exit(1)


def models(
    download: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Bring this model into the cache now. May be repeated."),
    ] = None,
) -> None:
    """List the models that go by a name, and which of them are in the cache."""
    from weatherzoo.loading.published.cache import describe_models, download_models

    download_models(download or [])
    print(describe_models())


def import_(
    file: Annotated[
        Path,
        typer.Argument(
            help="A published .onnx file or its model's name, a .pth of the FengWu authors' code, "
            "or PhysicsNeMo's .mdlus."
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
    """Make a checkpoint from published Pangu-Weather, FengWu or PhysicsNeMo weights."""
    from weatherzoo.domain.times import parse_hours
    from weatherzoo.loading.importing import import_weights
    from weatherzoo.loading.mdlus_import import Setting

    setting = Setting(
        step_hours=None if step is None else parse_hours(step),
        mean=mean,
        std=std,
        static=static,
        grid=grid,
        variables=as_words(variables),
        levels=_numbers(levels),
        legacy_mask=legacy_mask,
    )
    forecaster = import_weights(file, out, setting, verify=verify, overwrite=overwrite)
    count = sum(parameter.numel() for parameter in forecaster.parameters())
    print(f"Wrote {out}: {forecaster.description}, {count:,} parameters.")
    if "verified" in forecaster.card.origin:
        print(f"It matches the file in ONNX Runtime within {forecaster.card.origin['verified']}.")


def _numbers(text: str | None) -> list[float]:
    """Read the pressure levels in a text such as `1000,925,850`."""
    try:
        return [float(word) for word in as_words(text)]
    except ValueError as error:
        raise WeatherZooError(f"--levels must be numbers like 1000,925,850: '{text}'.") from error


def export(
    model: Annotated[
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

    difference = weatherzoo.export(model, out, layout=layout, overwrite=overwrite)
    print(
        f"Wrote {out} ({decimal(local_path(out).stat().st_size)}). ONNX Runtime matches PyTorch "
        f"within {difference:.1e} standard deviations."
    )
