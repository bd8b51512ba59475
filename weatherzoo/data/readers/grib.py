"""The fields in a GRIB file, from one pass over its messages.

cfgrib's own datasets need one pass for each kind of level and for each variable with levels of
its own, which takes a minute for one GFS file.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from cfgrib.messages import MISSING_VAUE_INDICATOR, FileStream
from eccodes import GribInternalError, codes_grib_multi_support_off

from weatherzoo.data.readers.orientation import Orientation, orientation_of
from weatherzoo.data.readers.stored import Omission, StoredField, UnsupportedError
from weatherzoo.domain.other_names import GRIB_NAMES
from weatherzoo.domain.variables import accumulation_hours, canonical_name, is_static, lookup
from weatherzoo.errors import WeatherZooError

_HPA_PER_LEVEL = {"isobaricInhPa": 1, "isobaricInPa": 0.01}
_COLUMN_OR_TOP = ("entireAtmosphere", "atmosphere", "atmosphereSingleLayer", "nominalTop")
_ECCODES = Lock()  # its switch for messages with several fields is global, so threads take turns


class _Series(NamedTuple):
    """What the messages of one field have in common."""

    name: str
    level: float | None
    number: int | None
    grid: str
    units: str


class _Record(NamedTuple):
    """One message: its times, its place in the file, and the period that it covers."""

    time: datetime
    start: datetime
    offset: Any
    packing: float
    hours: int | None  # of a sum
    is_instant: bool


class _Plane(NamedTuple):
    """The layout of a grid's values in a message."""

    shape: tuple[int, int]
    order: Any
    orientation: Orientation


@dataclass
class _Load:
    """Reads one field's messages by their positions in time."""

    path: str
    offsets: list
    plane: _Plane

    def __call__(self, times: np.ndarray, *_: np.ndarray) -> np.ndarray:
        stream = FileStream(self.path, errors="raise")
        with _ECCODES:
            fields = [np.asarray(stream[self.offsets[at]]["values"]) for at in times]
        maps = np.stack([flat.reshape(self.plane.shape, order=self.plane.order) for flat in fields])
        maps[maps == MISSING_VAUE_INDICATOR] = np.nan
        return maps[:, None, None]


def grib_fields(path: Path, source: str) -> tuple[list[StoredField | Omission], str]:
    """The fields on pressure levels and at the surface, and the centre that made them."""
    records: dict[_Series, list[_Record]] = defaultdict(list)
    planes: dict[str, _Plane] = {}
    omissions: dict[Omission, None] = {}
    centre = ""
    try:
        with _ECCODES:
            for offset, message in FileStream(str(path), errors="raise").items():
                centre = centre or message.get("centreDescription", "")
                name, kind = message["cfVarName"], message["typeOfLevel"]
                if (name, kind) == ("t", "surface") and message["centre"] == "kwbc":
                    name = "skt"  # NCEP has no other name for it
                try:
                    series = _series(name, kind, message)
                    if series.grid not in planes:
                        planes[series.grid] = _plane(message)
                except WeatherZooError as error:
                    faulty = not isinstance(error, UnsupportedError)
                    omissions[Omission(name, source, str(error), faulty, kind)] = None
                    continue
                records[series].append(_record(series.name, message, offset))
    except (GribInternalError, EOFError, KeyError) as error:
        raise WeatherZooError(
            f"it seems to be a truncated or damaged GRIB file ({error}). Download it again."
        ) from error
    finally:
        codes_grib_multi_support_off()  # cfgrib leaves it on if its loop is left early
    return [*_fields(records, planes, str(path.absolute()), source), *omissions], centre


