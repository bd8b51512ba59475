"""The one exception for users' mistakes, and how messages to users are worded."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from types import TracebackType

# The options of the commands that have a Python function: those without a value, and the others.
_SWITCHES = """
    adapt allow_unphysical boundary by_init compile deviation dry_run include_training overwrite
    regrid resume spectra spread wind
"""
_VALUED = """
    against area at background_error blocks boundary_from centre climatology colours compare cycles
    data device dpi error every grid increment init iterations layout lead length_scale level levels
    limits members minus model nudge nudge_time observations out persist perturbation plot precision
    projection reference region rules sample scorecard seed shift start strike tendency threshold
    time title tolerance track truth variable variables window
"""
_KEYWORDS = {name: f"{name}=True" for name in _SWITCHES.split()}
_KEYWORDS |= {name: f"`{name}`" for name in _VALUED.split()}
_KEYWORDS |= {"from": "`start_from`", "set": "the setting"}
_WITH_VALUE = re.compile(
    r"(?<![^\s(])--(device|precision|layout|persist) (cpu|cuda|mps|tf32|bfloat16|pangu|\w+(?=\.))"
)
# Text in quotes is the user's own, and text in backticks is a whole command.
_OPTION = re.compile(r"`[^`]*`|(?<!\w)'[^']*'(?!\w)|(?<![^\s(])--([a-z][a-z-]*)(?![\w/]|\.\w)")
# A Path makes `://` into `:/`. A password may hold a slash, but a port and a path are no password.
_PASSWORD = re.compile(r"(?<=\w\w)(://?)[^\s/:\[]*:(?!\d+/)\S*?@(?:[^\s/]*@)?")
_TOKEN = re.compile(r"(?i)(https?://?)[^\s/]*@")  # a token in the place of a user's name
_QUERY = re.compile(r"(?<=\w\w)(:/[^\s?]*)\?\S*[^\s'\".,:;)]")
_is_command = False


class WeatherZooError(ValueError):
    """Something that the user can put right. The message names the cause and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))

    def __str__(self) -> str:
        return for_caller(super().__str__())


def without_secrets(text: str) -> str:
    """Strip each URL in a text of its login and of its query, which may hold a token."""
    for secret in (_PASSWORD, _TOKEN, _QUERY):
        text = secret.sub(r"\1", text)
    return text


def for_caller(message: str) -> str:
    """Spell a message's options as its reader writes them: `--regrid` is `regrid=True` in Python.

    Every error and every notice passes through here, so messages are written with flags.
    """

    def keyword(match: re.Match) -> str:
        return _KEYWORDS.get((match[1] or "").replace("-", "_"), match[0])

    return message if _is_command else _OPTION.sub(keyword, _WITH_VALUE.sub(r'\1="\2"', message))


class NoticeWording(logging.Handler):
    """Rewrites the package's log messages for their reader, before any other handler sees them.

    It removes secrets from URLs, and spells options as `for_caller` does. A logging filter could
    not do this, since it would miss the messages of the modules' own loggers.
    """

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args = for_caller(without_secrets(record.getMessage())), ()
        # Logging prints a warning by itself only if it finds no handler, and it has found this one.
        fallback = logging.lastResort
        if fallback and record.levelno >= fallback.level and self._is_alone(record):
            fallback.handle(record)

    def _is_alone(self, record: logging.LogRecord) -> bool:
        """Tell whether this is the only handler that the record will reach."""
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger:
            if any(handler is not self for handler in logger.handlers):
                return False
            logger = logger.parent if logger.propagate else None
        return True


logging.getLogger("weatherzoo").addHandler(NoticeWording())


@contextmanager
def command_line() -> Iterator[None]:
    """Within this block, messages spell options as the command line does."""
    global _is_command
    before, _is_command = _is_command, True
    try:
        yield
    finally:
        _is_command = before


def abridged(words: Iterable[object], most: int = 12, separator: str = ", ") -> str:
    """Join the first `most` words of a list, and say how many more there are."""
    every = list(map(str, words))
    rest = len(every) - most
    return separator.join(every[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def refuse(heading: str, problems: Sequence[str]) -> None:
    """Raise one error that lists all the problems, if there are any."""
    if problems:
        raise WeatherZooError("\n  - ".join([f"{heading}:", *problems]))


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
        """Raise any collected errors: a single one as it is, and several as a list."""
        if len(self._errors) == 1:
            raise self._errors[0]
        refuse(heading, [str(error).replace("\n", "\n    ") for error in self._errors])


def require_extra(extra: str, *modules: str) -> None:
    """Raise an error with the install command if an optional feature's modules are absent."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise WeatherZooError(
            f"This needs {', '.join(missing)}. "
            f'In the weatherzoo checkout, run: pip install ".[{extra}]"'
        )
