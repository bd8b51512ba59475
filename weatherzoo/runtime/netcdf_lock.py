"""One thread at a time in the netCDF library, which otherwise crashes."""

from threading import RLock

from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK


class _Lock:
    """xarray's lock, which guards the reading of users' datasets, made reentrant.

    xarray does not hold it throughout the opening of a file. So we hold this one, and give it to
    xarray for the files that we open.
    """

    def __init__(self) -> None:
        self._own, self._depth = RLock(), 0

    def acquire(self, blocking: bool = True) -> bool:
        if not self._own.acquire(blocking):
            return False
        is_held = False
        try:
            is_held = bool(self._depth or NETCDF4_PYTHON_LOCK.acquire(blocking))
        finally:
            if is_held:
                self._depth += 1
            else:
                self._own.release()
        return is_held

    def release(self) -> None:
        self._depth -= 1
        if not self._depth:
            NETCDF4_PYTHON_LOCK.release()
        self._own.release()

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()

    def __reduce__(self) -> str:
        return "NETCDF"  # each process has its own


NETCDF = _Lock()
