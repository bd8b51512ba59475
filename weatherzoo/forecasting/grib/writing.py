"""Writing a forecast as GRIB 2, with WMO's parameters and templates."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import product, zip_longest
from pathlib import Path
from typing import Any, BinaryIO

import eccodes
import numpy as np
import pandas as pd
import xarray as xr

from weatherzoo.data.readers.units import conversion
from weatherzoo.domain.grid import TOLERANCE, Grid
from weatherzoo.domain.times import HOUR
from weatherzoo.domain.variables import DEVIATION, identify
from weatherzoo.errors import refuse
from weatherzoo.forecasting.grib.parameters import parameter_of
from weatherzoo.forecasting.layout import LEAD
from weatherzoo.runtime.storage import Arrays, writing

MARK = b"\0\0weatherzoo\0"  # begins the local section, in which the attributes follow as JSON
MISSING = 1e30  # stands for NaN on the way to and from ecCodes
MAX_MEMBERS = 254  # one byte, in which 255 means "missing"

HEADER = {
    "centre": 255,  # none, so that no reader takes the forecast for an operational centre's
    "tablesVersion": 21,
    "productionStatusOfProcessedData": 2,  # research
    "generatingProcessIdentifier": 255,
    "shapeOfTheEarth": 6,  # a sphere of radius 6,371,229 m, as in ERA5
}
# The product definition templates, by whether it is a member and whether it is an accumulation.
TEMPLATES = {(False, False): 0, (True, False): 1, (False, True): 8, (True, True): 11}


def check_grib(blank: xr.Dataset) -> None:
    problems = []
    if any(name.endswith(DEVIATION) for name in map(str, blank)):
        problems.append("There are no GRIB parameters for --deviation.")
    elif unknown := [str(name) for name, field in blank.items() if not _has_parameter(field)]:
        problems.append(
            f"There is no GRIB parameter for {', '.join(unknown)}, or the units are not known to "
            "be ERA5's. Choose other variables with --variables."
        )
    if _grid_keys(Grid.of(blank)) is None:
        problems.append(f"The grid {Grid.of(blank)} is neither evenly spaced nor Gaussian.")
    if "number" in blank.dims and max(blank.number.size, *blank.number.values) > MAX_MEMBERS:
        problems.append(f"GRIB numbers at most {MAX_MEMBERS} members.")
    refuse("This forecast fits .nc or .zarr, but not GRIB", problems)


def _has_parameter(field: xr.DataArray) -> bool:
    if (variable := identify(str(field.name))) is None:
        return False
    unit = conversion(field.attrs.get("units", ""), variable.units)
    is_era5s = (unit.scale, unit.offset) == (1, 0) if unit else variable.units == "1"
    return is_era5s and (variable.kind == "upper") == ("level" in field.dims)


@contextmanager
def create_grib(blank: xr.Dataset, path: Path) -> Iterator[Arrays]:
    """Yield a blank forecast's variables. Each map that is assigned to one becomes a message."""
    check_grib(blank)
    local = MARK + json.dumps(blank.attrs, default=int).encode()
    with writing(path):
        file = path.open("wb")
    try:
        yield {name: _Messages(field, local, file, path) for name, field in blank.items()}
    finally:
        with suppress(OSError):  # a write that failed has said so, and would fail again here
            file.close()


