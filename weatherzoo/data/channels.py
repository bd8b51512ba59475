"""Some channels of a canonical dataset as arrays on a model's grid, checked on the way."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial

import numpy as np
import xarray as xr

from weatherzoo.data import regrid as regridding
from weatherzoo.data.accumulations import summed
from weatherzoo.data.derived import with_derived
from weatherzoo.data.lazy import lazy_maps
from weatherzoo.data.mosaic import coverage_of
from weatherzoo.data.plausibility import check_values
from weatherzoo.data.readers.stored import CDO_NAMES
from weatherzoo.data.readers.units import Unit, conversion, unit_of
from weatherzoo.data.summary import (
    both_names,
    describe_holdings,
    describe_levels,
    describe_times,
    levels_held,
    names_by_kind,
)
from weatherzoo.domain import variables
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import format_time
from weatherzoo.errors import WeatherZooError, refuse

Mask = Mapping[Channel, np.ndarray]  # bool (latitude, longitude), true where there is no value
Times = Sequence | np.ndarray


class ChannelReader:
    """What `Frames` and `Forcings` share. `times` are those at which every channel has data."""

    _advise = False  # whether task.surface and task.upper alone can name the channels

    def __init__(
        self,
        data: xr.Dataset,
        channels: Sequence[Channel],
        grid: Grid,
        regrid: bool = False,
        masked: Collection[Channel] = (),
        mask: Mask | None = None,
        convert: bool = False,
    ) -> None:
        """`convert` gives every known variable in ERA5's units, and not only those of the table."""
        self.channels, self.grid = list(channels), grid
        self._masked, self._given_mask = [one for one in channels if one in masked], mask
        self._levels: dict[str, list] = {}
        for name, level in channels:
            self._levels.setdefault(name, []).append(level)

        box = regridding.box_of(Grid.of(data), grid)
        if regrid and not box:
            data = regridding.regrid(data, grid)
        data = provide(data, self._levels, convert)
        problems = missing_channels(data, channels)
        if not (regrid or box):
            problems.append(
                f"The data is on {Grid.of(data)}, but {grid} is needed. "
                "Give data on that grid, or pass --regrid."
            )
        refuse("The data does not fit", problems)
        self._data = data = _own_members(regridding.regrid(data[list(self._levels)], grid))
        self.members: np.ndarray | None = data.number.values if "number" in data.dims else None

        self.units = {name: str(data[name].attrs.get("units", "")) for name in self._levels}
        # Older models may have been trained on anything under a name such as `sst`.
        newer = {name for name, level in channels if convert or (name, level) in masked}
        self._limited = {name for name in newer if _has_era5_units(data[name])}
        self._positions: dict[str, Sequence | np.ndarray] = {
            name: [] if None in levels else data.indexes["level"].get_indexer(levels)
            for name, levels in self._levels.items()
        }
        self._axis = data.time.values.astype("datetime64[ns]")
        self._complete = {name: self._complete_times(name) for name in self._levels}
        self.times: np.ndarray = self._axis[np.all(list(self._complete.values()), axis=0)]
        if not len(self.times):
            refuse("The variables have no time in common", self._ranges(list(self._levels)))

    def _complete_times(self, name: str) -> np.ndarray:
        coverage = coverage_of(self._data[name])
        coverage = coverage.isel(level=self._positions[name], missing_dims="ignore")
        return coverage.all([dim for dim in coverage.dims if dim != "time"]).values

    def _ranges(self, names: Sequence[str]) -> list[str]:
        scope = "" if self.members is None else " for all members"
        return [
            f"{name} has {describe_times(self._axis[self._complete[name]])}{scope}"
            + (
                ""
                if None in self._levels[name]
                else f" on all of {describe_levels(self._levels[name])}"
            )
            for name in names
        ]

    def covers(self, times: Times) -> np.ndarray:
        """For each time, whether every channel has data."""
        times = as_times(times)
        return self.times[np.searchsorted(self.times, times).clip(max=len(self.times) - 1)] == times

    def require(self, times: Times) -> None:
        """Refuse times at which some channel has no data."""
        if not len(absent := np.unique(as_times(times)[~self.covers(times)])):
            return
        message = f"The data lacks {list_times(absent)}. It has {describe_times(self.times)}"
        partly = np.isin(self._axis, absent)
        lacking = [name for name in self._levels if not self._complete[name][partly].all()]
        refuse(f"{message}, since", self._ranges(lacking))
        raise WeatherZooError(f"{message}.")

    @cached_property
    def mask(self) -> dict[Channel, np.ndarray]:
        """Where each masked channel is NaN: as given, or else as at the data's first time."""
        if not self._masked:
            return {}
        given = self.first_gaps() if self._given_mask is None else self._given_mask
        return {
            one: np.asarray(given.get(one, np.zeros(self.grid.shape)), bool) for one in self._masked
        }

    def first_gaps(self) -> dict[Channel, np.ndarray]:
        """The NaN of each channel that has some at the first time. A blank map is no mask."""
        maps = self._read(self.times[:1], None if self.members is None else self.members[0])[0]
        gaps = zip(self.channels, np.isnan(maps), strict=True)
        return {channel: points for channel, points in gaps if points.any() and not points.all()}

    def read(self, times: Times, member: int | None = None) -> np.ndarray:
        """float32 (time, channel, latitude, longitude). `member` is one of `members`."""
        self.require(times := as_times(times))
        maps = self._read(times, member)
        if self._given_mask is not None:
            for channel, points in self.mask.items():  # a model has no use for values there
                maps[:, self.channels.index(channel), points] = np.nan
        whose = "" if self.members is None else f" in member {member}"
        when = [f" at {format_time(time)}{whose}" for time in times]
        check_values(
            maps, self.channels, when, mask=self.mask, limited=self._limited, advise=self._advise
        )
        return maps

    def _read(self, times: np.ndarray, member: int | None) -> np.ndarray:
        selection: dict = {"time": np.searchsorted(self._axis, times)}
        if self.members is not None:
            if member not in self.members:
                raise WeatherZooError(
                    f"The data is an ensemble. Choose one of its members, {self.members.tolist()}."
                )
            selection["number"] = self.members.tolist().index(member)
        maps = np.empty((len(times), len(self.channels), *self.grid.shape), np.float32)
        for name, levels in self._positions.items():
            field = self._data.variables[name]
            values = field.isel(selection | {"level": levels}, missing_dims="ignore").values
            places = [at for at, channel in enumerate(self.channels) if channel.variable == name]
            maps[:, places] = values if values.ndim == 4 else values[:, None]
        return maps


