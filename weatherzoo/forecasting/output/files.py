"""Fill and open a forecast's file or, with `{init}` and `{lead}` in the name, its files."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from itertools import product
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import xarray as xr

from weatherzoo.data.assembly.lazy import as_slice, lazy_maps
from weatherzoo.data.readers.containers import few_open_files
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import LEAD
from weatherzoo.domain.variable_table import CARRIED
from weatherzoo.domain.variables import era5_units
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecasting.output import formats
from weatherzoo.forecasting.output.formats import File, Place
from weatherzoo.forecasting.output.layout import variable_attributes
from weatherzoo.runtime import storage
from weatherzoo.runtime.inputs import PATHS
from weatherzoo.runtime.write_queue import OnFiles, Write, WriteQueue

CHUNK_TIMES = 5  # A Zarr chunk has no more. More make fewer files, but slower reads.
MAX_QUEUED = 600 * 10**6  # bytes: two steps of 69 channels at 0.25°
_READING = Lock()


class ForecastFiles:
    """The files of one forecast.

    Attributes:
        blank: The forecast without its values.
        paths: The files by initial time and lead, as `file_names` gives them.
        channels: Those of `blank` that have values.
        chunks: By dimension, how many initial times and members are written together.
    """

    def __init__(
        self,
        blank: xr.Dataset,
        paths: np.ndarray,
        channels: Collection[Channel],
        chunks: Mapping[str, int],
    ) -> None:
        self.blank, self.paths, self.channels, self.chunks = blank, paths, channels, chunks
        times = max(n for n in range(1, CHUNK_TIMES + 1) if chunks.get("time", 1) % n == 0)
        self.stored_chunks = {**chunks, "time": times}  # A batch fills whole chunks.
        self.times = self.leads = 0  # how far along each axis the writing has come
        self._filling: dict[tuple[int, int], File] = {}
        self._open: list[File] = []

    @property
    def file_shape(self) -> tuple[int, int]:
        """The numbers of initial times and of leads in each file."""
        rows, columns = self.paths.shape
        return self.blank.sizes["time"] // rows, self.blank.sizes[LEAD] // columns

    def at(self, paths: np.ndarray, blank: xr.Dataset | None = None) -> "ForecastFiles":
        """Place the same forecast, or its beginning `blank`, in other files."""
        blank = self.blank if blank is None else blank
        return ForecastFiles(blank, paths, self.channels, self.chunks)

    def drafts_in(self, folder: Path) -> "ForecastFiles":
        """Place the forecast in files of the same names, each in a folder of its own."""
        paths = [folder / str(number) / path.name for number, path in enumerate(self.paths.flat)]
        return self.at(np.array(paths).reshape(self.paths.shape))

    @contextmanager
    def writing(self, flush: OnFiles) -> Iterator[WriteQueue]:
        """Yield a queue with room for two steps. At the end, write all and close the files."""
        step = self.blank.isel({LEAD: 0} | {dim: slice(n) for dim, n in self.chunks.items()})
        room = min(MAX_QUEUED, 2 * sum(field.nbytes for field in step.values()))
        try:
            with WriteQueue(room, flush) as queue:
                yield queue
        except BaseException:
            with suppress(WeatherZooError):  # closing may fail too, which would hide the cause
                self._close()
            raise
        self._close()

    def encoder(self, name: str, place: Place) -> Callable[[np.ndarray], Write]:
        """Make the function that encodes one variable's values at one place, and returns its write.

        Initial times must come in order.
        """
        time_span, lead_span, *members = place
        by_time, by_lead = (count > 1 for count in self.paths.shape)
        if by_time and time_span.stop > self.times:
            self._filling = {}  # the earlier files are whole
        self.times, self.leads = time_span.stop, max(self.leads, lead_span.stop)
        column, leads = (lead_span.start, slice(0, 1)) if by_lead else (0, lead_span)
        if not by_time:
            parts = [(self._file(0, column), (time_span, leads, *members), slice(None))]
        else:
            parts = [
                (self._file(row, column), (slice(0, 1), leads, *members), slice(at, at + 1))
                for at, row in enumerate(range(time_span.start, time_span.stop))
            ]

        def encode(values: np.ndarray) -> Write:
            writes = [file.encode(name, within, values[rows]) for file, within, rows in parts]
            return partial(self._write, [file for file, *_ in parts], writes)

        return encode

    def fill_from(self, source: "ForecastFiles", flush: OnFiles) -> None:
        """Fill these files with their initial times and leads, read from another set of files."""
        lengths = {dim: self.chunks.get(dim, 1) for dim in ("time", "number", LEAD)}
        spans = {
            dim: [slice(at, min(at + length, size)) for at in range(0, size, length)]
            for dim, length in lengths.items()
            if (size := self.blank.sizes.get(dim))
        }

        def read_and_encode(maps: xr.Variable, encode: Callable[[np.ndarray], Write]) -> Write:
            return encode(maps.values)

        with source.open() as forecast, self.writing(flush) as queue:
            for time_span, *members, lead_span in product(*spans.values()):
                place = time_span, lead_span, *members
                for name in map(str, self.blank):
                    maps, encode = forecast.variables[name][place], self.encoder(name, place)
                    queue.put(partial(read_and_encode, maps, encode), maps.nbytes)

    def finish(self, attributes: Mapping[Any, Any]) -> None:
        """Give the files that have been begun their global attributes."""
        for path in filter(Path.exists, self.paths.flat):
            formats.finish(path, attributes)

    def open(self) -> xr.Dataset:
        """Open the whole forecast, lazily. Whatever has not been written is NaN."""
        is_grib = formats.is_grib(self.paths[0, 0])
        if self.paths.size == 1 and not is_grib:
            return formats.open_written(self.paths[0, 0])
        # Opening many files, or finding all the messages in one, can take longer than writing.
        reader, forecast = _Reader(self.blank, self.paths), self.blank.copy()
        for name, field in self.blank.variables.items():
            if name in self.blank.data_vars:
                read, cells = partial(reader.read, str(name)), field.shape[-2] * field.shape[-1]
                forecast[name] = lazy_maps(field.dims, field.shape, read, cells)
                in_grib = variable_attributes(str(name), era5_units(str(name)))
                forecast[name].attrs = in_grib if is_grib else field.attrs
        forecast = forecast.drop_vars(CARRIED if is_grib else [], errors="ignore")
        forecast.encoding[PATHS] = [str(path.absolute()) for path in self.paths.flat]
        forecast.set_close(reader.close)
        return forecast

    def _file(self, row: int, column: int) -> File:
        """Return the file at a row and column of `paths`, which is made on first use."""
        if (row, column) not in self._filling:
            axes = zip(("time", LEAD), (row, column), self.paths.shape, strict=True)
            part = {dim: slice(at, at + 1) for dim, at, count in axes if count > 1}
            blank, path = self.blank.isel(part), self.paths[row, column]
            with storage.writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
            self._filling[row, column] = formats.new_file(
                blank, path, self.channels, self.stored_chunks
            )
        return self._filling[row, column]

    def _write(self, files: list[File], writes: list[Write]) -> list[Path]:
        if files != self._open:  # only those of one step are open, however many there are
            self._close()
            self._open = files
        return [path for write in writes for path in write()]

    def _close(self) -> None:
        with ExitStack() as closing:
            for file in self._open:
                closing.callback(file.close)


class _Reader:
    """Reads a forecast's files, and opens each when its values are first asked for."""

    def __init__(self, blank: xr.Dataset, paths: np.ndarray) -> None:
        self._blank, self._paths = blank, np.vectorize(Path.absolute)(paths)
        self._opened: dict[Path, xr.Dataset] = {}

    def read(self, name: str, *positions: np.ndarray) -> np.ndarray:
        field = self._blank[name]
        maps = np.full([*map(len, positions), *field.shape[-2:]], np.nan, np.float32)
        labels = {
            dim: field[dim].values[at] for dim, at in zip(field.dims, positions, strict=False)
        }
        rows, columns = (
            along if count > 1 else np.zeros(1, int)
            for along, count in zip(positions, self._paths.shape, strict=False)
        )
        for path in self._paths[np.ix_(rows, columns)].flat:
            with _READING, few_open_files() if path.suffix.lower() == ".nc" else nullcontext():
                if path not in self._opened:
                    self._opened[path] = formats.open_written(path)
                stored = self._opened[path]
                found = [stored.get_index(dim).get_indexer(at) for dim, at in labels.items()]
                if name in stored and all((at >= 0).any() for at in found):
                    held = stored.variables[name][tuple(as_slice(at[at >= 0]) for at in found)]
                    maps[np.ix_(*(at >= 0 for at in found))] = held.values
        return maps

    def close(self) -> None:
        while self._opened:
            self._opened.popitem()[1].close()