@dataclass
class _Messages:
    field: xr.DataArray
    local: bytes
    file: BinaryIO
    path: Path

    def __setitem__(self, place: tuple, values: np.ndarray) -> None:
        parts = dict(zip_longest(self.field.dims[:-2], place, fillvalue=slice(None)))
        labels = [np.atleast_1d(self.field[dim].values[part]) for dim, part in parts.items()]
        maps = values.reshape(-1, *values.shape[-2:])
        for where, one in zip(product(*labels), maps, strict=True):
            # A map without values, such as rain at lead 0, has no message.
            if not np.isnan(one).all():
                message = self._encode(dict(zip(parts, where, strict=True)), one)
                with writing(self.path):
                    self.file.write(_with_local_section(message, self.local))
                    self.file.flush()

    def _encode(self, where: dict, values: np.ndarray) -> bytes:
        parameter = parameter_of(str(self.field.name))
        time, lead = pd.Timestamp(where["time"]), int(where[LEAD] // HOUR)
        keys: dict[str, Any] = HEADER | (_grid_keys(Grid.of(self.field)) or {})
        keys |= {unit: getattr(time, unit) for unit in ("year", "month", "day", "hour", "minute")}
        keys["paramId"] = parameter.number
        keys["productDefinitionTemplateNumber"] = TEMPLATES["number" in where, parameter.hours > 0]
        keys |= {"typeOfProcessedData": 1, "typeOfGeneratingProcess": 2}  # both mean "forecast"
        if "number" in where:
            keys |= _member_keys(int(where["number"]), self.field.sizes["number"])
        if "level" in where:
            keys |= _level_keys(where["level"])
        keys["forecastTime"] = lead - parameter.hours
        if parameter.hours:
            keys |= _period_keys(time + pd.Timedelta(hours=lead), parameter.hours)
        gaps = np.isnan(values)
        keys |= {"missingValue": MISSING, "bitmapPresent": int(gaps.any()), "bitsPerValue": 24}

        with released(eccodes.codes_grib_new_from_samples("GRIB2")) as handle:
            for key, value in keys.items():  # in this order, since a template brings its own keys
                eccodes.codes_set(handle, key, value)
            scaled = np.where(gaps, MISSING, values.astype(np.float64) * parameter.scale)
            eccodes.codes_set_values(handle, scaled.ravel())
            return eccodes.codes_get_message(handle)


@contextmanager
def released(handle: int) -> Iterator[int]:
    """Free the message behind an ecCodes handle after its use."""
    try:
        yield handle
    finally:
        eccodes.codes_release(handle)


def _grid_keys(grid: Grid) -> dict[str, Any] | None:
    """None for a grid that GRIB's latitude-longitude templates cannot describe."""
    (rows, columns), latitude, longitude = grid.shape, grid.latitude, grid.longitude
    if not _is_even(longitude):
        return None
    if _is_even(latitude):
        keys = {"gridType": "regular_ll", "jDirectionIncrementInDegrees": _spacing(latitude)}
    elif rows % 2 == 0 and np.allclose(
        latitude, list(eccodes.codes_get_gaussian_latitudes(rows // 2)), 0, TOLERANCE
    ):
        keys = {"gridType": "regular_gg", "N": rows // 2}
    else:
        return None
    return keys | {
        "Ni": columns,
        "Nj": rows,
        "latitudeOfFirstGridPointInDegrees": latitude[0],
        "latitudeOfLastGridPointInDegrees": latitude[-1],
        "longitudeOfFirstGridPointInDegrees": longitude[0] % 360,
        "longitudeOfLastGridPointInDegrees": longitude[-1] % 360,
        "iDirectionIncrementInDegrees": _spacing(longitude),
    }


def _is_even(axis: tuple[float, ...]) -> bool:
    return np.allclose(axis, np.linspace(axis[0], axis[-1], len(axis)), 0, TOLERANCE)


def _spacing(axis: tuple[float, ...]) -> float:
    return abs(axis[-1] - axis[0]) / (len(axis) - 1) if len(axis) > 1 else 1.0


def _member_keys(number: int, size: int) -> dict[str, int]:
    return {
        "typeOfProcessedData": 4 if number else 3,  # a perturbed forecast, or the control
        "typeOfGeneratingProcess": 4,  # an ensemble forecast
        "typeOfEnsembleForecast": 3 if number else 1,  # likewise, as NCEP codes them
        "perturbationNumber": number,
        "numberOfForecastsInEnsemble": size,
    }


def _level_keys(hectopascals: float) -> dict[str, int]:
    return {
        "typeOfFirstFixedSurface": 100,  # an isobaric surface, in Pa
        "scaleFactorOfFirstFixedSurface": 0,
        "scaledValueOfFirstFixedSurface": round(100 * hectopascals),
    }


def _period_keys(end: pd.Timestamp, hours: int) -> dict[str, int]:
    units = "year", "month", "day", "hour", "minute"
    return {f"{unit}OfEndOfOverallTimeInterval": getattr(end, unit) for unit in units} | {
        "typeOfStatisticalProcessing": 1,  # an accumulation
        "typeOfTimeIncrement": 2,  # along the leads of one forecast
        "indicatorOfUnitForTimeRange": 1,  # hours
        "lengthOfTimeRange": hours,
    }


def _with_local_section(message: bytes, content: bytes) -> bytes:
    """Insert section 2, which is free for local use. ecCodes writes only the centres' own kinds."""
    end = 16 + int.from_bytes(message[16:20])  # of section 1; section 0 ends with the total length
    section = (5 + len(content)).to_bytes(4) + b"\2" + content
    length = (len(message) + len(section)).to_bytes(8)
    return message[:8] + length + message[16:end] + section + message[end:]
