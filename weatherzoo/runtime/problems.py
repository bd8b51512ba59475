"""Independent checks whose failures reach the user together, in one message."""

from types import TracebackType

from weatherzoo.errors import WeatherZooError, refuse


class Problems:
    """Collects the `WeatherZooError` of each `with problems:` block, for `refuse` to raise."""

    def __init__(self) -> None:
        self._errors: list[WeatherZooError] = []

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        if isinstance(error, WeatherZooError):
            self._errors.append(error)
        return isinstance(error, WeatherZooError)

    def refuse(self, heading: str) -> None:
        """Raise a lone error as it is, and several as one list under the heading."""
        if len(self._errors) == 1:
            raise self._errors[0]
        refuse(heading, [str(error).replace("\n", "\n    ") for error in self._errors])
