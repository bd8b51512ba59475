"""The types of a config's values, each of which accepts the forms in which users type it."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from weatherzoo.arguments import local_path
from weatherzoo.domain.area import parse_area
from weatherzoo.domain.times import parse_hours, parse_period
from weatherzoo.domain.variable_table import CDO_NAMES
from weatherzoo.domain.variables import long_name
from weatherzoo.loading.opening import MODEL_NAMES
from weatherzoo.runtime.inputs import public_url

MAX_LISTED = 1000  # names or levels in one key


def anchor_model(model: str, folder: Path) -> str:
    """Return a model's path, made absolute from `folder`, or its name if it is a known model."""
    path = folder / local_path(model)
    return str(path) if path.exists() or model not in MODEL_NAMES else model


def _split(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def distinct(values: tuple) -> tuple:
    """Return the values, but refuse a list that repeats one or is too long."""
    if len(values) > MAX_LISTED:
        raise ValueError(f"{len(values):,} are given, and the limit is {MAX_LISTED:,}")
    if repeated := [value for value in dict.fromkeys(values) if values.count(value) > 1]:
        raise ValueError(f"{repeated[0]} is given twice")
    return values


def _period(text: str) -> str:
    parse_period(text)
    return text


def _long(word: str) -> str:
    """Return a variable's long name, also for CDO's names, such as `var167` for `t2m`."""
    return long_name(CDO_NAMES.get(word.lower(), word))


def _aloft(word: str) -> str:
    """Return an upper-air variable's long name. In that list, `u10` means the wind at 10 hPa."""
    return f"{word}hPa" if word.lower() in ("u10", "v10") else _long(word)


def _ordered(sides: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    low, high = sides
    if low is not None and high is not None and low >= high:
        raise ValueError(f"write the lower bound first, and not {list(sides)}")
    return sides


def _box(area: tuple[float, ...]) -> tuple[float, ...]:
    parse_area(area)
    return area


Name = Annotated[str, Field(min_length=1), AfterValidator(_long)]
NameList = Annotated[tuple[Name, ...], BeforeValidator(_split), AfterValidator(distinct)]
UpperNameList = Annotated[
    tuple[Annotated[str, Field(min_length=1), AfterValidator(_aloft)], ...],
    BeforeValidator(_split),
    AfterValidator(distinct),
]
Patterns = Annotated[tuple[str, ...], BeforeValidator(_split)]
Range = Annotated[tuple[float | None, float | None], AfterValidator(_ordered)]
Box = Annotated[tuple[float, float, float, float], BeforeValidator(_split), AfterValidator(_box)]
LevelList = Annotated[
    tuple[Annotated[float, Field(gt=0)], ...],
    BeforeValidator(_split),
    AfterValidator(lambda levels: distinct(tuple(sorted(levels)))),
]
# A run stores its config, and so stores a URL without its password.
Location = Annotated[str, PlainSerializer(public_url, when_used="json")]
Paths = Annotated[
    tuple[Location, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]
Period = Annotated[str, AfterValidator(_period)]
WholeHours = Annotated[str, AfterValidator(lambda text: f"{parse_hours(text)}h")]
Share = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]