def _fields(
    records: dict[_Series, list[_Record]], planes: dict[str, _Plane], path: str, source: str
) -> Iterator[StoredField | Omission]:
    """Turn each series of messages into a field, or an omission if its units are wrong."""
    for (stored_name, level, number, grid, units), found in records.items():
        usual = GRIB_NAMES.get(stored_name, stored_name)
        name = canonical_name(usual, level is not None)
        # NCEP gives some fields both at an instant and as a mean over the hours before.
        instants = [record for record in found if record.is_instant and record.hours is None]
        times, starts, offsets, packings, hours, _ = zip(*instants or found, strict=True)
        given: dict = {
            "time": np.array(times, "datetime64[ns]"),
            "number": [number],
            "level": [level],
        }
        labels = {axis: np.array(at) for axis, at in given.items() if at[0] is not None}
        plane = planes[grid]
        field = StoredField(name, source, {}, plane.orientation, _Load(path, list(offsets), plane))
        field.packing = max(packings)
        field.alias = stored_name if usual != stored_name else ""
        if not is_static(name):
            field.labels, field.starts = labels, np.array(starts, "datetime64[ns]")
            field.hours = None if None in hours else np.array(hours)
            if field.hours is not None and field.has_leads and found[0].is_instant:
                field.hours[field.leads == np.timedelta64(0)] = 0  # where the totals start
        try:
            field.declare(stored_name, usual, units)
        except WeatherZooError as error:
            yield Omission(stored_name, source, str(error), faulty=True)
        else:
            yield field


def _series(name: str, kind: str, message: Any) -> _Series:
    """Identify a message's field, or refuse a kind of level that is not read."""
    level, height = None, message["level"] if kind == "heightAboveGround" else None
    if height and (known := lookup(name)) and known.is_basic and known.kind == "upper":
        name = f"{name}{height}" + ("m" if name == "t" else "")  # t2m, u10, v100
    known = lookup(GRIB_NAMES.get(name, name))
    if kind in _HPA_PER_LEVEL:
        level = round(message["level:float"] * _HPA_PER_LEVEL[kind], 6)
    elif not (
        kind in ("surface", "meanSea")
        or (height and height in (2, 10, known and known.height))
        or (kind in _COLUMN_OR_TOP and known and known.kind == "surface")
    ):
        raise UnsupportedError(
            "GRIB messages are read only on pressure levels, at the surface, at sea level, at 2 m "
            "and 10 m, and where a known surface variable lies."
        )
    if kind in _COLUMN_OR_TOP and message["stepType"] == "avg":  # as GFS's cloud cover may be
        raise UnsupportedError("a mean over some hours is not read in place of an instant.")
    if name == "unknown":
        raise UnsupportedError("ecCodes has no name for some of its GRIB messages.")
    return _Series(name, level, message.get("number"), message["md5GridSection"], message["units"])


def _record(name: str, message: Any, offset: Any) -> _Record:
    """Read a message's times and, of a sum, its period."""
    kind, minutes = message["stepType"], None
    if kind == "accum":
        message["stepUnits"] = "m"  # which also brings the time of validity up to date
        minutes = message["endStep:int"] - message["startStep:int"]
    time, start = _time(message, "validity"), _time(message, "data")
    if kind != "accum" and accumulation_hours(GRIB_NAMES.get(name, name)):
        minutes = 60  # nothing is stated, so it is ERA5's hour
        if kind == "instant" and (time > start or message.get("dataType") == "fc"):
            # In GRIB 1, ECMWF gives a total since the initial time no range of steps.
            is_total = message["edition"] == 1 and message["centre"] == "ecmf"
            minutes = int((time - start).total_seconds()) // 60 if is_total else 0
    hours = minutes and (0 if minutes % 60 else minutes // 60)
    return _Record(time, start, offset, _packing(message), hours, kind == "instant")


def _plane(message: Any) -> _Plane:
    """Read a message's grid, or refuse one that is not regular."""
    kind = message["gridType"]
    if kind not in ("regular_ll", "regular_gg") or message.get("alternativeRowScanning"):
        raise WeatherZooError(
            f"its grid ({kind}) is not a plain latitude-longitude one. Ask for a regular grid, "
            "such as grid: [0.25, 0.25]."
        )
    shape = message["Nj"], message["Ni"]
    order: Any = "F" if message["jPointsAreConsecutive"] else "C"
    latitude, longitude = (
        np.reshape(message[key], shape, order=order) for key in ("latitudes", "longitudes")
    )
    return _Plane(shape, order, orientation_of(latitude[:, 0], longitude[0]))


def _time(message: Any, kind: str) -> datetime:
    stamp = f"{message[f'{kind}Date']:08d}{message[f'{kind}Time']:04d}"
    return datetime.strptime(stamp, "%Y%m%d%H%M")


def _packing(message: Any) -> float:
    """The step between the values that a message can hold, or 0 if they are exact."""
    if message["packingType"] == "grid_ieee" or not message["bitsPerValue"]:
        return 0
    return 2.0 ** message["binaryScaleFactor"] / 10.0 ** message["decimalScaleFactor"]
