"""Where a forecast's steps go as they are made: memory, or a file that appears when it is whole."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, count
from pathlib import Path

import numpy as np
import xarray as xr

from weatherzoo.forecasting import formats
from weatherzoo.forecasting.job import Job
from weatherzoo.forecasting.layout import LEAD
from weatherzoo.forecasting.slabs import Slab
from weatherzoo.forecasting.starts import ForecastBatch
from weatherzoo.forecasting.stepping import NonFiniteError
from weatherzoo.runtime import storage
from weatherzoo.runtime.files import atomic_output
from weatherzoo.runtime.progress import progress_bar


def check_room(size: int, path: Path | None) -> None:
    remedy = "Write less with --every, --variables, --levels or --area"
    storage.check_room(size, path, remedy + ("." if path else ", or pass out=FILE."))


@contextmanager
def slabs(
    job: Job,
    batches: Sequence[ForecastBatch],
    progress: bool,
    on_finished: Callable[[ForecastBatch], None] = lambda batch: None,
) -> Iterator[Iterator[Slab]]:
    """Run the batches one after another. `on_finished` follows the use of a batch's last slab.

    This is a context, so that the progress bar also ends when a slab cannot be written.
    """

    def run(advance: Callable[[int], None]) -> Iterator[Slab]:
        for batch in batches:
            yield from chain.from_iterable(job.steps(batch, advance))
            on_finished(batch)

    steps = sum(batch.size for batch in batches) * sum(call.advances for call in job.plan.calls)
    with progress_bar(progress) as bar:
        yield run(partial(bar.advance, bar.add_task("Forecast", total=steps)))


def fill(arrays: storage.Arrays, slabs: Iterable[Slab]) -> None:
    for name, place, values in slabs:
        arrays[name][place] = values


def collect(blank: xr.Dataset, slabs: Iterable[Slab]) -> xr.Dataset:
    arrays = {name: np.empty(field.shape, np.float32) for name, field in blank.items()}
    fill(arrays, slabs)
    return blank.copy(data=arrays)


def write(blank: xr.Dataset, slabs: Iterable[Slab], path: Path) -> None:
    with (
        atomic_output(path) as draft,
        keeping_earlier_steps(slabs, draft, path) as watched,
        formats.create(blank, draft) as arrays,
    ):
        fill(arrays, watched)


@contextmanager
def keeping_earlier_steps(
    slabs: Iterable[Slab], draft: Path, path: Path
) -> Iterator[Iterator[Slab]]:
    """Pass on the slabs. If a model blows up, copy those in `draft` to a file beside `path`."""
    times = leads = 0

    def watch() -> Iterator[Slab]:
        nonlocal times, leads
        for slab in slabs:
            yield slab
            times, leads = slab.place[0].stop, max(leads, slab.place[1] + 1)

    try:
        yield watch()
    except NonFiniteError as error:
        marks = (f".incomplete-{number}" if number > 1 else ".incomplete" for number in count(1))
        names = (path.with_stem(path.stem + mark) for mark in marks)
        kept = next(name for name in names if not name.exists())
        with formats.open_written(draft) as whole:
            part = whole.isel({"time": slice(times), LEAD: slice(leads)})
            copy(part.assign_attrs(incomplete=str(error)), kept)
        raise NonFiniteError(f"{error} The steps before that are in {kept}.") from None


def copy(forecast: xr.Dataset, path: Path) -> None:
    """Write a forecast that is read lazily, a step at a time."""
    # Coordinates are written with the metadata only if they are in memory.
    blank = forecast.chunk(-1).assign_coords(forecast.coords.to_dataset().load().coords)
    steps = [blank.sizes[dim] for dim in ("time", LEAD, "number") if dim in blank.dims]
    with atomic_output(path) as draft, formats.create(blank, draft) as arrays:
        for place in np.ndindex(*steps):
            for name, field in forecast.items():
                arrays[name][place] = field.variable[place].values
