"""The same weather, however it was saved, as one canonical dataset."""

import logging
from collections import defaultdict
from math import prod
from pathlib import Path

import numpy as np
import xarray as xr

from weatherzoo.data.humidity import derive_humidity
from weatherzoo.data.mosaic import Mosaic
from weatherzoo.data.readers.gather import gather
from weatherzoo.data.readers.stored import AXES, StoredField
from weatherzoo.data.regrid import is_finer
from weatherzoo.domain import variables
from weatherzoo.domain.grid import Grid
from weatherzoo.errors import WeatherZooError

log = logging.getLogger(__name__)

STATIC_COPIES = 4  # compared with each other; an archive may repeat them in every file
_AXIS_UNITS = {"level": "hPa", "latitude": "degrees_north", "longitude": "degrees_east"}


def open_era5(*sources: str | Path | xr.Dataset, grid: Grid | None = None) -> xr.Dataset:
    """Open netCDF, GRIB and Zarr files, zips, folders, Zarr URLs and datasets as one, lazily.

    The result has long variable names, ERA5's units, float32 values, and the dimensions `time`
    (valid time), `number` (if there are several members), `level` (hPa, ascending), `latitude`
    (north to south) and `longitude` (ascending from a value in [0, 360)). Static fields have only
    the last two. Values are read when asked for; `.chunk()` gives dask arrays.

    With `grid`, every source is regridded to it. Without, all must share one grid, but for static
    fields on a finer one.

    A variable that lacks some of the others' times or levels is named in a warning and reads as
    NaN there. `Frames` treats it as missing there.
    """
    pieces, attrs, notes, paths = gather(sources)
    for piece in pieces:
        notes += piece.notes
        if (piece.unit.scale, piece.unit.offset) != (1, 0):
            notes.append(f"{piece.name} converted from {piece.unit.label}")
    regrid_all = grid is not None
    grid = grid or _shared_grid(pieces)
    labels = _labels(pieces)

    fields = {}
    for name, group in sorted(_by_variable(pieces).items()):
        if "time" not in group[0].labels:
            group = _static_pieces(group, grid, regrid_all)
        own = {"time", "number", *group[0].labels} if "time" in group[0].labels else set()
        mosaic = Mosaic(group, {axis: labels[axis] for axis in labels if axis in own}, grid)
        if variables.lookup(name) and own:
            mosaic.probe_overlaps()
        fields[name] = mosaic.variable()
        if units := variables.units(name) or _shared_units(group):
            fields[name].attrs["units"] = units
        others = {id(piece.grid): piece.grid for piece in group}.values()
        notes += [f"{name} regridded from {other}" for other in others if not other.matches(grid)]

    labels |= {"latitude": np.array(grid.latitude), "longitude": np.array(grid.longitude)}
    data = xr.Dataset(fields, labels, attrs)
    for axis in _AXIS_UNITS.keys() & labels.keys():
        data[axis].attrs["units"] = _AXIS_UNITS[axis]
    if (humidity := derive_humidity(data)) is not None:
        humidity.attrs["units"] = variables.units("q")
        data["specific_humidity"] = humidity
        notes.append("specific_humidity derived from relative_humidity and temperature")
        log.warning("The data has no specific humidity, so it is derived from r and t.")
    _warn_of_gaps(data, pieces)
    data.encoding = {
        "sources": list(dict.fromkeys(piece.source for piece in pieces)),
        "paths": paths,
        "notes": list(dict.fromkeys(notes)),
    }
    return data


def _shared_grid(pieces: list[StoredField]) -> Grid:
    changing = [piece for piece in pieces if "time" in piece.labels]
    if not changing:
        return min((piece.grid for piece in pieces), key=lambda grid: prod(grid.shape))
    first = changing[0]
    for piece in {id(piece.orientation): piece for piece in changing}.values():
        if not piece.grid.matches(first.grid):
            raise WeatherZooError(
                f"The files are on different grids: {first.source} is on {first.grid}, and "
                f"{piece.source} on {piece.grid}. Give files on one grid, or pass --regrid "
                "to rollout or score."
            )
    return first.grid


def _labels(pieces: list[StoredField]) -> dict[str, np.ndarray]:
    labels = {}
    for axis in AXES:
        arrays = {id(at): at for piece in pieces if (at := piece.labels.get(axis)) is not None}
        if arrays:
            labels[axis] = np.unique(np.concatenate(list(arrays.values())))
    if len(labels.get("number", ())) == 1:
        del labels["number"]
    elif "number" in labels and any(
        "time" in piece.labels and "number" not in piece.labels for piece in pieces
    ):
        labels["number"] = np.union1d(labels["number"], [0])  # a control run often has no number
    return labels


def _by_variable(pieces: list[StoredField]) -> dict[str, list[StoredField]]:
    """GRIB has one name for `t` aloft and at the ground; the second is told apart here."""
    aloft = {piece.name for piece in pieces if "level" in piece.labels}
    changing = {piece.name for piece in pieces if "time" in piece.labels}
    groups = defaultdict(list)
    for piece in pieces:
        if piece.name in aloft and "level" not in piece.labels:
            piece.name += "_at_surface"
        elif piece.name in changing and "time" not in piece.labels:
            raise WeatherZooError(f"{piece.source}: {piece.name} has no time, but has elsewhere.")
        groups[piece.name].append(piece)
    return groups


def _static_pieces(pieces: list[StoredField], grid: Grid, regrid_all: bool) -> list[StoredField]:
    """Those on the grid itself, or else the finest."""
    if matching := [piece for piece in pieces if piece.grid.matches(grid)]:
        return matching[:STATIC_COPIES]
    finest = max(pieces, key=lambda piece: prod(piece.grid.shape))
    if not (regrid_all or is_finer(finest.grid, grid)):
        raise WeatherZooError(
            f"{finest.source} has {finest.name} on {finest.grid}, which is coarser than the "
            f"other data's {grid}. Give static fields on that grid or a finer one, or pass "
            "--regrid to rollout or score."
        )
    return [finest]


def _shared_units(pieces: list[StoredField]) -> str:
    """Those of a variable that the table lacks, which therefore cannot be converted."""
    declared = {p.units.replace("**", "").replace("^", ""): p for p in pieces if p.units}
    if len(declared) > 1:
        found = " and in ".join(f"'{p.units}' in {p.source}" for p in declared.values())
        raise WeatherZooError(f"{pieces[0].name} is in {found}. Convert them to one unit.")
    return next((piece.units for piece in declared.values()), "")


def _warn_of_gaps(data: xr.Dataset, pieces: list[StoredField]) -> None:
    known = {piece.name for piece in pieces if piece.coverage is not None}  # warned of before
    names = [str(name) for name in data.data_vars if "coverage" in data.variables[name].encoding]
    if new := [variables.short_name(name) for name in names if name not in known]:
        log.warning(
            "Missing at some of the other variables' times, levels or members: %s.", ", ".join(new)
        )
