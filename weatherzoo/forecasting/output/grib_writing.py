"""Write a forecast as GRIB 2, with WMO's parameters and templates."""

import json
import math
import re
import shutil
import struct
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import eccodes
import numpy as np
import pandas as pd
import xarray as xr

from weatherzoo.domain.grid import TOLERANCE, Grid
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import HOUR, LEAD
from weatherzoo.domain.units import Unit, unit_of
from weatherzoo.domain.variable_table import Variable
from weatherzoo.domain.variables import DEVIATION, accumulation_hours, lookup
from weatherzoo.errors import refuse
from weatherzoo.migrations import VERSIONS
from weatherzoo.runtime.inputs import GRIB_MARK, GRIB_SECTION
from weatherzoo.runtime.storage import writing
from weatherzoo.runtime.write_queue import Write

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
BITS = 24
BLOCK = 2**16  # values that are packed at once, and fit a processor's cache as float64
END_OF_SECTION_1 = 37
CLOCK, OF_THE_END = (
    {"year": 2, "month": 1, "day": 1, "hour": 1, "minute": 1},
    "OfEndOfOverallTimeInterval",
)
# The keys in which one variable's messages differ, with their lengths.
LABEL_BYTES = CLOCK | {part + OF_THE_END: size for part, size in CLOCK.items()}
LABEL_BYTES |= {"forecastTime": 4, "perturbationNumber": 1, "scaledValueOfFirstFixedSurface": 4}
# The product definition templates, by whether it is a member and whether it is an accumulation.
TEMPLATES = {(False, False): 0, (True, False): 1, (False, True): 8, (True, True): 11}

Message = list[bytes | bytearray | memoryview]  # in pieces, which are never joined


class Parameter(NamedTuple):
    number: int
    scale: float  # from ERA5's units to the parameter's
    hours: int  # of an accumulation, and otherwise 0
    height: float | None  # in metres above the ground


def check_grib(blank: xr.Dataset) -> None:
    """Refuse a forecast whose variables, grid or members GRIB cannot describe."""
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


