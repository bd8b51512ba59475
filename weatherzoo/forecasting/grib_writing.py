"""Writing a forecast as GRIB 2, with WMO's parameters and templates."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, product, repeat
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import eccodes
import numpy as np
import pandas as pd
import xarray as xr

from weatherzoo.domain.grid import TOLERANCE, Grid
from weatherzoo.domain.times import HOUR
from weatherzoo.domain.units import unit_of
from weatherzoo.domain.variable_table import Variable
from weatherzoo.domain.variables import DEVIATION, accumulation_hours, lookup
from weatherzoo.errors import refuse
from weatherzoo.forecasting.layout import LEAD
from weatherzoo.runtime.inputs import GRIB_MARK
from weatherzoo.runtime.storage import Arrays, writing

MISSING = 1e30  # stands for NaN on the way to and from ecCodes
MAX_MEMBERS = 254  # one byte, in which 255 means "missing"

HEADER = {
    "centre": 255,  # none, so that no reader takes the forecast for an operational centre's
    "tablesVersion": 21,
    "productionStatusOfProcessedData": 2,  # research
    "generatingProcessIdentifier": 255,
    "shapeOfTheEarth": 6,  # a sphere of radius 6,371,229 m, as in ERA5
}
FORECAST = {"typeOfProcessedData": 1, "typeOfGeneratingProcess": 2}
# "Control and perturbed forecasts", of no stated type: cfgrib would not open two kinds as one.
ENSEMBLE = {"typeOfProcessedData": 5, "typeOfGeneratingProcess": 4, "typeOfEnsembleForecast": 255}
# A sum along the leads of one forecast, over a period in hours.
ACCUMULATION = {
    "typeOfStatisticalProcessing": 1,
    "typeOfTimeIncrement": 2,
    "indicatorOfUnitForTimeRange": 1,
}
ISOBARIC, ABOVE_GROUND = 100, 103  # types of level, in Pa and in metres
CLOCK = "year", "month", "day", "hour", "minute"
# The product definition templates, by whether it is a member and whether it is an accumulation.
TEMPLATES = {(False, False): 0, (True, False): 1, (False, True): 8, (True, True): 11}


class Parameter(NamedTuple):
    number: int
    scale: float  # from ERA5's units to the parameter's
    hours: int  # of an accumulation, and otherwise 0
    height: float | None  # in metres above the ground


def check_grib(blank: xr.Dataset) -> None:
    problems = []
    if any(name.endswith(DEVIATION) for name in map(str, blank)):
        problems.append("There are no GRIB parameters for --deviation.")
    elif unknown := [str(name) for name, field in blank.items() if not _has_parameter(field)]:
        problems.append(
            f"There is no GRIB parameter for {', '.join(unknown)}. "
            "Choose other variables with --variables."
        )
    if _grid_keys(Grid.of(blank)) is None:
        problems.append(f"The grid {Grid.of(blank)} is neither evenly spaced nor Gaussian.")
    if "number" in blank.dims and max(blank.number.size, *blank.number.values) > MAX_MEMBERS:
        problems.append(f"GRIB numbers at most {MAX_MEMBERS} members.")
    refuse("This forecast fits .nc or .zarr, but not GRIB", problems)


def _has_parameter(field: xr.DataArray) -> bool:
    variable = lookup(str(field.name))
    return (
        variable is not None
        and variable.fits_grib
        and (variable.kind == "upper") == ("level" in field.dims)
    )


@contextmanager
def create_grib(blank: xr.Dataset, path: Path) -> Iterator[Arrays]:
    """Yield a blank forecast's variables. Each map that is assigned to one becomes a message."""
    check_grib(blank)
    local = GRIB_MARK + json.dumps(blank.attrs, default=int).encode()
    with writing(path):
        file = path.open("wb")
    try:
        yield {name: _Messages(field, local, file, path) for name, field in blank.items()}
    finally:
        with suppress(OSError):  # a write that failed has said so, and would fail again here
            file.close()


