"""The options that Pangu-Weather and FengWu share, with their limits and meanings in a config."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Any


@dataclass(frozen=True)
class Limits:
    """Bounds on a number, which pydantic checks in a config. The networks need not import it."""

    ge: float | None = None
    le: float | None = None
    lt: float | None = None

    def __get_pydantic_core_schema__(self, source: Any, handler: Callable[[Any], Any]) -> Any:
        bounds = {name: bound for name, bound in asdict(self).items() if bound is not None}
        return handler(source) | bounds


Extent = Annotated[int, Limits(ge=1, le=32)]
Count = Annotated[int, Limits(ge=1, le=128)]

Width = Annotated[int, Limits(ge=1, le=4096), "Token width; doubled at half resolution."]
Window = Annotated[
    tuple[Extent, Extent, Extent], "Tokens in a window: levels or modalities, rows, columns."
]
MlpRatio = Annotated[int, Limits(ge=1, le=16), "Hidden width of the MLP over `dim`."]
DropPath = Annotated[float, Limits(ge=0, lt=1), "The highest rate of skipping a branch."]
Noise = Annotated[
    int,
    Limits(ge=0, le=1024),
    "Random numbers for each member and step of an ensemble.",
]
LocalStart = Annotated[bool, "Start the position bias so that each head favours a neighbour."]
LogVariance = Annotated[bool, "Also predict each output's log-variance."]


def check_heads(heads: Sequence[int], widths: Sequence[int]) -> None:
    if any(width % count for count, width in zip(heads, widths, strict=True)):
        raise ValueError(f"heads {list(heads)} must divide the stages' widths {list(widths)}")