class GribFile:
    """Writes the messages in order of initial time and lead, as CDO wants them.

    A batch makes several initial times at once, and only some members. So the messages of a *slot*,
    one lead of one initial time, wait in a file of their own if they come before their turn.
    """

    def __init__(self, blank: xr.Dataset, path: Path, channels: Collection[Channel]) -> None:
        self._path, grid = path, Grid.of(blank)
        self._times = list(pd.DatetimeIndex(blank.time.values))
        self._leads = (blank[LEAD].values // HOUR).tolist()
        self._numbers = blank.number.values.tolist() if "number" in blank.dims else [None]
        members = blank.sizes.get("number", 0)
        self._variables = {
            str(name): (
                _template(str(name), grid, members),
                unit_of(str(name), field.attrs.get("units", "")),
                # A level that only other variables have gets no message.
                {
                    at: level
                    for at, level in enumerate(
                        field.level.values if "level" in field.dims else [None]
                    )
                    if Channel(str(name), level) in channels
                },
            )
            for name, field in blank.items()
        }
        self._in_a_slot = len(self._numbers) * len(channels)
        self._turn, self._counts = 0, Counter[int]()

    def encode(self, name: str, place: tuple[slice, ...], values: np.ndarray) -> Write:
        template, unit, levels = self._variables[name]
        rows, (column,) = range(len(self._times))[place[0]], range(len(self._leads))[place[1]]
        numbers = self._numbers[place[2] if len(place) > 2 else slice(None)]
        maps = values.reshape(len(rows), len(numbers), -1, values.shape[-2] * values.shape[-1])
        slots = {
            row * len(self._leads) + column: [
                template.message(
                    self._times[row], self._leads[column], number, level, member[at], unit
                )
                for number, member in zip(numbers, of_row, strict=True)
                for at, level in levels.items()
            ]
            for row, of_row in zip(rows, maps, strict=True)
        }
        return partial(self._write, slots)

    def _write(self, slots: dict[int, list[Message]]) -> list[Path]:
        waiting = _waiting_folder(self._path)
        with writing(self._path):
            for slot, messages in slots.items():
                if slot != self._turn and not self._counts[slot]:
                    waiting.mkdir(exist_ok=True)
                with (self._path if slot == self._turn else waiting / str(slot)).open("ab") as file:
                    file.writelines(chain.from_iterable(messages))
                self._counts[slot] += len(messages)
            while self._counts[self._turn] == self._in_a_slot:
                del self._counts[self._turn]
                self._turn += 1
                if self._counts[self._turn]:
                    _move_to_end(waiting / str(self._turn), self._path)
        return [self._path]

    def close(self) -> None:
        pass


def finish_grib(path: Path, attributes: Mapping[Any, Any]) -> None:
    """Append any waiting messages, and then the global attributes.

    Other readers pass over what follows the last message. In a local section, the attributes would
    make CDO's operators complain.
    """
    for slot in sorted(_waiting_folder(path).glob("*"), key=lambda file: int(file.name)):
        _move_to_end(slot, path)  # of a rollout that has stopped early
    # Readers would take words such as GRIB and BUFR for the start of another message.
    text = json.dumps(attributes, default=int)
    text = re.sub("[A-Z](?=[A-Z]{3})", lambda letter: f"\\u{ord(letter[0]):04x}", text)
    with path.open("ab") as file:
        file.write(GRIB_MARK + text.encode())


def _waiting_folder(path: Path) -> Path:
    return path.with_name("waiting")


def _move_to_end(source: Path, path: Path) -> None:
    with source.open("rb") as messages, path.open("ab") as file:
        shutil.copyfileobj(messages, file, 2**20)
    source.unlink()


class _Template:
    """One variable's sections 0 to 4, from ecCodes, and where a message's own labels go in them.

    Setting those through ecCodes would take a millisecond a message, and one thread at a time.
    """

    def __init__(self, keys: dict[str, Any], parameter: Parameter) -> None:
        self._parameter = parameter
        with released(eccodes.codes_grib_new_from_samples("GRIB2")) as handle:
            _set(handle, keys)
            end = eccodes.codes_get(handle, "offsetSection5", int)
            self._head = eccodes.codes_get_message(handle)[:end]
            known = (key for key in LABEL_BYTES if eccodes.codes_is_defined(handle, key))
            self._offsets = {key: eccodes.codes_get_offset(handle, key) for key in known}

    def message(
        self,
        time: pd.Timestamp,
        lead: int,
        number: int | None,
        level: float | None,
        values: np.ndarray,
        unit: Unit,
    ) -> Message:
        """Make the message of one map. `lead` is in hours, and `level` in hPa."""
        hours, scale = self._parameter.hours, self._parameter.scale
        labels = {part: getattr(time, part) for part in CLOCK} | {"forecastTime": lead - hours}
        if hours:
            end = time + timedelta(hours=lead)
            labels |= {part + OF_THE_END: getattr(end, part) for part in CLOCK}
        if number is not None:
            labels["perturbationNumber"] = number
        if level is not None:
            labels["scaledValueOfFirstFixedSurface"] = round(100 * level)
        head = bytearray(self._head)
        for key, label in labels.items():
            at, size = self._offsets[key], LABEL_BYTES[key]
            head[at : at + size] = _signed(label, size)
        head[END_OF_SECTION_1:END_OF_SECTION_1] = GRIB_SECTION + bytes([VERSIONS["forecast"]])
        values = unit.convert(values)
        rest = [*_packed(values if scale == 1 else values.astype(np.float64) * scale), b"7777"]
        head[8:16] = (len(head) + sum(map(len, rest))).to_bytes(8)
        return [head, *rest]


@lru_cache(256)
def _template(name: str, grid: Grid, members: int) -> _Template:
    """Make a variable's template. `members` is 0 for a single forecast."""
    parameter, variable = parameter_of(name), lookup(name)
    keys: dict[str, Any] = HEADER | (_grid_keys(grid) or {})
    keys["numberOfDataPoints"] = grid.shape[0] * grid.shape[1]
    keys["paramId"] = parameter.number
    keys["productDefinitionTemplateNumber"] = TEMPLATES[members > 0, parameter.hours > 0]
    keys |= ENSEMBLE | {"numberOfForecastsInEnsemble": members} if members else FORECAST
    if parameter.hours:
        keys |= ACCUMULATION | {"lengthOfTimeRange": parameter.hours}
    if parameter.height or (variable and variable.kind == "upper"):
        keys["typeOfFirstFixedSurface"] = ABOVE_GROUND if parameter.height else ISOBARIC
        keys["scaleFactorOfFirstFixedSurface"] = 0
        keys["scaledValueOfFirstFixedSurface"] = round(parameter.height or 0)
    return _Template(keys, parameter)


def _packed(values: np.ndarray) -> Message:
    """Pack sections 5 to 7, in which a value is `reference` + an integer × 2 ** `exponent`.

    Any gaps are in a bitmap. So a map without values, such as rain at lead 0, has a message too.
    Even that states all its bits, since CDO keeps a variable at the precision of its first message.
    """
    bitmap, low, high = b"\xff", float(values.min()), float(values.max())
    if not math.isfinite(high - low):
        known = np.isfinite(values)
        bitmap, values = b"\0" + np.packbits(known).tobytes(), values[known]
        low, high = (float(values.min()), float(values.max())) if len(values) else (0, 0)
    reference = np.float32(low)
    if float(reference) > low:
        reference = np.nextafter(reference, np.float32(-np.inf))
    fraction, exponent = math.frexp(high - float(reference))
    exponent = max(-126, exponent - BITS + (fraction * 2**BITS + 0.5 >= 2**BITS))

    packed = np.empty((len(values), 3), np.uint8)
    for start in range(0, len(packed), BLOCK):
        scaled = np.subtract(values[start : start + BLOCK], reference, dtype=np.float64)
        scaled *= 2.0**-exponent
        scaled += 0.5
        integers = scaled.astype("<i4").view(np.uint8)
        for byte in range(3):
            packed[start : start + BLOCK, byte] = integers[2 - byte :: 4]
    scaling = struct.pack(">f", reference) + _signed(exponent, 2) + _signed(0, 2)
    return [
        struct.pack(">IBIH", 21, 5, len(values), 0) + scaling + bytes([BITS, 0]),
        struct.pack(">IB", 5 + len(bitmap), 6) + bitmap,
        struct.pack(">IB", 5 + packed.size, 7),
        packed.reshape(-1).data,
    ]


def _signed(number: int, size: int) -> bytes:
    """Encode an integer in `size` bytes. A negative one is its magnitude with the first bit set."""
    return (abs(number) | (number < 0) << 8 * size - 1).to_bytes(size)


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
    """Describe a grid by GRIB's keys, or return None if no latitude-longitude template fits."""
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


def parameter_of(name: str) -> Parameter:
    """Return the GRIB parameter of a variable in the table."""
    variable = lookup(name)
    assert variable is not None
    return Parameter(*_wmo(variable), accumulation_hours(name) or 0, variable.height)


def _wmo(variable: Variable) -> tuple[int, float]:
    return variable.wmo_grib or (variable.grib_id, 1)
