"""The commands that turn forecasts or analyses into scores, climatologies, tracks and points."""

import logging
from inspect import signature
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import weatherzoo
from weatherzoo.cli.options import (
    AllowUnphysical,
    Area,
    Boundary,
    BoundaryFrom,
    Compile,
    Data,
    Device,
    Every,
    Increment,
    Init,
    Levels,
    Members,
    Nudge,
    NudgeTime,
    Overwrite,
    Persist,
    Perturbation,
    Precision,
    Regrid,
    Seed,
    Tendency,
    Variables,
)
from weatherzoo.errors import WeatherZooError

log = logging.getLogger(__name__)

# The parameters of the command `score` that are not handed on as keywords.
_NOT_KEYWORDS = ("sources", "spectra", "json", "csv")

Tolerance = Annotated[
    str, typer.Option(help="How far from a valid time a station's report may lie. 0 is exact.")
]


def score(
    context: typer.Context,
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="[FORECAST] DATA...",
            help="A forecast (a file, a folder or a quoted pattern), and then ERA5 at its valid "
            "times, or a CSV of observations. With --model, no forecast.",
        ),
    ],
    compare: Annotated[
        list[str] | None,
        typer.Option(help="Another forecast or, beside --model, another model. May be repeated."),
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
    climatology: Annotated[str | None, typer.Option(help="A climatology, which adds ACC.")] = None,
    threshold: Annotated[
        list[str] | None,
        typer.Option(help="An event for Brier scores, like 'msl<980hPa'. One for each field."),
    ] = None,
    tolerance: Tolerance = "30min",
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
        bool, typer.Option("--regrid", help="Regrid the other inputs to the forecast.")
    ] = False,
    variables: Variables = None,
    levels: Levels = None,
    area: Area = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV, not a table.")] = False,
    plot: Annotated[Path | None, typer.Option(help="Draw the result in this file.")] = None,
    scorecard: Annotated[
        Path | None, typer.Option(help="Draw each field and lead of --compare in this file.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write the rows to this .csv file.")] = None,
    overwrite: Overwrite = False,
    model: Annotated[
        list[str] | None,
        typer.Option(
            help="Score this model's forecasts as they are made, and store none. The options "
            "from here on need it, and are those of rollout."
        ),
    ] = None,
    lead: Annotated[str | None, typer.Option(help="How far ahead, such as 10d.")] = None,
    init: Init = None,
    every: Every = None,
    members: Members = None,
    seed: Seed = 0,
    perturbation: Perturbation = None,
    boundary: Boundary = False,
    boundary_from: BoundaryFrom = None,
    increment: Increment = None,
    tendency: Tendency = None,
    nudge: Nudge = None,
    nudge_time: NudgeTime = None,
    persist: Persist = None,
    allow_unphysical: AllowUnphysical = False,
    truth: Annotated[
        list[str] | None, typer.Option(help="Score against this, not DATA. May be repeated.")
    ] = None,
    device: Device = "auto",
    precision: Precision = "float32",
    compile: Compile = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Finish an interrupted run into --out, or start one.")
    ] = False,
) -> None:
    """Score a forecast or a model against the truth, beside persistence and climatology."""
    arguments = dict(locals())
    from weatherzoo.runtime.processes import process_count, read_place
    from weatherzoo.scoring import text as tables
    from weatherzoo.scoring.metrics import check_spectra_options
    from weatherzoo.tables.csv_files import as_csv

    # The options that the user gave, which are keywords of the function that does the work.
    options = {
        str(option.name): arguments[str(option.name)]
        for option in context.command.params
        if option.name not in _NOT_KEYWORDS
        and arguments[str(option.name)] not in (option.default, (), [])
    }
    if json and csv:
        raise WeatherZooError("Choose one of --json and --csv.")
    if model:
        if not lead:
            raise WeatherZooError("--model needs --lead, such as 10d.")
        options |= {"data": sources, "spectra": spectra, "device": device}
        table = weatherzoo.evaluate(**options, distributed=True, progress=True)
        if process_count() > 1 and read_place(process_count(), on_gpu=False).rank:
            return
    else:
        _check_without_model(sources, options)
        if spectra:
            check_spectra_options(climatology, threshold, by_init, scorecard)
            options.pop("tolerance", None)  # It applies only to stations, which have no spectra.
        function = weatherzoo.spectra if spectra else weatherzoo.score
        table = function(*sources, **options, progress=True)
    if out:
        log.info("Wrote %s.", out)
    if csv:
        print(as_csv(table), end="")
    elif json:
        print(tables.as_json(table))
    elif spectra:
        print(tables.spectra_table(table))
    else:
        print(tables.scores_table(table, all_fields=bool(variables or levels)))


def _check_without_model(sources: list[str], options: dict[str, Any]) -> None:
    """Refuse a `score` command that lacks a forecast or a truth, or has options of `--model`."""
    keywords = signature(weatherzoo.score).parameters
    if of_model := [name for name in options if name not in keywords or name == "truth"]:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in of_model)
        raise WeatherZooError(f"Only --model takes {flags}.")
    if len(sources) < 2:
        raise WeatherZooError("Give a forecast and then the truth, or the data and --model.")


def climatology(
    data: Data,
    out: Annotated[Path, typer.Option(help="The .nc or .zarr file to write.")],
    time: Annotated[
        str | None,
        typer.Option(metavar="START/END", help="The training period. Default: all the data."),
    ] = None,
    variables: Variables = None,
    levels: Levels = None,
    regrid: Regrid = False,
    overwrite: Overwrite = False,
) -> None:
    """Average a period into a climatology, the reference for ACC."""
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
        typer.Option(
            metavar="FILE",
            help="Best tracks, from IBTrACS or this command. Prints the errors by lead.",
        ),
    ] = None,
    rules: Annotated[
        Literal["anomaly", "paper"],
        typer.Option(help="Follow the pressure anomaly, or the Pangu-Weather paper's rules."),
    ] = "anomaly",
    regrid: Regrid = False,
    overwrite: Overwrite = False,
) -> None:
    """Follow cyclones, and compare them with best tracks."""
    from weatherzoo.cyclones.errors import errors_table, track_errors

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
    at: Annotated[list[str], typer.Option(help="LAT,LON, or a CSV of places. May be repeated.")],
    out: Annotated[Path, typer.Option(help="A .csv; or a .png, .pdf or .svg for a meteogram.")],
    truth: Annotated[
        list[str] | None, typer.Option(help="Analyses (may be repeated) or a CSV of observations.")
    ] = None,
    init: Annotated[str | None, typer.Option(help="Only this initial time.")] = None,
    tolerance: Tolerance = "30min",
    variables: Variables = None,
    levels: Levels = None,
    regrid: Regrid = False,
    overwrite: Overwrite = False,
) -> None:
    """Interpolate the weather to places, as a table or a meteogram."""
    weatherzoo.point(
        data,
        at,
        truth=truth or (),
        out=out,
        init=init,
        tolerance=tolerance,
        variables=variables,
        levels=levels,
        regrid=regrid,
        overwrite=overwrite,
    )
    log.info("Wrote %s.", out)
