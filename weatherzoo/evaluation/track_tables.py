"""Tables of tracks: reading ours and IBTrACS's, and summing up errors against a best track."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from weatherzoo.data.readers.containers import open_netcdf
from weatherzoo.domain.units import conversion
from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.csv_files import SYNONYMS, Table, TableLike, read_table

TracksLike: TypeAlias = TableLike | xr.Dataset

NAMES = SYNONYMS | {"iso_time": "time"} | dict.fromkeys(("storm", "track_id", "storm_id"), "track")
# Each intensity's units, its limits, and the columns that may hold it, with their usual units.
# A storm takes the first that it has, since IBTrACS's recent storms have no WMO values yet.
INTENSITIES = {
    "msl": ("Pa", (80_000, 110_000), {"msl": "Pa", "wmo_pres": "mb", "usa_pres": "mb"}),
    "wind": ("m s-1", (0, 120), {"wind": "m s-1", "wmo_wind": "kts", "usa_wind": "kts"}),
}
MEASURED = [column for _, _, columns in INTENSITIES.values() for column in columns]
LABELS = ["track", "sid", "name", "track_type"]
KEYS = ["init", "number", "track"]  # together, they tell a table's tracks apart


def read_tracks(given: TracksLike) -> pd.DataFrame:
    """What `track` wrote or returned, or IBTrACS. A row with no position is a storm that was lost.

    The result has `latitude` and `longitude`, and the other columns that it can, in time order.
    """
    return _tracks(_open(given, ["latitude", "longitude"]))


def read_best_tracks(given: TracksLike) -> pd.DataFrame:
    """A row for each `track` and `time`, with its position, `msl` in Pa and `wind` in m/s."""
    table = _open(given, ["time", "latitude", "longitude"])
    best = _tracks(table).dropna(subset="latitude")
    if "track" not in best:  # storms that were followed one by one differ in their `init`
        best["track"] = best.groupby("init").ngroup() + 1 if "init" in best else 1
    best = best.drop_duplicates(["track", "time", "latitude", "longitude"])
    problem = "comes twice in one storm. Give each storm one track, named in the column track"
    table.require(~best.duplicated(["track", "time"]), "time", problem)
    for name, (units, limits, columns) in INTENSITIES.items():
        found = pd.Series(np.nan, best.index)
        for column in filter(best.__contains__, columns):
            if not (unit := conversion(stated := table.units.get(column, columns[column]), units)):
                raise WeatherZooError(f"{table.label} has {column} in '{stated}', not in {units}.")
            values = best.pop(column) * unit.scale
            problem = f"cannot be in {stated}. State the units in the header, like msl [hPa]"
            table.require(values.isna() | values.between(*limits), column, problem)
            found = found.where(found.groupby(best.track).transform("count") > 0, values)
        best[name] = found
    return best.drop(columns=["init", "number"], errors="ignore")


def _open(given: TracksLike, required: list[str]) -> Table:
    optional = [*KEYS, *LABELS, "time", "lead_hours", *MEASURED]
    label = "The dataset" if isinstance(given, xr.Dataset) else str(given)
    if isinstance(given, str | Path):
        path = Path(given).expanduser()
        if path.suffix.lower() in (".nc", ".nc4") and path.is_file():
            try:
                given = open_netcdf(str(path))
            except ValueError as error:  # ours, and xarray's when it cannot decode
                raise WeatherZooError(f"{label}: {error}") from error
    if not isinstance(given, xr.Dataset):
        return read_table(given, required, optional, NAMES)
    if not {"sid", "time", "lat", "lon"} <= set(given.variables):
        raise WeatherZooError(f"{label} is not in IBTrACS's layout: it needs sid, time, lat, lon.")
    names = [name for name in ("lat", "lon", *optional) if name in given.variables]
    rows = given.reset_coords()[names].to_dataframe().dropna(subset="time")
    for name in rows.filter(LABELS):
        rows[name] = [
            one.decode("utf-8", "replace") if type(one) is bytes else one for one in rows[name]
        ]
    return replace(read_table(rows, required, optional, NAMES), label=label)


def _tracks(table: Table) -> pd.DataFrame:
    is_ibtracs = "sid" in table  # whose `number` counts a season's storms
    numbers = ["latitude", "longitude", "lead_hours", *MEASURED, *["number"] * (not is_ibtracs)]
    tracks = table.numbers(*numbers)
    is_lost = tracks.latitude.isna() & tracks.longitude.isna()
    for name, limit in (("latitude", 90), ("longitude", 360)):
        is_right = is_lost | (tracks[name].abs() <= limit)
        table.require(is_right, name, f"is not from -{limit} to {limit} degrees")
    # A name in place of an initial time, such as "control", tells tracks apart all the same.
    is_named = "init" in table and not table.text("init").dropna().str.contains(r"\d").any()
    tracks = tracks.join(table.times("time", *["init"] * (not is_named)))
    if "name" in table:
        tracks["name"] = table.text("name")
    if "time" in table:
        table.require(is_lost | tracks.time.notna(), "time", "is no time")
    for name in [one for one in (*LABELS[:3], *["init"] * is_named) if one in table][:1]:
        table.require((labels := table.text(name)).notna(), name, "names no storm")
        is_numbered = all(re.fullmatch(r"\d{1,15}(\.0*)?", one) for one in labels.unique())
        tracks["track"] = labels.astype(float).astype(int) if is_numbered else labels
    if "track_type" in table:  # a spur is another agency's view of a storm that is there already
        tracks = tracks[~table.text("track_type").fillna("").str.contains("spur")]
    for name in tracks.filter(["init", "number"]):
        table.require(tracks[name].notna(), name, "leaves its track unknown")
    return tracks.sort_values("time", kind="stable") if "time" in tracks else tracks


def track_errors(tracks: pd.DataFrame) -> pd.DataFrame:
    """By lead, the errors in what `track` returned with `against`.

    A case is a member's forecast of a storm, at a time at which the best track has it. Of the
    `cases`, some are `lost`, and `median_km` counts those as infinitely far. `error_km`, `msl_bias`
    and `msl_mae` in Pa, and `wind_bias` and `wind_mae` in m/s, are means of the others. Cases that
    the model was `trained_on` have rows of their own.
    """
    if "lost" not in tracks:
        raise WeatherZooError("These tracks have no errors. Follow the storms with --against.")
    cases = tracks[tracks.lost | tracks.error_km.notna()]
    cases = cases.assign(
        far=cases.error_km.fillna(np.inf), msl=cases.msl_error.abs(), wind=cases.wind_error.abs()
    )
    by_lead = cases.groupby(["trained_on", "lead_hours"], as_index=False).agg(
        storms=("track", "nunique"),
        cases=("lost", "size"),
        lost=("lost", "sum"),
        error_km=("error_km", "mean"),
        median_km=("far", "median"),
        msl_bias=("msl_error", "mean"),
        msl_mae=("msl", "mean"),
        wind_bias=("wind_error", "mean"),
        wind_mae=("wind", "mean"),
    )
    return by_lead[[*by_lead.columns[1:], "trained_on"]]


def errors_table(errors: pd.DataFrame) -> str:
    """`track_errors` as text, in the units of charts."""
    shown = errors[["storms", "cases", "lost"]].copy()
    shown.insert(0, "lead", errors.lead_hours.map("{:g} h".format))
    if errors.trained_on.any():
        shown.insert(1, "trained on", errors.trained_on.map({True: "yes", False: "no"}))
    figures = {
        "mean km": (errors.error_km, 0),
        "median km": (errors.median_km, 0),
        "bias hPa": (errors.msl_bias / 100, 1),
        "mae hPa": (errors.msl_mae / 100, 1),
        "bias m/s": (errors.wind_bias, 1),
        "mae m/s": (errors.wind_mae, 1),
    }
    for heading, (values, digits) in figures.items():
        if values.notna().any():
            words = values.map(f"{{:z.{digits}f}}".format)
            shown[heading] = words.replace({"nan": "-", "inf": "lost"})
    text = shown.to_string(index=False, col_space=dict.fromkeys(shown.columns[4:], 9))
    note = "\nThe means leave out the lost cases. The median counts them as the farthest."
    return text + note * bool(errors.lost.any())
