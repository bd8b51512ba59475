"""Ctrl-C and SIGTERM as a request to stop after the present step."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields the signals received so far. They cannot cut a step or a save in half."""
    received: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    before = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
        if is_main
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
