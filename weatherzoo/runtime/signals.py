"""Ending a command in good order when the user, a scheduler or a closed terminal asks for it."""

import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

# Windows has no SIGHUP.
_TERMINATING = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


def exit_on_signals() -> AbstractContextManager[None]:
    """SIGTERM and SIGHUP raise `SystemExit`, so that clean-up runs as it does after Ctrl-C."""

    def stop(number: int, _: object) -> None:
        # A scheduler and its launcher may each send a signal. The second must not cut the clean-up.
        if not isinstance(sys.exception(), SystemExit):
            raise SystemExit(128 + number)

    return _handling(_TERMINATING, stop)


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect signals in a list, for a loop to act on after its step. A second Ctrl-C raises."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    with _handling([signal.SIGINT, *_TERMINATING], note):
        yield received


@contextmanager
def _handling(
    numbers: Iterable[signal.Signals], handler: Callable[[int, object], None]
) -> Iterator[None]:
    before = {}
    if threading.current_thread() is threading.main_thread():  # only it may set handlers
        for number in numbers:
            # `nohup` ignores SIGHUP so that the run outlives its terminal.
            if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:
                before[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
