"""The observation operator H: how far a window's states are from a table, or from gridded data.

A window's states are (channel, latitude, longitude) tensors at its start and after each step.
"""

import logging
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from weatherzoo.arguments import Names, Source, as_words
from weatherzoo.data.derived import can_derive, derive
from weatherzoo.data.plausibility import to_era5
from weatherzoo.data.summary import describe_origin, describe_times, holdings
from weatherzoo.data.supply import provide
from weatherzoo.domain.area import Area, cut
from weatherzoo.domain.task import Channel, by_variable, parse_channel
from weatherzoo.domain.times import format_period
from weatherzoo.domain.variables import accumulation_hours, era5_units, quantity
from weatherzoo.errors import WeatherZooError, abridged
from weatherzoo.evaluation.csv_files import TableLike
from weatherzoo.evaluation.observations import levels_around, read_observations
from weatherzoo.evaluation.points import corners_of, covers
from weatherzoo.evaluation.reference import frames_of, open_on_grid
from weatherzoo.evaluation.sphere import RADIUS_KM
from weatherzoo.forecaster.base import Forecaster
from weatherzoo.runtime.inputs import public_name

log = logging.getLogger(__name__)

GROSS = 5  # standard deviations from the background, beyond which an observation is rejected
ENOUGH = 20  # observations of one channel, to tell from them how good the background is


class Window(Protocol):
    """One window's observations. Each array has an entry for each observed channel."""

    used: np.ndarray
    rejected: np.ndarray
    weights: np.ndarray  # how many independent observations those that are used are worth

    def screen(self, background: Sequence[Tensor], expected: np.ndarray) -> None:
        """Reject gross errors. `expected` is the standard deviation of a usual departure."""

    def squares(self, states: Iterable[Tensor]) -> Tensor:
        """The weighted sums of the squared departures, in ERA5's units."""


class Evidence(Protocol):
    """All the observations. `times` are the first window's start, and the end of every step."""

    label: str
    channels: list[Channel]
    is_outcome: bool  # whether it is the known weather after an analysis, which needs little change
    checksum: int

    def window(self, steps: slice) -> Window:
        """Those from just after the first of these `times` to the last."""


def maps_of(model: Forecaster, channels: Sequence[Channel], state: Tensor) -> Tensor:
    """Some stored or derived channels of a state, in ERA5's units."""
    own = model.task.channels
    units = [to_era5(one) for one in own]
    if not all(unit.is_identity for unit in units):
        scale, offset = state.new_tensor([unit[1:] for unit in units]).T[..., None, None]
        state = state * scale + offset
    if set(channels) <= set(own):  # one gather, since each one's gradient is a whole state
        return state[[own.index(one) for one in channels]]
    return torch.stack([derive(one, own, state, model.grid) for one in channels])


def named(word: str, channels: Sequence[Channel]) -> list[Channel]:
    """Those of the channels that a word such as `msl`, `z` or `z500` means."""
    meant = parse_channel(word, by_variable(one for one in channels if one.level))
    kin = [one for one in channels if meant.variable in (one.variable, quantity(one.variable))]
    return [one for one in kin if meant.level in (None, one.level)]


def _chosen(variables: Names | None, channels: list[Channel], label: str) -> list[Channel]:
    if variables is None:
        return channels
    if absent := [word for word in as_words(variables) or [""] if not named(word, channels)]:
        raise WeatherZooError(
            f"--variables names '{', '.join(absent)}', but {label} and the model share only "
            f"{abridged(channels) or 'nothing'}."
        )
    return [one for one in channels if any(named(word, [one]) for word in as_words(variables))]