class _Messages:
    """One variable's messages. What they share is set once, which is most of the work."""

    def __init__(self, field: xr.DataArray, local: bytes, file: BinaryIO, path: Path) -> None:
        self.local, self.file, self.path = local, file, path
        self.labels = {dim: field[dim].values for dim in field.dims[:-2]}
        self.parameter = parameter = parameter_of(str(field.name))
        self.unit = unit_of(str(field.name), field.attrs.get("units", ""))
        members = field.sizes.get("number", 0)
        keys: dict[str, Any] = HEADER | (_grid_keys(Grid.of(field)) or {})
        keys["paramId"] = parameter.number
        keys["productDefinitionTemplateNumber"] = TEMPLATES[members > 0, parameter.hours > 0]
        keys |= ENSEMBLE | {"numberOfForecastsInEnsemble": members} if members else FORECAST
        if parameter.hours:
            keys |= ACCUMULATION | {"lengthOfTimeRange": parameter.hours}
        if parameter.height or "level" in field.dims:
            keys["typeOfFirstFixedSurface"] = ABOVE_GROUND if parameter.height else ISOBARIC
            keys["scaleFactorOfFirstFixedSurface"] = 0
            keys["scaledValueOfFirstFixedSurface"] = round(parameter.height or 0)
        with released(eccodes.codes_grib_new_from_samples("GRIB2")) as handle:
            _set(handle, keys)
            eccodes.codes_set_values(handle, np.zeros(field.shape[-2] * field.shape[-1]))
            self.template = eccodes.codes_get_message(handle)

    def __setitem__(self, place: tuple, values: np.ndarray) -> None:
        parts = zip(self.labels.values(), chain(place, repeat(slice(None))), strict=False)
        labels = product(*(np.atleast_1d(along[part]) for along, part in parts))
        for where, one in zip(labels, values.reshape(-1, *values.shape[-2:]), strict=True):
            # A map without values, such as rain at lead 0, has no message.
            if not np.isnan(one).all():
                message = self._encode(dict(zip(self.labels, where, strict=True)), one)
                with writing(self.path):
                    self.file.write(_with_local_section(message, self.local))
                    self.file.flush()

    def _encode(self, where: dict, values: np.ndarray) -> bytes:
        time, lead = pd.Timestamp(where["time"]), int(where[LEAD] // HOUR)
        keys: dict[str, Any] = {unit: getattr(time, unit) for unit in CLOCK}
        keys["forecastTime"] = lead - self.parameter.hours
        if self.parameter.hours:
            end = time + pd.Timedelta(hours=lead)
            keys |= {f"{unit}OfEndOfOverallTimeInterval": getattr(end, unit) for unit in CLOCK}
        if "number" in where:
            keys["perturbationNumber"] = int(where["number"])
        if "level" in where:
            keys["scaledValueOfFirstFixedSurface"] = round(100 * where["level"])
        if (gaps := np.isnan(values)).any():
            keys["bitmapPresent"] = 1
        scaled = np.where(
            gaps, MISSING, self.unit.convert(values.astype(np.float64)) * self.parameter.scale
        )
        with released(eccodes.codes_new_from_message(self.template)) as handle:
            _set(handle, keys | {"missingValue": MISSING, "bitsPerValue": 24})
            eccodes.codes_set_values(handle, scaled.ravel())
            return eccodes.codes_get_message(handle)


def _set(handle: int, keys: dict[str, Any]) -> None:
    for key, value in keys.items():  # in their order, since a template brings keys of its own
        eccodes.codes_set(handle, key, value)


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


def _with_local_section(message: bytes, content: bytes) -> bytes:
    """Insert section 2, which is free for local use. ecCodes writes only the centres' own kinds."""
    end = 16 + int.from_bytes(message[16:20])  # of section 1; section 0 ends with the total length
    section = (5 + len(content)).to_bytes(4) + b"\2" + content
    length = (len(message) + len(section)).to_bytes(8)
    return message[:8] + length + message[16:end] + section + message[end:]


def parameter_of(name: str) -> Parameter:
    """The GRIB parameter of a variable in the table."""
    variable = lookup(name)
    assert variable is not None
    return Parameter(*_wmo(variable), accumulation_hours(name) or 0, variable.height)


def _wmo(variable: Variable) -> tuple[int, float]:
    return variable.wmo_grib or (variable.grib_id, 1)
