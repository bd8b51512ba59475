"""The options that Pangu-Weather and FengWu share, with their limits and meanings in a config."""

from collections.abc import Sequence
from typing import Annotated

from annotated_types import Interval

Extent = Annotated[int, Interval(ge=1, le=32)]
Count = Annotated[int, Interval(ge=1, le=128)]

Width = Annotated[int, Interval(ge=1, le=4096), "Token width; doubled at half resolution."]
Window = Annotated[
    tuple[Extent, Extent, Extent], "Tokens in a window: levels or modalities, rows, columns."
]
MlpRatio = Annotated[int, Interval(ge=1, le=16), "Hidden width of the MLP over `dim`."]
DropPath = Annotated[float, Interval(ge=0, lt=1), "The highest rate of skipping a branch."]
LocalStart = Annotated[bool, "Start the position bias so that each head favours a neighbour."]
LogVariance = Annotated[bool, "Also predict each output's log-variance."]


def check_heads(heads: Sequence[int], widths: Sequence[int]) -> None:
    if any(width % count for count, width in zip(heads, widths, strict=True)):
        raise ValueError(f"heads {list(heads)} must divide the stages' widths {list(widths)}")
