"""Copy a batch's states from the device into the forecast's variables, in memory or in files."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from weatherzoo.data.physics.derived import derive
from weatherzoo.domain.task import Channel, by_variable
from weatherzoo.domain.variables import DEVIATION
from weatherzoo.forecaster.conversion import in_era5_units
from weatherzoo.forecasting.batches import ForecastBatch
from weatherzoo.forecasting.output.files import ForecastFiles
from weatherzoo.forecasting.output.formats import Place
from weatherzoo.forecasting.plan import RolloutPlan
from weatherzoo.forecasting.stepping import Step
from weatherzoo.runtime.devices import can_pin
from weatherzoo.runtime.reading import Waiting
from weatherzoo.runtime.transfer import host_buffer
from weatherzoo.runtime.write_queue import Write, WriteQueue


class Cutter:
    """Cuts out the selection on the device, so that only what is written is copied from there."""

    def __init__(self, plan: RolloutPlan) -> None:
        chosen, device = plan.selection, plan.models.first.device
        self._is_ensemble = plan.members.numbers is not None
        self._rows, columns = chosen.rows, chosen.columns
        self._columns = columns if isinstance(columns, slice) else torch.tensor(columns).to(device)
        self._channels: dict[str, int | slice | Tensor] = {}
        self._absent: dict[str, Tensor] = {}  # the levels that only other variables have
        self._plan = plan
        for name in chosen.variables:
            if name in by_variable(plan.derived):
                continue
            if name not in chosen.upper:
                self._channels[name] = plan.task.channels.index(Channel(name))
                continue
            levels = [Channel(name, level) for level in chosen.levels]
            places = [
                plan.task.channels.index(channel)
                for channel in levels
                if channel in chosen.channels
            ]
            if len(places) < len(levels):
                absent = [at for at, channel in enumerate(levels) if channel not in chosen.channels]
                self._absent[name] = torch.tensor(absent).to(device)
                for at in absent:
                    places.insert(at, 0)
            is_run = places == list(range(places[0], places[0] + len(places)))
            run = slice(places[0], places[-1] + 1)
            self._channels[name] = run if is_run else torch.tensor(places).to(device)

    def place(self, batch: ForecastBatch, position: int) -> Place:
        """Return where a step lies in the forecast. `position` is along the axis of leads."""
        lead = slice(position, position + 1)
        if self._is_ensemble:
            return batch.time_span, lead, batch.member_span
        return batch.time_span, lead

    def fields(self, step: Step, batch: ForecastBatch) -> Iterator[tuple[str, Tensor]]:
        """Yield each variable with the forecast's dimensions. It may be a view of the state."""
        forecasts = [len(batch.times), 1]
        if self._is_ensemble:
            forecasts.append(len(batch.numbers))
        for suffix, state in (("", step.state), (DEVIATION, step.deviation)):
            for name, channels in self._channels.items():
                if state is not None:
                    maps = state[:, :, self._rows][:, channels][..., self._columns]
                    if name in self._absent:
                        maps = maps.index_fill(1, self._absent[name], math.nan)
                    yield name + suffix, maps.unflatten(0, forecasts)
        if self._plan.derived:
            for name, maps in self._derived(step.state):
                yield name, maps[..., self._rows, :][..., self._columns].unflatten(0, forecasts)

    def _derived(self, state: Tensor) -> Iterator[tuple[str, Tensor]]:
        """Derive fields on the whole grid, so that differences at an area's edge are centred."""
        plan, channels = self._plan, self._plan.task.channels
        state = in_era5_units(state, channels)

        def one_map(channel: Channel) -> Tensor:
            if channel not in plan.derived:  # a level that only other variables have
                return torch.full_like(state[:, 0], math.nan)
            return derive(channel, channels, state, plan.models.first.grid)

        for name, own in by_variable(plan.derived).items():
            if None in own:
                yield name, one_map(Channel(name))
            else:
                yield (
                    name,
                    torch.stack([one_map(Channel(name, at)) for at in plan.selection.levels], 1),
                )


