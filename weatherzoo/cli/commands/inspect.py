from typing import Annotated

import typer


def command(
    paths: Annotated[
        list[str], typer.Argument(help="Data, forecasts, checkpoints, training folders or ONNX.")
    ],
    model: Annotated[
        str | None, typer.Option("--for", help="Say what the data lacks for this model.")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="With --for: fail unless the model can start.")
    ] = False,
) -> None:
    """Say what files hold."""
    from weatherzoo.cli.inspection import describe

    print(describe(paths, model, check))
