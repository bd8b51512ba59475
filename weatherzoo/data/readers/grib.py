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
from weatherzoo.domain.variables import accumulation_hours, canonical_name, is_static, lookup
from weatherzoo.errors import WeatherZooError

_HPA_PER_LEVEL = {"isobaricInhPa": 1, "isobaricInPa": 0.01}
_ECCODES = Lock()  # its switch for messages with several fields is global, so threads take turns


class _Series(NamedTuple):
    name: str
    level: float | None
    number: int | None
    grid: str
    units: str


class _Record(NamedTuple):
    time: datetime
    offset: Any
    packing: float
    hours: int | None  # of an accumulation


class _Plane(NamedTuple):
    shape: tuple[int, int]
    order: Any
    orientation: Orientation


@dataclass
class _Load:
    path: str
    offsets: list
    plane: _Plane

    def __call__(self, times: np.ndarray, *_: np.ndarray) -> np.ndarray:
        stream = FileStream(self.path, errors="raise")
        with _ECCODES:
            fields = [np.asarray(stream[self.offsets[at]]["values"]) for at in times]
        maps = np.stack([one.reshape(self.plane.shape, order=self.plane.order) for one in fields])
        maps[maps == MISSING_VAUE_INDICATOR] = np.nan
        return maps[:, None, None]


def grib_fields(path: Path, source: str) -> tuple[list[StoredField | Omission], str]:
    """The fields on pressure levels, at the surface, at sea level, and at 2 m and 10 m.

    Also returns the centre that made them.
    """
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
                hours = _hours(message) if accumulation_hours(name) else None
                record = _Record(_valid_time(message), offset, _packing(message), hours)
                records[series].append(record)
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
    for (stored_name, level, number, grid, units), found in records.items():
        name = canonical_name(stored_name, level is not None)
        accumulated = found[0].hours is not None
        times, offsets, packings, hours = zip(
            *(_shortest(found) if accumulated else found), strict=True
        )
        given = {"time": times, "number": [number], "level": [level]}
        labels = {axis: np.array(at) for axis, at in given.items() if at[0] is not None}
        labels["time"] = labels["time"].astype("datetime64[ns]")
        plane = planes[grid]
        load = _Load(path, list(offsets), plane)
        field = StoredField(
            name, source, {} if is_static(name) else labels, plane.orientation, load
        )
        field.packing, field.hours = max(packings), np.array(hours) if accumulated else None
        try:
            field.declare(stored_name, units)
        except WeatherZooError as error:
            yield Omission(stored_name, source, str(error), faulty=True)
        else:
            yield field


def _shortest(records: list[_Record]) -> list[_Record]:
    """GFS has two sums that end at each time: since the forecast began, and since the last 6 h."""
    least: dict[datetime, int] = {}
    for time, _, _, hours in sorted(records, key=lambda record: record.hours or np.inf):
        least.setdefault(time, hours or 0)
    return [record for record in records if record.hours == least[record.time]]


def _series(name: str, kind: str, message: Any) -> _Series:
    level = None
    if kind in _HPA_PER_LEVEL:
        level = round(message["level:float"] * _HPA_PER_LEVEL[kind], 6)
    elif kind not in ("surface", "meanSea") and not (
        kind == "heightAboveGround" and message["level"] in (2, 10)
    ):
        raise UnsupportedError(
            "GRIB messages are read only on pressure levels, at the surface, at sea level, and at "
            "2 m and 10 m."
        )
    if name == "unknown":
        raise UnsupportedError("ecCodes has no name for some of its GRIB messages.")
    if (
        kind == "heightAboveGround"
        and (known := lookup(name))
        and known.is_basic
        and known.kind == "upper"
    ):
        name = f"{name}{message['level']}" + ("m" if name == "t" else "")  # t2m, u10, v10
    return _Series(name, level, message.get("number"), message["md5GridSection"], message["units"])


def _hours(message: Any) -> int:
    """The length of an accumulation, or 0 if the message does not state one in whole hours."""
    if message["stepType"] != "accum":
        return 0
    message["stepUnits"] = "m"
    minutes = message["endStep:int"] - message["startStep:int"]
    return 0 if minutes % 60 else minutes // 60


def _plane(message: Any) -> _Plane:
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


def _valid_time(message: Any) -> datetime:
    stamp = f"{message['validityDate']:08d}{message['validityTime']:04d}"
    return datetime.strptime(stamp, "%Y%m%d%H%M")


def _packing(message: Any) -> float:
    if message["packingType"] == "grid_ieee" or not message["bitsPerValue"]:
        return 0
    return 2.0 ** message["binaryScaleFactor"] / 10.0 ** message["decimalScaleFactor"]
