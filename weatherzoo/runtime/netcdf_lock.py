"""The lock that every call into the netCDF library holds, and that defers signals meanwhile.

The library crashes on two threads at once, and swallows what a signal's handler raises.
"""

from contextlib import ExitStack
from inspect import signature
from threading import RLock

from xarray.backends import NetCDF4DataStore

from weatherzoo.runtime.signals import UNINTERRUPTED

# The lock under which xarray reads users' own datasets: the default of its public class.
XARRAYS_LOCK = signature(NetCDF4DataStore).parameters["lock"].default


class _Lock:
    """Holds xarray's lock, reentrantly.

    xarray does not hold its lock throughout the opening of a file. So we hold this one, and give it
    to xarray for the files that we open.
    """

    def __init__(self) -> None:
        self._own = RLock()
        self._releases: list[ExitStack] = []  # one for each time that the owner has taken it

    def acquire(self, blocking: bool = True) -> bool:
        with ExitStack() as held:
            if blocking:  # only destructors do not block, and they would swallow a signal
                held.enter_context(UNINTERRUPTED)
            if not self._own.acquire(blocking):
                return False
            held.callback(self._own.release)
            if not self._releases:
                if not XARRAYS_LOCK.acquire(blocking):
                    return False
                held.callback(XARRAYS_LOCK.release)
            self._releases.append(held.pop_all())
        return True

    def release(self) -> None:
        self._releases.pop().close()

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()

    def __reduce__(self) -> str:
        return "NETCDF"  # each process has its own


NETCDF = _Lock()
