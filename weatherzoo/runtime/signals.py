"""The one way to be interrupted: by Ctrl-C, by a scheduler, or by a terminal that closes.

A signal raises an exception in the main thread, so that all clean-up runs. Work that an exception
would spoil is `UNINTERRUPTED`, and the signal takes effect when that work ends.
"""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

# Windows has no SIGHUP.
_STOPPING = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]

_received: list[int] = []  # the signals that have asked the present command to stop


def stop_for(number: int) -> NoReturn:
    """Raise the exception for a signal. Ctrl-C must leave a notebook's Python running."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """Make SIGTERM and SIGHUP raise `SystemExit`, so that clean-up runs as it does after Ctrl-C.

    Libraries and destructors may swallow the exception. It is then raised again before the next
    uninterrupted work, which includes giving any result its name.
    """

    def stop(number: int, _: object) -> None:
        _received.append(number)
        # A scheduler and its launcher may each send a signal. The second must not cut the clean-up.
        if number == signal.SIGINT or not _is_stopping():
            stop_for(number)

    try:
        with _handling(stop, unless_ignored=("SIGINT", "SIGHUP")):
            yield
    except SystemExit as ending:  # a command ends so when it succeeds, too
        if _received and not ending.code:
            raise SystemExit(128 + _received[0]) from None
        raise
    except Exception:  # a library may turn the signal's exception into one of its own
        if _received:
            raise SystemExit(128 + _received[0]) from None
        raise
    finally:
        _received.clear()


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect signals in a list, for a loop to act on after its step. A second Ctrl-C raises.

    A signal that comes too late for the loop takes effect at the end of the block.
    """
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    _stop_if_swallowed()
    with _handling(note, unless_ignored=("SIGHUP",)):
        yield received
    if received:
        stop_for(received[0])


class _Uninterrupted:
    """A reentrant block during which the main thread's signals wait. Other threads get none.

    A handler can run between any two lines, so this one holds signals only while `_depth` is above
    zero, and otherwise hands them on. It does no harm if an exception leaves it installed.
    """

    def __init__(self) -> None:
        self._depth = 0
        self._handlers: dict[int, Any] = {}
        self._waiting: list[int] = []

    def __enter__(self) -> None:
        if not _is_main_thread():
            return
        if not self._depth:
            _stop_if_swallowed()
            for number in _STOPPING:
                handler = signal.getsignal(number)
                if handler not in (signal.SIG_IGN, None, self._hold):
                    self._handlers[number] = handler
                    signal.signal(number, self._hold)
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        if not _is_main_thread():
            return
        self._depth -= 1
        if not self._depth:
            waiting, self._waiting = self._waiting, []
            for number in _STOPPING:
                if signal.getsignal(number) == self._hold:
                    signal.signal(number, self._handlers[number])
            for held in waiting:
                signal.raise_signal(held)

    def _hold(self, number: int, _: object) -> None:
        if self._depth:
            self._waiting.append(number)
        else:
            signal.signal(number, self._handlers[number])
            signal.raise_signal(number)


UNINTERRUPTED = _Uninterrupted()


def _is_main_thread() -> bool:
    """Tell whether this is the main thread, which alone may set and run signal handlers."""
    return threading.current_thread() is threading.main_thread()


def _is_stopping() -> bool:
    """Tell whether the running code is cleaning up after a signal's exception."""
    error = sys.exception()
    while error and not isinstance(error, SystemExit | KeyboardInterrupt | GeneratorExit):
        error = error.__context__
    return error is not None


def _stop_if_swallowed() -> None:
    """Raise a signal's exception again, unless this code is cleaning up after an exception."""
    if _received and _is_main_thread() and sys.exception() is None:
        stop_for(_received[0])


@contextmanager
def _handling(
    handler: Callable[[int, object], None], unless_ignored: tuple[str, ...]
) -> Iterator[None]:
    """Install a handler for a while. `nohup` ignores SIGHUP, and a script's `&` ignores SIGINT."""
    before = {}
    try:
        if _is_main_thread():
            for number in _STOPPING:
                if number.name not in unless_ignored or signal.getsignal(number) != signal.SIG_IGN:
                    before[number] = signal.signal(number, handler)
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
