"""Download initial states from a forecast centre: only the GRIB messages that a model needs."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from math import lcm
from pathlib import Path
from typing import NamedTuple

import numpy as np
import requests
from rich.filesize import decimal

from weatherzoo.data.fetch.download import TO_GO_ON, stored_channels
from weatherzoo.data.fetch.network import (
    AbsentError,
    Answer,
    Publishers,
    UnansweredError,
    is_absent,
)
from weatherzoo.data.fetch.services import RunPaths, Service, Span
from weatherzoo.domain.task import Channel, Task
from weatherzoo.domain.times import HOUR, format_time
from weatherzoo.domain.variables import ingredients
from weatherzoo.errors import WeatherZooError, abridged
from weatherzoo.runtime.files import check_output
from weatherzoo.runtime.output import RECIPE, Output, has_recipe, locked_output, recipe_of
from weatherzoo.runtime.progress import progress_bar
from weatherzoo.runtime.storage import writing

log = logging.getLogger(__name__)

RUN_HOURS = 6  # between two runs
LATEST_RUNS = 16  # how far back `latest` looks
CONNECTIONS = 4
SUFFIXES = (".grib2", ".grb2", ".grib", ".grb")


class _MissingFieldsError(AbsentError):
    """The run is there, but its index lacks some of the channels."""


class _RunError(WeatherZooError):
    """No publisher has delivered a run. The message gives each one's answer, and advice."""

    def __init__(self, service: Service, run: datetime, error: UnansweredError) -> None:
        self.error = error
        self.lacks_fields = any(type(why) is _MissingFieldsError for why in error.causes.values())
        advice = ""
        if error.is_busy:
            advice = " The run may well be there, since a server is only busy. Try again later."
        elif error.lacking and not self.lacks_fields:
            advice = (
                " A run appears some hours after its time; `--time latest` takes the newest that "
                "is complete."
            )
        heading = f"Cannot get the run of {run:%Y-%m-%dT%H:%M} from {service.title}"
        super().__init__(f"{heading}: {error}.{advice}")


def fetch_states(
    service: Service,
    task: Task,
    period: tuple[np.datetime64, np.datetime64] | None,
    out: Path,
    overwrite: bool = False,
) -> None:
    """Download the task's input frames for each start in the period, into one GRIB file.

    If `period` is None, the start is the latest complete run. The messages are not changed.
    """
    if out.suffix.lower() not in SUFFIXES:
        raise WeatherZooError(f"{service.title} comes as GRIB, so end the name {out} in .grib2.")
    check_output(out, overwrite or (period is not None and has_recipe(out)))
    if task.frames > 1 and task.step_hours % RUN_HOURS:
        raise WeatherZooError(
            f"The model takes states {task.step_hours} h apart, but {service.title} has one "
            f"every {RUN_HOURS} h."
        )
    starts = period and _starts(service, task, *period)
    with (
        Publishers(service.publishers) as publishers,
        locked_output(out, overwrite, to_go_on=TO_GO_ON) as output,
    ):
        download = _Download(service, task, output, publishers)
        fields = [*map(str, download.channels), task.frames, task.step_hours]
        recipe = recipe_of({"--source": service.title, "the fields": fields, "--time": starts})
        if output.is_finished(recipe, resume=True):
            return
        if kept := output.begin(recipe, resume=True):
            log.info("Continuing an earlier download, after %d messages.", len(kept))
        try:
            newest, files = (starts[-1], download.messages(starts)) if starts else download.latest()
        except WeatherZooError as error:
            count = len(output.parts())
            if not count:
                raise
            raise WeatherZooError(
                f"{error}\nMessages kept in {output.folder}: {count}. {TO_GO_ON}"
            ) from None
        with writing(out), output.draft.open("wb") as stream:
            size = sum(stream.write(file.read_bytes()) for file in files)
        output.publish(output.draft, {RECIPE: recipe} if starts else None)
    log.info(
        "Fetched %s from %s, up to the run of %s UTC. %s",
        *(decimal(size), service.title, f"{newest:%Y-%m-%dT%H:%M}", service.credit),
    )


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def _starts(
    service: Service, task: Task, first: np.datetime64, last: np.datetime64
) -> list[datetime]:
    """List the runs from `first` to `last` that are whole steps apart, or refuse those times."""
    if (first - first.astype("datetime64[D]")) % (RUN_HOURS * HOUR):
        raise WeatherZooError(
            f"--time: there is no run at {format_time(first)}, only at 00, 06, 12 and 18 UTC."
        )
    step = lcm(task.step_hours, RUN_HOURS) * HOUR
    starts = np.arange(first, last + np.timedelta64(1, "s"), step).astype("datetime64[s]").tolist()
    if starts[0] < service.since or starts[-1] > _now():
        raise WeatherZooError(
            f"--time: {service.title} runs from {service.since:%Y-%m-%d} to the present. Give "
            "times within that, or `latest`."
        )
    return starts


