"""Read tables of cyclone tracks: ours, IBTrACS and other trackers'."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from weatherzoo.arguments import local_path
from weatherzoo.data.readers.containers import open_netcdf
from weatherzoo.domain.limits import is_outside, looks_like_fill, records_of
from weatherzoo.domain.variables import era5_units
from weatherzoo.errors import WeatherZooError
from weatherzoo.tables.csv_files import TableLike, read_table
from weatherzoo.tables.headers import SYNONYMS
from weatherzoo.tables.table import Table
from weatherzoo.tables.timestamps import STAMPS, read_times

log = logging.getLogger(__name__)

TracksLike: TypeAlias = TableLike | xr.Dataset


class Intensity(NamedTuple):
    """A storm's variable, and the columns that may hold it, with their usual units.

    A storm takes the first column that it has, since recent storms have no WMO values in IBTrACS.
    """

    variable: str
    columns: dict[str, str]


INTENSITIES = {
    "msl": Intensity("mean_sea_level_pressure", {"msl": "Pa", "wmo_pres": "mb", "usa_pres": "mb"}),
    "wind": Intensity("10m_wind_speed", {"wind": "m s-1", "wmo_wind": "kts", "usa_wind": "kts"}),
}
MEASURED = [column for intensity in INTENSITIES.values() for column in intensity.columns]
LABELS = ["track", "sid", "name", "track_type", "wmo_agency"]
KEYS = ["init", "number", "track"]  # Together, these tell a table's tracks apart.
RESULTS = ["end", "error_km", "msl_error", "wind_error", "trained_on", "lost"]  # `track` adds them.
NAMES = SYNONYMS | dict.fromkeys(("storm", "track_id", "storm_id"), "track")
NAMES |= dict.fromkeys(("init_time", "initial_time", "base_time"), "init")
NAMES |= dict.fromkeys(("sample", "member", "ensemble", "ensemble_member", "realization"), "number")
NAMES |= dict.fromkeys(("slp", "mslp", "prmsl", "minimum_sea_level_pressure"), "msl")
NAMES |= dict.fromkeys(("wind10", "ws10", "maximum_sustained_wind_speed"), "wind")

# The 10-minute mean wind as a share of the 1-minute mean (Knapp and Kruk 2010, MWR 138, table 1).
# Knapp and Kruk count New Delhi's 3-minute winds as 1-minute ones.
TEN_MINUTE_SHARE = 0.88
_ONE_MINUTE_AGENCIES = r"(?i)hurdat|atcf|cphc|nhc|jtwc|tcvi|newdelhi"


def read_tracks(given: TracksLike) -> pd.DataFrame:
    """Read tracks to draw, in time order. A row with no position is a storm that was lost.

    The result has `latitude` and `longitude`, and any of `time`, `lead_hours`, `name` and `KEYS`.
    """
    table = _open(given, ["latitude", "longitude"])
    tracks = _tracks(table)
    if "time" in tracks:
        _require_one_position(table, tracks.dropna(subset="latitude"), [*tracks.filter(KEYS)])
    table.report_unused(expected=[*RESULTS, *LABELS, "number"])
    return tracks


def read_best_tracks(given: TracksLike) -> pd.DataFrame:
    """Read a row for each `track` and `time`, with its position, `msl` in Pa and `wind` in m/s.

    IBTrACS's winds are brought to means over 10 minutes. A column `wind` is taken as it is.
    """
    table = _open(given, ["time", "latitude", "longitude"])
    best = _tracks(table).dropna(subset="latitude")
    if best.empty:
        raise WeatherZooError(f"{table.label} has no row with a position.")
    if "track" not in best:  # Storms that were followed one by one differ in their `init`.
        best["track"] = best.groupby("init").ngroup() + 1 if "init" in best else 1
    _require_one_position(table, best, ["track"])
    for name, (variable, columns) in INTENSITIES.items():
        found = pd.Series(np.nan, best.index)
        for column in filter(best.__contains__, columns):
            values = _intensities(table, best.pop(column), variable, columns[column])
            if column.endswith("_wind"):
                values[_is_one_minute_wind(table, best, column)] *= TEN_MINUTE_SHARE
            found = found.where(found.groupby(best.track).transform("count") > 0, values)
        best[name] = found.groupby([best.track, best.time]).transform("mean")
    table.report_unused(expected=[*RESULTS, *LABELS, "number"])
    best = best.drop_duplicates(["track", "time"])
    return best.drop(columns=["init", "number"], errors="ignore")


def _require_one_position(table: Table, tracks: pd.DataFrame, keys: list[str]) -> None:
    """Refuse a track that is at two places at once, which would be drawn as a zigzag."""
    distinct = tracks.drop_duplicates([*keys, "time", "latitude", "longitude"])
    if (repeats := distinct.index[distinct.duplicated([*keys, "time"])]).empty:
        return
    unused = [name for name in table.header if name not in table.used]
    raise WeatherZooError(
        f"{table.label}, row {repeats[0]}, time: {distinct.time[repeats[0]]} comes twice in one "
        "storm. Name each storm in a column track, and each member of an ensemble in number."
        + (f" The columns {', '.join(unused[:12])} are not used." if unused else "")
    )


def _intensities(table: Table, written: pd.Series, variable: str, usual_units: str) -> pd.Series:
    """Read a column of storm intensities in ERA5's units, with NaN for its fill values."""
    column = str(written.name)
    unit = table.unit(column, era5_units(variable), usual_units)
    values = written * unit.scale
    is_impossible = is_outside(values, records_of(variable))
    is_fill = is_impossible & (looks_like_fill(written.to_numpy()) | (written <= 0))
    problem = f"cannot be in {unit.label}. State the units in the header, like msl [hPa]"
    table.require(is_fill | ~is_impossible, column, f"{problem} or wind [kt]")
    if is_fill.any():
        notice = "%s: %d fill values in %s, such as %g, count as empty cells."
        log.warning(notice, table.label, is_fill.sum(), column, written[is_fill].iloc[0])
    return values.mask(is_fill)


