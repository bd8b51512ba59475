"""Reading ahead on other threads, and reporting when the model waits for its data."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from os import cpu_count
from time import monotonic
from typing import TypeVar

log = logging.getLogger(__name__)

READERS = min(4, cpu_count() or 1)  # each holds a few copies of a variable: 150 MB at 0.25°
# Waiting is reported once it has taken this share of at least so many seconds.
NOTABLE_SHARE, NOTABLE_SECONDS = 0.1, 20

Item = TypeVar("Item")
Result = TypeVar("Result")


class Waiting:
    """Measures how long a job waits in `with` blocks, and logs once if that slows it notably.

    The message says `what` the model waits for, and the `remedy`. The first block is not timed,
    since nothing could have been computed during it.
    """

    def __init__(self, what: str, remedy: str) -> None:
        self.what, self.remedy = what, remedy
        self.seconds = self.elapsed = self._entered = 0.0
        self._began: float | None = None
        self._has_said = False

    def __enter__(self) -> None:
        self._entered = monotonic()

    def __exit__(self, *_: object) -> None:
        now = monotonic()
        if self._began is None:
            self._began = now
            return
        self.seconds, self.elapsed = self.seconds + now - self._entered, now - self._began
        is_notable = self.elapsed > NOTABLE_SECONDS and self.seconds > NOTABLE_SHARE * self.elapsed
        if is_notable and not self._has_said:
            self._has_said = True
            share = self.seconds / self.elapsed
            log.info(f"The model waits {share:.0%} of the time for {self.what}. {self.remedy}")


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], pool: ThreadPoolExecutor, ahead: int
) -> Generator[Result, None, None]:
    """Map a function over items while `pool` computes the next `ahead`, then shut the pool down."""
    try:
        if not ahead:
            yield from map(function, items)
            return
        waiting: deque[Future[Result]] = deque()
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
