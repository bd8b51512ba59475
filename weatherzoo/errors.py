"""The one exception for users' mistakes, and the usual ways to raise it."""

from collections.abc import Sequence
from importlib.util import find_spec


class WeatherZooError(ValueError):
    """Something that the user can put right. The message names the cause and the remedy."""


def refuse(heading: str, problems: Sequence[str]) -> None:
    """Raise one error that lists all the problems, if there are any."""
    if problems:
        raise WeatherZooError("\n  - ".join([f"{heading}:", *problems]))


def require_extra(extra: str, *modules: str) -> None:
    """Give the install command if the modules of an optional feature are absent."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise WeatherZooError(
            f"This needs {', '.join(missing)}. "
            f'In the weatherzoo checkout, run: pip install ".[{extra}]"'
        )