class _Index(NamedTuple):
    """The URL of a run's GRIB file, and the bytes that each field takes in it."""

    url: str
    spans: dict[Channel, Span]


class _Download:
    """Fetches a task's GRIB messages by byte range, each from whichever publisher answers.

    Each message is kept as a part of `output`, so that an interrupted download can continue.
    """

    def __init__(
        self, service: Service, task: Task, output: Output, publishers: Publishers
    ) -> None:
        self.service, self.task, self.output = service, task, output
        self.channels = [
            channel for channel in stored_channels(task) if channel not in task.diagnostic
        ]
        self.publishers = publishers
        self._indexes: dict[tuple[datetime, str], _Index] = {}  # by run and publisher
        self._whole: dict[str, bytes] = {}  # the last file from a server that ignores ranges

    def latest(self) -> tuple[datetime, list[Path]]:
        """Download the newest complete run, and return its time and a file for each message.

        A run is passed over only if it is lacking, and never because its server is busy.
        """
        now = _now()
        last = now.replace(hour=now.hour - now.hour % RUN_HOURS, minute=0, second=0, microsecond=0)
        bases, missing_fields = self.publishers.bases, None
        for start in (last - back * timedelta(hours=RUN_HOURS) for back in range(LATEST_RUNS)):
            try:
                return start, self.messages([start], is_latest=True)
            except _RunError as failure:
                error = failure.error
                if not error.lacking or (error.is_busy and bases[0] not in error.lacking):
                    raise
                if failure.lacks_fields:
                    if missing_fields:  # only the newest index can still be growing
                        raise missing_fields from None
                    missing_fields = failure
                if len(error.lacking) < len(bases):
                    log.warning("Passing over the run of %s. %s.", f"{start:%Y-%m-%dT%H:%M}", error)
        raise missing_fields or WeatherZooError(
            f"No run of the last {LATEST_RUNS * RUN_HOURS // 24} days is complete at "
            f"{' or '.join(bases)}. Give the run's time to --time."
        )

    def messages(self, starts: Sequence[datetime], is_latest: bool = False) -> list[Path]:
        """Download what is still needed for these starts. Returns a file for each message."""
        step, frames = timedelta(hours=self.task.step_hours), range(self.task.frames)
        runs = sorted({start - back * step for start in starts for back in frames})
        # Read every index first, from the newest back, so that a gap shows before the long work.
        fields = {run: self._ask(run, self._select, is_latest) for run in reversed(runs)}
        kept, total = set(self.output.parts()), sum(map(len, fields.values()))
        with progress_bar() as bar, self._connections() as pool:
            job = bar.add_task("Fetching", total=total)
            for run in runs:
                left = [field for field in fields[run] if self._file(run, field).name not in kept]
                bar.advance(job, len(fields[run]) - len(left))
                # The first message goes alone: a server that ignores ranges sends the whole file.
                for batch in left[:1], left[1:]:
                    tasks = [pool.submit(self._keep, run, field, is_latest) for field in batch]
                    for finished in as_completed(tasks):
                        finished.result()
                        bar.advance(job)
        return [self._file(run, field) for run in runs for field in fields[run]]

    @contextmanager
    def _connections(self) -> Iterator[ThreadPoolExecutor]:
        """Provide the threads that download messages.

        After an error or Ctrl-C, requests that are under way finish, but queued ones are cancelled
        and waits for a retry end at once.
        """
        pool = ThreadPoolExecutor(CONNECTIONS)
        try:
            yield pool
        finally:
            self.publishers.stopping.set()
            pool.shutdown(cancel_futures=True)
            self.publishers.stopping.clear()

    def _file(self, run: datetime, field: Channel) -> Path:
        """Return the path at which one field's message is kept until the download is complete."""
        return self.output.folder / f"{run:%Y%m%d%H}-{field}.message"

    def _keep(self, run: datetime, field: Channel, is_latest: bool) -> None:
        """Download one message, and record it as a finished part."""
        message = self._ask(run, partial(self._message, field), is_latest)
        file = self._file(run, field)
        with writing(self.output.path):
            file.write_bytes(message)
            self.output.finish_part(file.name, [file])

    def _ask(
        self, run: datetime, request: Callable[[datetime, str], Answer], is_latest: bool
    ) -> Answer:
        """Call `request(run, base)` on the publishers until one answers, or raise `_RunError`."""
        try:
            return self.publishers.ask(partial(request, run), trust_first=is_latest)
        except UnansweredError as error:
            raise _RunError(self.service, run, error) from None

    def _select(self, run: datetime, base: str) -> list[Channel]:
        """List the fields to download from a run, in the order of the publisher's file.

        A channel that the run lacks is replaced by the fields that it can be derived from.
        """
        spans = self._index(run, base).spans
        chosen, absent = dict[int, Channel](), []
        for channel in self.channels:
            others = ingredients(channel.variable) if channel not in spans else ()
            parts = [Channel(name, channel.level) for name in others] or [channel]
            if all(part in spans for part in parts):
                chosen |= {spans[part][0]: part for part in parts}
            else:
                absent.append(channel)
        if absent:
            raise _MissingFieldsError(f"the model needs {abridged(absent)}, which the index lacks")
        return [chosen[start] for start in sorted(chosen)]

    def _index(self, run: datetime, base: str) -> _Index:
        """Return a publisher's own index of a run. Another's copy may be laid out differently."""
        if (run, base) not in self._indexes:
            self._indexes[run, base] = self._find_index(run, base)
        return self._indexes[run, base]

    def _find_index(self, run: datetime, base: str) -> _Index:
        """Read the index under the first of the run's possible paths that the publisher has."""
        *earlier, last = self.service.paths(run)
        for paths in earlier:
            try:
                return self._read_index(base, paths)
            except requests.HTTPError as error:
                if not is_absent(error):
                    raise
        return self._read_index(base, last)

    def _read_index(self, base: str, paths: RunPaths) -> _Index:
        text = self.publishers.get(f"{base}/{paths.index_file}", {}).text
        try:
            return _Index(f"{base}/{paths.grib_file}", self.service.parse_index(text))
        except (ValueError, KeyError, IndexError, TypeError):
            raise AbsentError("the index is cut short, or is no index") from None

    def _message(self, field: Channel, run: datetime, base: str) -> bytes:
        """Download one field's GRIB message from one publisher, and check that it is whole."""
        url, spans = self._index(run, base)
        if field not in spans:
            raise AbsentError(f"the index lacks {field}")
        start, end = spans[field]
        if whole := self._whole.get(url):
            message = whole[start:end]
        else:
            last = "" if end is None else end - 1
            answer = self.publishers.get(url, {"Range": f"bytes={start}-{last}"})
            message = answer.content
            if answer.status_code != requests.codes.partial_content:
                self._whole, message = {url: message}, message[start:end]
        length = int.from_bytes(message[8:16])  # as a GRIB 2 message states it
        if not (message.startswith(b"GRIB") and message[length - 4 : length] == b"7777"):
            raise AbsentError("the file is cut short, or does not match its index")
        return message[:length]
