"""Independent checks whose failures reach the user together, in one message."""

from types import TracebackType

from weatherzoo.errors import WeatherZooError, refuse


class Problems:
    """Each `with problems:` block keeps its error for `refuse` in place of raising it."""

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
        if len(self._errors) == 1:
            raise self._errors[0]
        refuse(heading, [str(error).replace("\n", "\n    ") for error in self._errors])
