"""The commands that take a config."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import weatherzoo
from weatherzoo.cli.options import Device, Overwrite, Regrid

ConfigArgument = Annotated[str, typer.Argument(help="A YAML file, or a preset such as pangu-tiny.")]
OptionalData = Annotated[
    list[str] | None, typer.Argument(help="ERA5 files or folders, in place of data.paths.")
]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the config.")
]


def train(
    config: ConfigArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The training folder.")],
    data: OptionalData = None,
    settings: Settings = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the run in the folder, if there is one.")
    ] = False,
    start_from: Annotated[
        str | None,
        typer.Option("--from", metavar="MODEL", help="Fine-tune this model: a path or a name."),
    ] = None,
    adapt: Annotated[
        bool,
        typer.Option(
            "--adapt", help="Carry the --from model over to other variables or another grid."
        ),
    ] = False,
    regrid: Annotated[
        bool,
        typer.Option("--regrid", help="Bring the data to one grid: the --from model's, if any."),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check config and data; estimate memory and time.")
    ] = False,
    device: Device = "auto",
    precision: Annotated[
        Literal["float32", "tf32", "bfloat16"] | None,
        typer.Option(help="Arithmetic inside the network. Default: the config's, or float32."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a model, or fine-tune one."""
    weatherzoo.train(
        config,
        data or [],
        out=out,
        settings=settings or (),
        start_from=start_from,
        adapt=adapt,
        regrid=regrid,
        resume=resume,
        overwrite=overwrite,
        dry_run=dry_run,
        device=device,
        precision=precision,
    )


def statistics(
    config: ConfigArgument,
    out: Annotated[Path, typer.Option(metavar="FILE.nc", help="The file to write.")],
    data: OptionalData = None,
    settings: Settings = None,
    sample: Annotated[
        int | None,
        typer.Option(metavar="N", help="Read only N times, spread over the training period."),
    ] = None,
    regrid: Regrid = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Finish a pass that was interrupted, if there is one.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Measure a config's statistics once, so that training starts at once."""
    weatherzoo.statistics(
        config,
        data or [],
        out=out,
        settings=settings or (),
        sample=sample,
        regrid=regrid,
        resume=resume,
        overwrite=overwrite,
    )
    print(out)