def _is_one_minute_wind(table: Table, best: pd.DataFrame, column: str) -> pd.Series:
    """Mark the rows in which one of IBTrACS's wind columns holds a mean over 1 minute."""
    if column == "usa_wind":
        return pd.Series(True, best.index)
    # Miami, Honolulu and New Delhi answer for the northern oceans, but for the western Pacific.
    by_place = (best.latitude > 0) & ~(best.longitude % 360).between(100, 180)
    if "wmo_agency" not in table:
        return by_place
    agencies = table.text("wmo_agency")[best.index]
    return by_place.where(agencies.isna(), agencies.fillna("").str.match(_ONE_MINUTE_AGENCIES))


def _open(given: TracksLike, required: list[str]) -> Table:
    optional = [*KEYS, *LABELS, "time", "lead_hours", *MEASURED]
    label = "The dataset" if isinstance(given, xr.Dataset) else str(given)
    if isinstance(given, str | Path):
        path = local_path(given)
        if path.suffix.lower() in (".nc", ".nc4") and path.is_file():
            try:
                given = open_netcdf(str(path), text=LABELS + list(NAMES))
            except ValueError as error:  # Ours, and xarray's when it cannot decode.
                raise WeatherZooError(f"{label}: {error}") from error
    if not isinstance(given, xr.Dataset):
        return read_table(given, required, optional, NAMES)
    rows, others = _rows_of(given, {*optional, *NAMES, *STAMPS, "latitude", "longitude"}, label)
    table = read_table(rows, required, optional, NAMES)
    return replace(table, label=label, header=(*table.header, *others))


def _rows_of(data: xr.Dataset, names: set[str], label: str) -> tuple[pd.DataFrame, list[str]]:
    """Turn a dataset's variables with those names into columns with units, and name the rest."""
    latitude = next((data[name] for name in ("lat", "latitude") if name in data.variables), None)
    time = next((name for name in STAMPS if name in data.variables), None)
    if latitude is None or time is None or not set(data[time].dims) <= set(latitude.dims):
        raise WeatherZooError(
            f"{label} holds no tracks. It needs time, lat and lon along the same axes, as in "
            "IBTrACS."
        )
    columns, others = {}, []
    for name, variable in data.variables.items():
        is_second_time = name in STAMPS and name != time
        if name not in names or is_second_time or not set(variable.dims) <= set(latitude.dims):
            others.append(str(name))
            continue
        values = variable.set_dims(dict(latitude.sizes)).values.ravel()
        units = variable.attrs.get("units", "") if values.dtype.kind in "iuf" else ""
        columns[f"{name} [{units}]" if units and name != time else name] = values
    rows = pd.DataFrame(columns).dropna(subset=time)
    for name in rows.select_dtypes(exclude=["number", "datetime"]):
        rows[name] = [
            cell.decode("utf-8", "replace") if isinstance(cell, bytes) else cell
            for cell in rows[name]
        ]
    return rows, [name for name in others if name not in data.dims]


def _tracks(table: Table) -> pd.DataFrame:
    numbers = ["latitude", "longitude", "lead_hours", *MEASURED]
    if "sid" not in table:  # IBTrACS's `number` counts a season's storms.
        numbers.append("number")
    tracks = table.numbers(*numbers)
    is_lost = tracks.latitude.isna() & tracks.longitude.isna()
    table.require_degrees(tracks[~is_lost])
    # A name in place of an initial time, such as "control", tells tracks apart all the same.
    has_named_init = "init" in table and not table.text("init").dropna().str.contains(r"\d").any()
    tracks = tracks.join(read_times(table) if has_named_init else read_times(table, "init"))
    if "name" in table:
        tracks["name"] = table.text("name")
    if "time" in tracks:
        column = next(name for name in (*STAMPS, "year") if name in table)
        table.require(is_lost | tracks.time.notna(), column, "is no time")
    identifiers = [name for name in ("track", "sid", "name") if name in table]
    if has_named_init:
        identifiers.append("init")
    if identifiers:
        tracks["track"] = _identifiers(table, identifiers[0])
    if "track_type" in table:  # A spur is another agency's view of a storm that is there already.
        tracks = tracks[~table.text("track_type").fillna("").str.contains("spur")]
    for name in tracks.filter(["init", "number"]):
        table.require(tracks[name].notna(), name, "leaves its track unknown")
    return tracks.sort_values("time", kind="stable") if "time" in tracks else tracks


def _identifiers(table: Table, name: str) -> pd.Series:
    """Read the column that names each row's storm, as integers if all its cells are integers."""
    labels = table.text(name)
    table.require(labels.notna(), name, "names no storm")
    is_numbered = all(re.fullmatch(r"\d{1,15}(\.0*)?", label) for label in labels.unique())
    return labels.astype(float).astype(int) if is_numbered else labels
