"""The settings that all the layers of a network share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

SOFT_MASK = -100.0  # what a masked pair's logit gets added, unless the mask is exact


@dataclass(frozen=True)
class Conventions:
    """Choices of implementation that trained weights depend on, but that their shapes do not show.

    They cover the place of the norms, padding, masking and shifts. A checkpoint records them. The
    defaults are those of models that weatherzoo trains.
    """

    # Where layer norm stands in each branch of a block.
    norm: Literal["before", "after"] = "before"
    # `wrap` pads at the end, a global longitude with its first columns. The others use zeros.
    padding: Literal["wrap", "end", "centre"] = "wrap"
    # If false, a masked pair only gets -100 added, and padding tokens are attended.
    exact_mask: bool = True
    # Mask along longitude too, as PhysicsNeMo does, which cuts the globe open.
    legacy_mask: bool = False
    # A fixed shift. By default the shift is half the window, and windows shrink to fit small grids.
    shift: tuple[int, int, int] | None = None
    # One bias for each pair of tokens in a window, for weights that do not fold into a table.
    dense_bias: bool = False
    # Pangu's token levels run from the top down, for weights that were trained that way.
    top_down: bool = False

    def margins(self, size: int, multiple: int) -> tuple[int, int]:
        """Return the padding, before and after, that makes `size` divisible by `multiple`."""
        extra = -size % multiple
        before = extra // 2 if self.padding == "centre" else 0
        return before, extra - before


NATIVE = Conventions()
PUBLISHED_PANGU = Conventions(norm="after", padding="end", exact_mask=False, shift=(1, 3, 6))
PHYSICSNEMO = Conventions(padding="centre", exact_mask=False, shift=(1, 3, 6))


@dataclass(frozen=True)
class Style:
    """The conventions and sizes that a network passes to all of its layers."""

    window: tuple[int, ...]  # a 2D stage takes the last two axes
    mlp_ratio: int = 4
    wrap_longitude: bool = True
    conventions: Conventions = NATIVE
    noise: int = 0  # the size of an ensemble's random vector
    rotary: bool = False  # rotary positions, in place of the Earth position bias
    epsilon: float = 1e-5  # of every layer norm

    def window_and_shift(self, resolution: Sequence[int]) -> tuple[Sequence[int], Sequence[int]]:
        """Return the window size for a grid of tokens, and the shift of every second block."""
        rank = len(resolution)
        if self.conventions.shift:
            return self.window[-rank:], self.conventions.shift[-rank:]
        window = list(map(min, self.window[-rank:], resolution))
        # A shift would only split an axis that has ends and fits into one window.
        shift = [w // 2 if w < size else 0 for w, size in zip(window, resolution, strict=True)]
        if self.wrap_longitude:
            shift[-1] = window[-1] // 2
        return window, shift