def _own_members(data: xr.Dataset) -> xr.Dataset:
    """Without the members that only other variables have. If one is left, it serves for any."""
    if "number" not in data.dims:
        return data
    coverages = [coverage_of(field) for field in data.values()]
    held = np.any([one.any(set(one.dims) - {"number"}) for one in coverages], axis=0)
    return data if held.all() else data.isel(number=np.flatnonzero(held).squeeze())


def as_times(times: Times) -> np.ndarray:
    return np.asarray(times, "datetime64[ns]").ravel()


def list_times(times: np.ndarray) -> str:
    listed = ", ".join(map(format_time, times[:5]))
    return listed + (f" and {len(times) - 5:,} more times" if len(times) > 5 else "")


def provide(data: xr.Dataset, names: Collection[str], convert: bool = False) -> xr.Dataset:
    """The dataset with each of the named variables that it has another name for, or can derive.

    A sum that cannot be made is taken out, and `encoding["left_out"]` says why.
    """
    fields, reasons = {}, {}
    for name in names:
        data = with_derived(data, name)
        in_era5_units = convert or variables.units(name)
        try:
            if variables.accumulation_hours(name) and in_era5_units:
                fields[name] = summed(data, name)
            elif stored := _stored_name(data, name):
                field = data.variables[stored]
                fields[name] = _converted(field, name) if in_era5_units else field
        except WeatherZooError as error:
            reasons[name] = str(error)
    result = data.drop_vars(reasons, errors="ignore")
    result = result.assign({name: field for name, field in fields.items() if field is not None})
    result.encoding = data.encoding | {"left_out": data.encoding.get("left_out", {}) | reasons}
    return result


def _stored_name(data: xr.Dataset, name: str) -> str | None:
    usual = CDO_NAMES.get(name.lower(), name)  # older models were trained under CDO's names
    others = (str(one) for one in data if variables.is_same_variable(str(one), usual))
    return name if name in data else next(others, None)


def _converted(field: xr.Variable, name: str) -> xr.Variable:
    if variables.lookup(name) or not (known := variables.identify(name)):
        return field
    unit = unit_of(name, field.attrs.get("units", ""))
    read = partial(_read_in_era5_units, field, unit)
    result = lazy_maps(field.dims, field.shape, read, 2 * field.shape[-1] * field.shape[-2])
    result.attrs, result.encoding = {"units": known.units}, field.encoding
    return result


def _read_in_era5_units(field: xr.Variable, unit: Unit, *positions: np.ndarray) -> np.ndarray:
    return unit.to_era5(field[positions].values)


def _has_era5_units(field: xr.DataArray) -> bool:
    known = variables.identify(str(field.name))
    unit = known and conversion(field.attrs.get("units", ""), known.units)
    return unit is not None and unit.is_identity


def missing_channels(data: xr.Dataset, channels: Sequence[Channel]) -> list[str]:
    """Each of the variables and levels that the data lacks, and then what it has."""
    wanted: dict[str, list] = {}
    for name, level in channels:
        wanted.setdefault(name, []).append(level)
    problems, kinds = [], names_by_kind(data)
    absent: dict[tuple, list[str]] = {}
    short_of_levels: dict[tuple, list[str]] = {}
    for name, levels in wanted.items():
        if name not in kinds["surface" if None in levels else "upper-air"]:
            absent.setdefault(tuple(levels), []).append(name)
        elif None not in levels:
            held = tuple(levels_held(data[name]))
            if lacking := tuple(level for level in levels if level not in held):
                short_of_levels.setdefault((lacking, held), []).append(name)

    for at, names in absent.items():
        kind, where = (
            ("surface", "") if None in at else ("upper-air", f", at {describe_levels(at)}")
        )
        problems.append(f"Missing {kind} variables: {', '.join(map(both_names, names))}{where}.")
    for (lacking, held), names in short_of_levels.items():
        problems.append(
            f"Missing levels of {', '.join(map(both_names, names))}: {describe_levels(lacking)}. "
            f"The data has {describe_levels(held)}."
        )
    missing = [name for names in (*absent.values(), *short_of_levels.values()) for name in names]
    return [*problems, *why_left_out(data, missing), describe_holdings(data)] if problems else []


def why_left_out(data: xr.Dataset, names: Collection[str]) -> list[str]:
    """What was said when any of these variables was left out of the dataset."""
    wanted = {variables.identify(name) or name for name in names}
    return [
        f"{name}: {reason}"
        for name, reason in data.encoding.get("left_out", {}).items()
        if (variables.identify(name) or name) in wanted
    ]
