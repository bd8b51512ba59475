"""Writing beside a computation: encode on several threads, write in order, and flush meanwhile."""

from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from os import cpu_count
from pathlib import Path
from typing import Self

ENCODERS = min(8, cpu_count() or 1)
FLUSH_BYTES = 2**26  # otherwise all of a file would go to the disk at the end, with nothing to do
MAX_FLUSHES = 16  # that wait, so that Ctrl-C never has long to wait for them

Write = Callable[[], Collection[Path]]  # returns the files that it has changed
OnFiles = Callable[[Collection[Path]], None]


class WriteQueue:
    """Encodes, writes and flushes values in the background, holding up to `room` bytes of them.

    Leaving its `with` block waits for all the writes. After a failure nothing more is written, and
    the next call raises the error.
    """

    def __init__(self, room: int, flush: OnFiles) -> None:
        self._room, self._flush = room, flush
        self._encoders = ThreadPoolExecutor(ENCODERS, "weatherzoo-encoder")
        self._writer, self._flusher = _InTurn("weatherzoo-writer"), _InTurn("weatherzoo-flusher")
        self._held: deque[tuple[Future, int]] = deque()
        # Only the writer's thread uses these.
        self._flushes: deque[Future] = deque()
        self._written: set[Path] = set()
        self._unflushed: set[Path] = set()
        self._unflushed_bytes = 0

    def make_room(self, size: float) -> None:
        """Wait until `size` more bytes fit, or the queue is empty."""
        held = self._held
        while held and (held[0][0].done() or size + sum(queued for _, queued in held) > self._room):
            held.popleft()[0].result()
        self._raise_any()

    def put(self, encode: Callable[[], Write], size: int) -> None:
        """Queue `size` bytes. `encode` runs in parallel, and the write that it returns in order."""
        self.make_room(size)
        encoded = self._encoders.submit(encode)
        self._held.append((self._writer.submit(partial(self._write, encoded, size)), size))

    def then(self, action: OnFiles) -> None:
        """After the queued writes, call `action` with the files changed since the last action."""

        def hand_over() -> None:
            self._start_flush(action, self._written)
            self._written = set()

        self._writer.submit(hand_over)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            for stage in (self._writer, self._flusher):
                stage.submit(lambda: None).result()
        finally:  # a second Ctrl-C waits only for what has begun
            for pool in (self._writer.pool, self._flusher.pool, self._encoders):
                pool.shutdown(cancel_futures=True)
        if error is None or isinstance(error, Exception):
            self._raise_any()

    def _write(self, encoded: Future[Write], size: int) -> None:
        files = encoded.result()()
        self._written.update(files)
        self._unflushed.update(files)
        self._unflushed_bytes += size
        if self._unflushed_bytes >= FLUSH_BYTES and all(flush.done() for flush in self._flushes):
            self._start_flush(self._flush, self._unflushed)

    def _start_flush(self, action: OnFiles, files: set[Path]) -> None:
        self._flushes.append(self._flusher.submit(partial(action, files)))
        self._unflushed, self._unflushed_bytes = set(), 0
        if len(self._flushes) > MAX_FLUSHES:
            self._flushes.popleft().result()

    def _raise_any(self) -> None:
        if error := self._writer.error or self._flusher.error:
            raise error


class _InTurn:
    """One thread that does its jobs in order, and none after one has failed."""

    def __init__(self, name: str) -> None:
        self.pool = ThreadPoolExecutor(1, name)
        self.error: BaseException | None = None

    def submit(self, job: Callable[[], None]) -> Future:
        return self.pool.submit(self._run, job)

    def _run(self, job: Callable[[], None]) -> None:
        try:
            if self.error is None:
                job()
        except BaseException as error:
            self.error = error
