from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from weatherzoo.cli.options import Overwrite
from weatherzoo.errors import WeatherZooError


def command(
    forecast: Annotated[str, typer.Argument(help="A forecast in WeatherBench 2's layout.")],
    truth: Annotated[list[str], typer.Argument(help="ERA5 at the forecast's valid times.")],
    compare: Annotated[
        list[str] | None,
        typer.Option(help="Another forecast, scored on the same cases. May be repeated."),
    ] = None,
    region: Annotated[
        list[str] | None,
        typer.Option(
            help="global, tropics, northern-extratropics, southern-extratropics, midlatitudes "
            "or a box N,W,S,E. May be repeated."
        ),
    ] = None,
    spectra: Annotated[
        bool, typer.Option("--spectra", help="Give zonal energy spectra, not scores.")
    ] = False,
    climatology: Annotated[str | None, typer.Option(help="Adds ACC and its own RMSE.")] = None,
    threshold: Annotated[
        list[str] | None,
        typer.Option(help="An event for Brier scores, like 'msl<980hPa'. One for each field."),
    ] = None,
    by_init: Annotated[
        bool, typer.Option("--by-init", help="Give a row for each initial time.")
    ] = False,
    regrid: Annotated[
        bool, typer.Option("--regrid", help="Bring all else to the forecast's grid.")
    ] = False,
    variables: Annotated[
        str | None, typer.Option(help="Score only these, like z,msl or z500,t850.")
    ] = None,
    levels: Annotated[str | None, typer.Option(help="Score only these, like 500,850.")] = None,
    area: Annotated[str | None, typer.Option(help="Score only this box: N,W,S,E.")] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV, not a table.")] = False,
    plot: Annotated[Path | None, typer.Option(help="Draw the result in this file.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Score a forecast against the truth, beside persistence and climatology."""
    from weatherzoo.evaluation.csv_files import as_csv
    from weatherzoo.evaluation.scores import metrics, tables

    if json and csv:
        raise WeatherZooError("Choose one of --json and --csv.")
    if spectra and (climatology or threshold or by_init):
        raise WeatherZooError("Spectra take no --climatology, --threshold or --by-init.")
    if plot:
        from weatherzoo.plotting.curves import plot_scores, plot_spectra
        from weatherzoo.plotting.pictures import check_picture

        inputs = [forecast, *truth, *(compare or ()), climatology]
        check_picture(plot := plot.expanduser(), overwrite, inputs)
    score = partial(
        metrics.score, climatology=climatology, threshold=threshold or (), by_init=by_init
    )
    measure = metrics.spectra if spectra else score
    table = measure(
        forecast,
        *truth,
        compare=compare or (),
        region=region or (),
        regrid=regrid,
        variables=variables,
        levels=levels,
        area=area,
        progress=True,
    )
    if csv:
        print(as_csv(table), end="")
    elif json:
        print(tables.as_json(table))
    else:
        print((tables.spectra_table if spectra else tables.scores_table)(table))
    if plot:
        (plot_spectra if spectra else plot_scores)(table, plot)
