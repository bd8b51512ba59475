"""The pieces in a GRIB file, from one pass over its messages.

cfgrib's own datasets must be boxes, so it takes a pass for each kind of level and each variable
with levels of its own: a minute for one GFS file.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from cfgrib.messages import MISSING_VAUE_INDICATOR, FileStream
from eccodes import GribInternalError, codes_grib_multi_support_off

from weatherzoo.data.readers.coordinates import Orientation, orientation_of
from weatherzoo.data.readers.stored import StoredField, canonical_name
from weatherzoo.data.readers.units import unit_of
from weatherzoo.domain.variables import is_static, lookup
from weatherzoo.errors import WeatherZooError

_HPA_PER_LEVEL = {"isobaricInhPa": 1, "isobaricInPa": 0.01}
_ECCODES = Lock()  # its switch for messages with several fields is global


class _Series(NamedTuple):
    name: str
    level: float | None
    number: int | None
    grid: str


class _Record(NamedTuple):
    time: datetime
    offset: Any
    packing: float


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


def grib_pieces(path: Path, source: str) -> list[StoredField]:
    """The fields on pressure levels, at the surface, at sea level, and at 2 m and 10 m."""
    records: dict[_Series, list[_Record]] = defaultdict(list)
    planes: dict[str, _Plane] = {}
    units: dict[str, str] = {}
    skipped: set[str] = set()
    try:
        with _ECCODES:
            for offset, message in FileStream(str(path), errors="raise").items():
                if (series := _series(message, skipped)) is None:
                    continue
                if series.grid not in planes:
                    planes[series.grid] = _plane(message)
                if series.name not in units:
                    units[series.name] = message["units"]
                records[series].append(_Record(_valid_time(message), offset, _packing(message)))
    except (GribInternalError, EOFError, KeyError) as error:
        raise WeatherZooError(
            f"it seems to be a truncated or damaged GRIB file ({error}). Download it again."
        ) from error
    finally:
        codes_grib_multi_support_off()  # cfgrib leaves it on if its loop is left early
    if not records:
        raise WeatherZooError(
            f"it has nothing on pressure levels or at the surface, only {sorted(skipped)}."
        )

    pieces = []
    for (name, level, number, grid), found in records.items():
        canonical = canonical_name(name, level is not None)
        times, offsets, packings = zip(*found, strict=True)
        given = {"time": times, "number": [number], "level": [level]}
        labels = {axis: np.array(at) for axis, at in given.items() if at[0] is not None}
        labels["time"] = labels["time"].astype("datetime64[ns]")
        plane = planes[grid]
        load = _Load(str(path.absolute()), list(offsets), plane)
        piece = StoredField(
            canonical, source, {} if is_static(canonical) else labels, plane.orientation, load
        )
        piece.units, piece.unit = units[name], unit_of(name, units[name])
        piece.packing = max(packings)
        piece.notes += plane.orientation.changes
        piece.notes += [f"{name} read as {canonical}"] if name != canonical else []
        pieces.append(piece)
    if skipped:
        pieces[0].notes.append("GRIB messages on other kinds of level left out")
    return pieces


def _series(message: Any, skipped: set[str]) -> _Series | None:
    kind, level = message["typeOfLevel"], None
    if kind in _HPA_PER_LEVEL:
        level = round(message["level:float"] * _HPA_PER_LEVEL[kind], 6)
    elif kind not in ("surface", "meanSea") and not (
        kind == "heightAboveGround" and message["level"] in (2, 10)
    ):
        skipped.add(kind)
        return None
    name = message["cfVarName"]
    if name == "unknown":
        return None
    if kind == "heightAboveGround" and (known := lookup(name)) and known.kind == "upper":
        name = f"{name}{message['level']}" + ("m" if name == "t" else "")  # t2m, u10, v10
    return _Series(name, level, message.get("number"), message["md5GridSection"])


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