class Tabulated:
    """A table's values, each linear in time, in the logarithm of pressure, and between cells."""

    is_outcome = False

    def __init__(
        self,
        table: TableLike,
        model: Forecaster,
        times: np.ndarray,
        variables: Names | None,
        area: Area | None,
    ) -> None:
        self._model, grid = model, model.grid
        self._table = found = read_observations(table, model.task.channels, between_levels=True)
        self.label = "a table" if found.label == "The table" else public_name(found.label)
        self.channels = _chosen(variables, list(found.values), found.label)
        self._steps = (found.times - times[0]) / (times[1] - times[0])
        is_inside = covers(cut(grid, area).grid, found.latitude, found.longitude)
        is_inside &= (self._steps >= 0) & (self._steps <= len(times) - 1)
        has_value = np.any([~np.isnan(found.values[one]) for one in self.channels], 0)
        if not (is_inside & has_value).any():
            raise WeatherZooError(
                f"{found.label} has nothing on the grid {cut(grid, area).grid} in "
                f"{format_period(times[0], times[-1])}. It has "
                f"{describe_times(np.unique(found.times))}."
            )
        if not is_inside.all():
            log.info("%d rows lie outside the windows or the area.", (~is_inside).sum())
        for one in self.channels:  # most of a column cannot be gross errors
            if found.is_impossible(one).sum() > (~np.isnan(found.values[one])).sum() / 2:
                found.refuse_impossible([one])
        rows = np.flatnonzero(is_inside)
        self._rows = rows[np.argsort(self._steps[rows], kind="stable")]
        self._sorted_steps = self._steps[self._rows]
        columns = (
            self._steps,
            found.latitude,
            found.longitude,
            *map(found.values.get, self.channels),
        )
        self.checksum = zlib.crc32(np.array(columns)[:, self._rows].copy().data)

    def window(self, steps: slice) -> Window:
        """The first window has the observations at its very start too."""
        first, last = np.searchsorted(self._sorted_steps, [steps.start, steps.stop - 1], "right")
        rows = self._rows[first if steps.start else 0 : last]
        model, table, since = self._model, self._table, self._steps[rows] - steps.start
        corners = corners_of(model.grid, np.c_[table.latitude[rows], table.longitude[rows]])
        cells = corners.rows * model.grid.shape[1] + corners.columns
        around = [levels_around(one, model.task.channels) for one in self.channels]
        maps, masks = list(dict.fromkeys(one for levels in around for one in levels)), model.mask
        terms, values, kinds, count = [], [], [], 0
        rejected = np.zeros(len(self.channels), int)
        for kind, (channel, levels) in enumerate(zip(self.channels, around, strict=True)):
            weights = corners.weights
            for mask in (masks[one] for one in levels if one in masks):
                weights = weights * ~mask.ravel()[cells]  # masked cells give way to the others
            is_usable = ~np.isnan(table.values[channel][rows]) & weights.any(1)
            if accumulation_hours(channel.variable):  # a sum is known only where a step ends
                is_usable &= since % 1 == 0
            if channel in model.task.diagnostic:
                is_usable &= since >= 1
            is_impossible = is_usable & table.is_impossible(channel)[rows]
            rejected[kind] = is_impossible.sum()
            at = np.flatnonzero(is_usable & ~is_impossible)
            weights, late = weights[at] / weights[at].sum(1, keepdims=True), since[at, None] % 1
            for level, share in levels.items():
                places = maps.index(level) * math.prod(model.grid.shape) + cells[at]
                for step, part in ((np.floor(since[at]), 1 - late), (np.ceil(since[at]), late)):
                    owners = count + np.arange(len(at))[:, None]
                    term = np.broadcast_arrays(
                        step[:, None], owners, places, share * part * weights
                    )
                    terms.append(np.reshape(term, (4, -1)))
            values.append(table.values[channel][rows[at]])
            kinds.append(np.full(len(at), kind))
            count += len(at)
        return _Points(model, maps, np.hstack(terms), np.hstack(values), np.hstack(kinds), rejected)


class _Terms(NamedTuple):
    """What one state adds to the observations' values."""

    observations: Tensor
    places: Tensor  # in the flattened maps
    weights: Tensor


class _Points:
    def __init__(
        self,
        model: Forecaster,
        maps: list[Channel],
        terms: np.ndarray,
        values: np.ndarray,
        kinds: np.ndarray,
        rejected: np.ndarray,
    ) -> None:
        """`terms` has a row of steps, and one for each of `_Terms`. `kinds` index the channels."""
        self._model, self._maps, self._kinds, self.rejected = model, maps, kinds, rejected
        self._terms, terms = {}, terms[:, terms[3] > 0]  # zero times a masked point would be NaN
        for step in np.unique(terms[0]):
            *indices, weights = torch.from_numpy(terms[1:, terms[0] == step])
            own = *(one.long() for one in indices), weights.float()
            self._terms[int(step)] = _Terms(*(one.to(model.device) for one in own))
        self._values = torch.tensor(values, dtype=torch.float32).to(model.device)
        self._use(np.ones(len(values), bool))

    def _use(self, is_used: np.ndarray) -> None:
        self.used = self.weights = np.bincount(self._kinds[is_used], minlength=len(self.rejected))
        indices = np.flatnonzero(is_used), self._kinds[is_used]
        self._used, self._used_kinds = (torch.tensor(at).to(self._model.device) for at in indices)

    def _departures(self, states: Iterable[Tensor]) -> Tensor:
        """The model's values less the observed ones. The weights of each add up to 1."""
        total = torch.zeros_like(self._values)
        for step, state in enumerate(states):
            if terms := self._terms.get(step):
                near = maps_of(self._model, self._maps, state).flatten()[terms.places]
                part = terms.weights * (near - self._values[terms.observations])
                total = total.index_add(0, terms.observations, part)
        return total

    def screen(self, background: Sequence[Tensor], expected: np.ndarray) -> None:
        sizes = self._departures(background).abs().cpu().numpy()
        limits = GROSS * expected
        for kind in np.flatnonzero(self.used >= ENOUGH):  # a poor background must not reject all
            usual = np.median(sizes[self._kinds == kind]) / 0.6745  # as of a normal distribution
            limits[kind] = max(limits[kind], GROSS * usual)
        before = self.used
        self._use(sizes <= limits[self._kinds])
        self.rejected = self.rejected + before - self.used

    def squares(self, states: Iterable[Tensor]) -> Tensor:
        squares = self._departures(states)[self._used].square()
        return squares.new_zeros(len(self.used)).index_add(0, self._used_kinds, squares)