class MemoryWriter:
    """Fills `arrays`, which have the forecast's dimensions."""

    def __init__(self, cutter: Cutter, arrays: Mapping[Hashable, np.ndarray]) -> None:
        self._cutter, self._arrays = cutter, arrays

    def take(self, step: Step, batch: ForecastBatch, position: int) -> None:
        place = self._cutter.place(batch, position)
        for name, field in self._cutter.fields(step, batch):
            self._arrays[name][place] = field.cpu().numpy()

    def finish(self, batch: ForecastBatch) -> None:
        pass


class FileWriter:
    """Copies each variable into a buffer, and leaves the rest to the queue's threads.

    A buffer is used again once it has been written, so the queue's room limits their number.
    Each value goes to all of `targets`.
    `finish` is called with each batch that has been handed to the queue whole.
    """

    def __init__(
        self,
        plan: RolloutPlan,
        targets: Sequence[ForecastFiles],
        queue: WriteQueue,
        finish: Callable[[ForecastBatch], None],
    ) -> None:
        self._cutter, self._targets, self._queue, self.finish = Cutter(plan), targets, queue, finish
        self._downloader = _Downloader(plan.models.first.device)
        self._free: dict[torch.Size, list[Tensor]] = defaultdict(list)
        remedy = "Write less with --every, --variables, --levels or --area. A .nc file is fastest."
        self._waiting = Waiting("its forecast to be written", remedy)
        self._can_overlap = plan.can_overlap or targets[0].paths[0, 0].suffix.lower() != ".nc"

    def take(self, step: Step, batch: ForecastBatch, position: int) -> None:
        place = self._cutter.place(batch, position)
        for name, field in self._cutter.fields(step, batch):
            with self._waiting:
                self._queue.make_room(field.nbytes)
            free = self._free[field.shape]
            buffer = free.pop() if free else self._downloader.new_buffer(field.shape)
            wait = self._downloader.start(field, buffer)
            encoders = [target.encoder(name, place) for target in self._targets]
            self._queue.put(partial(self._encode, wait, encoders, buffer), field.nbytes)
        if not self._can_overlap:
            self._queue.make_room(math.inf)

    def _encode(
        self,
        wait: Callable[[], None],
        encoders: list[Callable[[np.ndarray], Write]],
        buffer: Tensor,
    ) -> Write:
        wait()
        writes = [encode(buffer.numpy()) for encode in encoders]

        def write_and_free() -> Collection[Path]:
            written = [path for write in writes for path in write()]
            self._free[buffer.shape].append(buffer)
            return written

        return write_and_free


class _Downloader:
    """Copies fields to the host. From a GPU, that runs on its own stream, beside the next step."""

    def __init__(self, device: torch.device) -> None:
        self._overlaps = can_pin(device)
        if self._overlaps:
            self._gpu = torch.get_device_module(device)
            self._copying = self._gpu.Stream(device)

    def new_buffer(self, shape: torch.Size) -> Tensor:
        return host_buffer(shape, pin=self._overlaps)

    def start(self, field: Tensor, buffer: Tensor) -> Callable[[], None]:
        """Start a copy, and return a function with which any thread can wait for its end."""
        if not self._overlaps:
            # PyTorch would share the copy among the cores, and wait for those that are writing.
            np.copyto(buffer.numpy(), field.cpu().numpy())
            return lambda: None
        # The next step may change the state in place, while the copy is on its way.
        field, device = field.clone(memory_format=torch.contiguous_format), field.device
        self._copying.wait_stream(self._gpu.current_stream(device))
        with self._gpu.stream(self._copying):
            buffer.copy_(field, non_blocking=True)
        field.record_stream(self._copying)  # or the next step could be given its memory too soon
        done = self._copying.record_event()

        def wait() -> None:
            self._gpu.set_device(device.index)  # or this thread would make a context on the first
            done.synchronize()

        return wait
