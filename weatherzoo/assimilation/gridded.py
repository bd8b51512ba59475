"""Take gridded data as the observations: an outcome for which to optimise the initial state."""

import math
import zlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from weatherzoo.arguments import Names, Source, as_words
from weatherzoo.assimilation.observing import Window, chosen, maps_of
from weatherzoo.data.forecasts.reference import frames_of, open_on_grid
from weatherzoo.data.physics.derived import can_derive
from weatherzoo.data.provenance import Provenance
from weatherzoo.data.summary import describe_origin, describe_times, holdings
from weatherzoo.data.supply import why_left_out
from weatherzoo.domain.area import Area, cut
from weatherzoo.domain.selection import with_derivable
from weatherzoo.domain.sphere import RADIUS_KM
from weatherzoo.domain.task import Channel, by_variable, ingredients_of, parse_channel
from weatherzoo.domain.variables import era5_units
from weatherzoo.errors import WeatherZooError, abridged, refuse
from weatherzoo.forecaster.base import Forecaster
from weatherzoo.forecasting.output.layout import derived_record


class Gridded:
    """Observed maps at the ends of steps.

    The cells within a length scale and a day count as one value. Otherwise a finer grid or a
    shorter step would outweigh the background, though it tells no more.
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
        offered = with_derivable(model.task, needed).channels
        derived = {new: ingredients_of(new, own) for new in offered if new not in own}
        like = Provenance(derived_fields=derived_record(derived, model.grid)).attributes()
        data = open_on_grid(sources, grid, regrid, "observed data", needed, like=like)
        refuse(
            "The observed data does not fit",
            why_left_out(data, by_variable(derived).keys() - {*data}),
        )
        self.label = describe_origin(data)
        shared = [
            channel for channel in holdings(data).channels if can_derive(channel, own, model.grid)
        ]
        if variables is None:
            shared = [channel for channel in shared if channel in own]
            if not shared:
                raise WeatherZooError(f"The observed data has none of {abridged(own)}.")
        self.channels = chosen(variables, shared, "the observed data")
        self._readers = [
            frames_of(
                data,
                channel.variable,
                [channel.level],
                era5_units(channel.variable) or _units(channel, own),
            )
            for channel in self.channels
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
        for maps in self._read(slice(0, len(times))):  # This refuses bad values before any step.
            self.checksum = zlib.crc32(b"-" if maps is None else maps.data, self.checksum)

    def _read(self, steps: slice) -> Iterator[np.ndarray | None]:
        """Yield (channel, latitude, longitude) for each time, with NaN where unknown, or None."""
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
    """One window's observed maps. See `Window`."""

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
                self._maps[step] = [torch.from_numpy(array).to(model.device) for array in pair]
            days += model.task.step_hours / 24

    def screen(self, background: Sequence[Tensor], expected: np.ndarray) -> None:
        """Reject nothing, since a known outcome has no gross errors."""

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
