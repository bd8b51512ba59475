"""The commands that turn a forecast into tables."""

import logging
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

import weatherzoo
from weatherzoo.cli.options import Data, Overwrite, Regrid
from weatherzoo.errors import WeatherZooError

log = logging.getLogger(__name__)


def score(
    forecast: Annotated[
        str, typer.Argument(help="A forecast: a file, a folder or a quoted pattern.")
    ],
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
    include_training: Annotated[
        bool,
        typer.Option(
            "--include-training", help="Also score the cases that the model was trained on."
        ),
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
    scorecard: Annotated[
        Path | None, typer.Option(help="Draw each field and lead of --compare in this file.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Score a forecast against the truth, beside persistence and climatology."""
    from weatherzoo.evaluation.csv_files import as_csv
    from weatherzoo.evaluation.scores import metrics, tables

    if json and csv:
        raise WeatherZooError("Choose one of --json and --csv.")
    if spectra and (climatology or threshold or by_init):
        raise WeatherZooError("Spectra take no --climatology, --threshold or --by-init.")
    if scorecard and (spectra or by_init or not compare or scorecard == plot):
        raise WeatherZooError(
            "--scorecard needs --compare and its own file, and takes no --spectra or --by-init."
        )
    plot, scorecard = plot and plot.expanduser(), scorecard and scorecard.expanduser()
    for picture in filter(None, (plot, scorecard)):
        from weatherzoo.plotting.curves import plot_scores, plot_spectra
        from weatherzoo.plotting.pictures import check_picture
        from weatherzoo.plotting.scorecards import plot_scorecard

        check_picture(picture, overwrite, [forecast, *truth, *(compare or ()), climatology])
    scores = partial(
        metrics.score, climatology=climatology, threshold=threshold or (), by_init=by_init
    )
    measure = metrics.spectra if spectra else scores
    table = measure(
        forecast,
        *truth,
        compare=compare or (),
        region=region or (),
        include_training=include_training,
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
    if scorecard:
        plot_scorecard(table, scorecard)


def climatology(
    data: Data,
    out: Annotated[Path, typer.Option(help="The .nc or .zarr file to write.")],
    time: Annotated[
        str | None, typer.Option(help="START/END: the training period. Default: all the data.")
    ] = None,
    variables: Annotated[str | None, typer.Option(help="Only these, like z,msl.")] = None,
    levels: Annotated[str | None, typer.Option(help="Only these, like 500,850.")] = None,
    regrid: Regrid = False,
    overwrite: Overwrite = False,
) -> None:
    """Average a period, as the reference for ACC."""
    weatherzoo.climatology(
        data,
        out,
        time=time,
        variables=variables,
        levels=levels,
        regrid=regrid,
        overwrite=overwrite,
        progress=True,
    ).close()
    log.info("Wrote %s.", out)


def track(
    data: Annotated[list[str], typer.Argument(help="A forecast, or files of analyses.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    start: Annotated[
        str | None, typer.Option(help="Where one cyclone is: LAT,LON. Default: every cyclone.")
    ] = None,
    time: Annotated[str | None, typer.Option(help="When it is there. Default: at first.")] = None,
    against: Annotated[
        Path | None,
        typer.Option(help="Best tracks, from IBTrACS or this command. Prints the errors by lead."),
    ] = None,
    rules: Annotated[
        Literal["anomaly", "paper"],
        typer.Option(help="Follow the pressure anomaly, or the Pangu-Weather paper's rules."),
    ] = "anomaly",
    regrid: Regrid = False,
    overwrite: Overwrite = False,
) -> None:
    """Follow cyclones, and compare them with best tracks."""
    from weatherzoo.evaluation.track_tables import errors_table, track_errors

    tracks = weatherzoo.track(
        data,
        start,
        time,
        against=against,
        rules=rules,
        out=out,
        regrid=regrid,
        overwrite=overwrite,
        progress=True,
    )
    ends = ", ".join(f"{why} ({count})" for why, count in tracks.end.value_counts().items())
    log.info("Wrote %d positions to %s.", tracks.latitude.count(), out)
    if ends:
        log.info("Why the tracks ended: %s.", ends)
    if against:
        print(errors_table(track_errors(tracks)))


def point(
    data: Annotated[list[str], typer.Argument(help="A forecast, or files of analyses.")],
    at: Annotated[list[str], typer.Option(help="A place: LAT,LON. May be repeated.")],
    out: Annotated[Path, typer.Option(help="A .csv; or a .png, .pdf or .svg for a meteogram.")],
    truth: Annotated[
        list[str] | None, typer.Option(help="Analyses to show beside it. May be repeated.")
    ] = None,
    init: Annotated[str | None, typer.Option(help="Only this initial time.")] = None,
    variables: Annotated[str | None, typer.Option(help="Only these, like t2m,z500.")] = None,
    levels: Annotated[str | None, typer.Option(help="Only these, like 500,850.")] = None,
    regrid: Regrid = False,
    overwrite: Overwrite = False,
) -> None:
    """The weather at places, as a table or a meteogram."""
    weatherzoo.point(
        data,
        at,
        truth=truth or (),
        out=out,
        init=init,
        variables=variables,
        levels=levels,
        regrid=regrid,
        overwrite=overwrite,
    )
    log.info("Wrote %s.", out)
