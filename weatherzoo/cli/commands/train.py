from pathlib import Path
from typing import Annotated

import typer

from weatherzoo.cli.options import Device, Overwrite, Precision

ConfigArgument = Annotated[str, typer.Argument(help="A YAML file, or a preset such as pangu-tiny.")]
OptionalData = Annotated[
    list[str] | None, typer.Argument(help="ERA5 files or folders, in place of data.paths.")
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the config.")
]


def command(
    config: ConfigArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The training folder.")],
    data: OptionalData = None,
    overrides: Overrides = None,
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
        bool, typer.Option("--regrid", help="Bring the data to the grid of the --from model.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check config and data, and estimate the run's size.")
    ] = False,
    device: Device = "auto",
    precision: Precision = "float32",
    overwrite: Overwrite = False,
) -> None:
    """Train a model, or fine-tune one."""
    from weatherzoo.training.job import train

    train(
        config,
        data or [],
        out=out,
        settings=overrides or (),
        start_from=start_from,
        adapt=adapt,
        regrid=regrid,
        resume=resume,
        overwrite=overwrite,
        dry_run=dry_run,
        device=device,
        precision=precision,
    )