class Gridded:
    """Maps at the ends of steps. The cells within a length scale and a day count as one value.

    Otherwise a finer grid or a shorter step would outweigh the background, though it tells no more.
    """

    is_outcome = True

    def __init__(
        self,
        sources: Sequence[Source],
        model: Forecaster,
        times: np.ndarray,
        variables: Names | None,
        area: Area | None,
        regrid: bool,
        km: float,
    ) -> None:
        self.model, self._times, self.box = model, times, cut(model.grid, area)
        own, grid = model.task.channels, self.box.grid
        needed = [
            *by_variable(own if variables is None else map(parse_channel, as_words(variables)))
        ]
        data = provide(open_on_grid(sources, grid, regrid, "observed data", needed), needed)
        self.label = describe_origin(data)
        shared = [one for one in holdings(data).channels if can_derive(one, own, model.grid)]
        if variables is None and not (shared := [one for one in shared if one in own]):
            raise WeatherZooError(f"The observed data has none of {abridged(own)}.")
        self.channels = _chosen(variables, shared, "the observed data")
        self._readers = [
            frames_of(data, one.variable, [one.level], era5_units(one.variable) or _units(one, own))
            for one in self.channels
        ]
        if not any(reader.covers(times[1:]).any() for reader in self._readers):
            raise WeatherZooError(
                f"The observed data has {describe_times(data.time.values)}, and none of the "
                f"steps' ends: {describe_times(times[1:])}."
            )
        heights = -np.diff(np.sin(np.deg2rad(model.grid.latitude_edges())))[self.box.rows]
        areas = RADIUS_KM**2 * heights * np.deg2rad(max(np.diff(model.grid.longitude), default=1))
        self.cell_weights = np.minimum(1, areas / (2 * math.pi * km**2))[:, None]
        self.checksum = 0
        for maps in self._read(slice(0, len(times))):  # which refuses bad values before any step
            self.checksum = zlib.crc32(b"-" if maps is None else maps.data, self.checksum)

    def _read(self, steps: slice) -> Iterator[np.ndarray | None]:
        """For each of the times, (channel, latitude, longitude) with NaN for what is unknown."""
        yield None
        for time in self._times[steps][1:]:
            maps = np.full((len(self.channels), *self.box.grid.shape), np.nan, np.float32)
            for values, channel, reader in zip(maps, self.channels, self._readers, strict=True):
                if reader.covers(time).all():
                    values[:] = reader.read(time)[0, 0]
                if (mask := self.model.mask.get(channel)) is not None:
                    values[mask[self.box.rows][:, self.box.columns]] = np.nan
            yield None if np.isnan(maps).all() else maps

    def window(self, steps: slice) -> Window:
        return _Maps(self, list(self._read(steps)))


def _units(channel: Channel, own: list[Channel]) -> str:
    return own[own.index(channel)].units


class _Maps:
    def __init__(self, source: Gridded, maps: list[np.ndarray | None]) -> None:
        self._source, count, model = source, len(source.channels), source.model
        self.used, self.rejected = np.zeros((2, count), int)
        self.weights, days = np.zeros((2, count))
        self._maps: dict[int, list[Tensor]] = {}  # by step: the values, and their weights
        for step, values in enumerate(maps):
            if values is not None:
                known = (~np.isnan(values)).sum(-1, keepdims=True)
                weights = np.minimum(days, 1)[:, None, None] * source.cell_weights
                self.used += known.sum((1, 2))
                self.weights += (known * weights).sum((1, 2))
                days[known.any((1, 2))] = 0  # since each channel's last map
                pair = values, weights.astype(np.float32)
                self._maps[step] = [torch.from_numpy(one).to(model.device) for one in pair]
            days += model.task.step_hours / 24

    def screen(self, background: Sequence[Tensor], expected: np.ndarray) -> None:
        """A known outcome has no gross errors, however badly the model misses it."""

    def squares(self, states: Iterable[Tensor]) -> Tensor:
        source = self._source
        total = torch.zeros(len(self.used), device=source.model.device)
        for step, state in enumerate(states):
            if step in self._maps:
                observed, weights = self._maps[step]
                maps = maps_of(source.model, source.channels, state)
                departures = maps[:, source.box.rows][..., source.box.columns] - observed
                squares = departures.masked_fill(observed.isnan(), 0).square()
                total = total + (squares * weights).sum((1, 2))
        return total
