"""Initial states from a forecast centre: only the GRIB messages that a model needs, unchanged."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from math import lcm
from pathlib import Path
from typing import BinaryIO

import numpy as np
import requests
from rich.filesize import decimal

from weatherzoo.data.fetch.download import stored_channels
from weatherzoo.data.fetch.network import TIMEOUT, base_urls, describe, retrying
from weatherzoo.data.fetch.services import Service, Span
from weatherzoo.domain.task import Channel, Task
from weatherzoo.domain.times import HOUR, format_time
from weatherzoo.domain.variables import ingredients
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.runtime.files import check_output
from weatherzoo.runtime.output import locked_output
from weatherzoo.runtime.progress import progress_bar

log = logging.getLogger(__name__)

RUN_HOURS = 6  # between two runs
LATEST_RUNS = 16  # how far back `latest` looks
CONNECTIONS = 4
SUFFIXES = (".grib2", ".grb2", ".grib", ".grb")


class _IncompleteRunError(WeatherZooError):
    """A run appears some hours after its time, and file by file."""


class _MissingFieldsError(_IncompleteRunError):
    """The run is there, but its index lacks some of the channels."""


def fetch_states(
    service: Service,
    task: Task,
    period: tuple[np.datetime64, np.datetime64] | None,
    out: Path,
    overwrite: bool = False,
) -> None:
    """Write the task's input frames for each start in the period, or else for the latest run."""
    if out.suffix.lower() not in SUFFIXES:
        raise WeatherZooError(f"{service.title} comes as GRIB, so end the name {out} in .grib2.")
    check_output(out, overwrite)
    if task.frames > 1 and task.step_hours % RUN_HOURS:
        raise WeatherZooError(
            f"The model takes states {task.step_hours} h apart, but {service.title} has one "
            f"every {RUN_HOURS} h."
        )
    with locked_output(out, overwrite) as output, requests.Session() as session:
        output.begin()
        draft = output.draft
        if period is None:
            newest = _write_latest(session, service, task, draft)
        else:
            starts = _starts(service, task, *period)
            _write(session, service, task, starts, draft)
            newest = starts[-1]
        size = draft.stat().st_size
        output.publish(draft)
    log.info(
        "Fetched %s from %s, up to the run of %s UTC. %s",
        *(decimal(size), service.title, f"{newest:%Y-%m-%dT%H:%M}", service.credit),
    )


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def _starts(
    service: Service, task: Task, first: np.datetime64, last: np.datetime64
) -> list[datetime]:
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


def _write_latest(session: requests.Session, service: Service, task: Task, path: Path) -> datetime:
    now = _now()
    last = now.replace(hour=now.hour - now.hour % RUN_HOURS, minute=0, second=0, microsecond=0)
    missing_fields = None
    for start in (last - back * timedelta(hours=RUN_HOURS) for back in range(LATEST_RUNS)):
        try:
            _write(session, service, task, [start], path)
            return start
        except _MissingFieldsError as error:
            missing_fields = error
        except _IncompleteRunError:
            pass
    raise missing_fields or WeatherZooError(
        f"No run of the last {LATEST_RUNS * RUN_HOURS // 24} days is complete at "
        f"{' or '.join(base_urls(service.publishers))}. Give the run's time to --time."
    )


def _write(
    session: requests.Session, service: Service, task: Task, starts: Sequence[datetime], path: Path
) -> None:
    step = timedelta(hours=task.step_hours)
    runs = sorted({start - back * step for start in starts for back in range(task.frames)})
    # All the indexes come first, the newest leading, so that a gap shows before the long part.
    channels = [channel for channel in stored_channels(task) if channel not in task.diagnostic]
    files = [_locate(session, service, channels, run) for run in reversed(runs)]
    with path.open("wb") as stream, progress_bar() as bar:
        job = bar.add_task("Fetching", total=sum(len(spans) for _, spans in files))
        for url, spans in reversed(files):
            for message in _messages(session, url, spans):
                _append(stream, message, url)
                bar.advance(job)


def _locate(
    session: requests.Session, service: Service, channels: Sequence[Channel], run: datetime
) -> tuple[str, list[Span]]:
    """The address of a run's file, and where in it the channels are."""
    messages, index = service.paths(run)
    errors: list[WeatherZooError] = []
    for base in base_urls(service.publishers):
        try:
            spans = service.parse_index(_get(session, f"{base}/{index}").text)
        except WeatherZooError as error:
            errors.append(error)
        except (ValueError, KeyError, IndexError, TypeError):
            errors.append(_IncompleteRunError(f"{base}/{index} is cut short, or is no index"))
        else:
            return f"{base}/{messages}", _select(spans, channels, f"{base}/{index}")
    heading = f"Cannot get the run of {run:%Y-%m-%dT%H:%M} from {service.title}"
    if any(isinstance(error, _IncompleteRunError) for error in errors):
        raise _IncompleteRunError(
            f"{heading}: {'; '.join(map(str, errors))}. A run appears some hours after its time; "
            "`--time latest` takes the newest that is complete."
        )
    refuse(heading, list(map(str, errors)))
    raise AssertionError("every service has an address")


def _select(spans: dict[Channel, Span], channels: Sequence[Channel], index: str) -> list[Span]:
    chosen, absent = set(), []
    for channel in channels:
        others = ingredients(channel.variable) if channel not in spans else ()
        parts = [Channel(name, channel.level) for name in others] or [channel]
        if all(part in spans for part in parts):
            chosen |= {spans[part] for part in parts}
        else:
            absent.append(str(channel))
    if absent:
        raise _MissingFieldsError(f"The model needs {', '.join(absent)}, which {index} lacks.")
    return sorted(chosen)


def _messages(session: requests.Session, url: str, spans: list[Span]) -> Iterator[bytes]:
    first = _get(session, url, spans[0])
    if first.status_code != requests.codes.partial_content:  # a plain server sends the whole file
        yield from (first.content[start:end] for start, end in spans)
        return
    yield first.content
    pool = ThreadPoolExecutor(CONNECTIONS)
    try:
        yield from (answer.content for answer in pool.map(partial(_get, session, url), spans[1:]))
    finally:
        pool.shutdown(cancel_futures=True)


def _append(stream: BinaryIO, message: bytes, url: str) -> None:
    length = int.from_bytes(message[8:16])  # as a GRIB 2 message states it
    if not (message.startswith(b"GRIB") and message[length - 4 : length] == b"7777"):
        raise _IncompleteRunError(f"{url} is cut short, or does not match its index. Try later.")
    stream.write(message[:length])


def _get(session: requests.Session, url: str, span: Span | None = None) -> requests.Response:
    headers = {}
    if span is not None:
        headers["Range"] = f"bytes={span[0]}-{'' if span[1] is None else span[1] - 1}"

    def request() -> requests.Response:
        response = session.get(url, headers=headers, timeout=TIMEOUT)
        response.raise_for_status()
        return response

    try:
        return retrying()(request)
    except requests.RequestException as error:
        # A bucket may answer 403 for a file that is not there, and 416 is for one still too short.
        is_absent = error.response is not None and error.response.status_code in (403, 404, 416)
        kind = _IncompleteRunError if is_absent else WeatherZooError
        raise kind(f"{url}: {describe(error)}") from error
