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
        Path | None, typer.Option("--from", metavar="CHECKPOINT", help="Fine-tune this model.")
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
    from weatherzoo.training.config.reading import load_config

    overrides = [*(overrides or ()), *(["data.regrid=true"] if regrid else [])]
    settings = load_config(config, overrides, data or ()).starting_from(start_from)
    if dry_run:
        from weatherzoo.training.estimate import describe_run

        print(describe_run(settings, out, precision=precision, resume=resume, overwrite=overwrite))
        return

    from weatherzoo.training.loop import train

    train(settings, out, device=device, precision=precision, resume=resume, overwrite=overwrite)
