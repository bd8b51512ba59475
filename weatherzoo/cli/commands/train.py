from pathlib import Path
from typing import Annotated

import typer

from weatherzoo.cli.options import Device, Overwrite, Precision


def command(
    config: Annotated[str, typer.Argument(help="A YAML file, or a preset such as pangu-tiny.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The training folder.")],
    data: Annotated[
        list[str] | None, typer.Argument(help="ERA5 files or folders, in place of data.paths.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the config."),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the run in the folder, if there is one.")
    ] = False,
    start_from: Annotated[
        str | None,
        typer.Option("--from", metavar="MODEL", help="Fine-tune this model: a path or a name."),
    ] = None,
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
        regrid=regrid,
        resume=resume,
        overwrite=overwrite,
        dry_run=dry_run,
        device=device,
        precision=precision,
    )
