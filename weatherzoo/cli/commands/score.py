from pathlib import Path
from typing import Annotated

import typer

from weatherzoo.cli.options import Overwrite
from weatherzoo.errors import WeatherZooError


def command(
    forecast: Annotated[str, typer.Argument(help="A forecast in WeatherBench 2's layout.")],
    truth: Annotated[list[str], typer.Argument(help="ERA5 at the forecast's valid times.")],
    climatology: Annotated[str | None, typer.Option(help="A reference for ACC.")] = None,
    regrid: Annotated[
        bool, typer.Option("--regrid", help="Bring the truth to the forecast's grid.")
    ] = False,
    variables: Annotated[str | None, typer.Option(help="Score only these, like z,msl.")] = None,
    levels: Annotated[str | None, typer.Option(help="Score only these, like 500,850.")] = None,
    area: Annotated[str | None, typer.Option(help="Score only this box: N,W,S,E.")] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV, not a table.")] = False,
    plot: Annotated[Path | None, typer.Option(help="Draw error against lead in this file.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Score a forecast against the truth, beside persistence."""
    from weatherzoo.evaluation.metrics import score
    from weatherzoo.evaluation.tables import as_json, as_table

    if json and csv:
        raise WeatherZooError("Choose one of --json and --csv.")
    if plot:
        from weatherzoo.evaluation.curves import plot_scores
        from weatherzoo.evaluation.pictures import check_picture

        check_picture(plot := plot.expanduser(), overwrite, [forecast, *truth])
    scores = score(
        forecast,
        *truth,
        climatology=climatology,
        regrid=regrid,
        variables=variables,
        levels=levels,
        area=area,
        progress=True,
    )
    if csv:
        print(scores.to_csv(index=False, lineterminator="\n"), end="")
    else:
        print(as_json(scores) if json else as_table(scores))
    if plot:
        plot_scores(scores, plot)
