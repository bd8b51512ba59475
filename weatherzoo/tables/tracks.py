"""Reading tables of cyclone tracks: ours and IBTrACS's."""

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
from weatherzoo.tables.csv_files import SYNONYMS, Table, TableLike, read_table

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
    table.require_degrees(tracks[~is_lost])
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
