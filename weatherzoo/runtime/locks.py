"""One run at a time in one place."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.processes import Processes


@contextmanager
def exclusive(lock: Path, processes: Processes, refusal: str) -> Iterator[None]:
    """The first process holds the file `lock`. If another run has it, all raise `refusal`.

    The operating system frees the lock of a process that dies, so a dead run blocks nothing.
    """
    with ExitStack() as held:
        is_busy = False
        if processes.first:
            try:
                held.enter_context(FileLock(lock, timeout=0))
                held.callback(_remove, lock)
            except Timeout:
                is_busy = True
        if any(processes.gather(is_busy)):
            raise WeatherZooError(refusal)
        yield


def _remove(lock: Path) -> None:
    with suppress(OSError):  # Windows cannot delete an open file, and there filelock does it
        lock.unlink()
