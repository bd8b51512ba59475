"""The choices that weights depend on without showing it in their shapes."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Conventions:
    """The defaults are those of models trained here."""

    # Where layer norm stands in each branch of a block.
    norm: Literal["before", "after"] = "before"
    # `wrap` pads at the end, a global longitude with its first columns. The others use zeros.
    padding: Literal["wrap", "end", "centre"] = "wrap"
    # If false, a masked pair only gets -100 added, and padding tokens are attended.
    exact_mask: bool = True
    # Mask along longitude too, as PhysicsNeMo does. This cuts the globe open.
    legacy_mask: bool = False
    # A fixed shift. By default it is half the window, and windows shrink to fit small grids.
    shift: tuple[int, int, int] | None = None
    # One bias for each pair of tokens in a window, for weights that do not fold into a table.
    dense_bias: bool = False
    # Pangu's token levels run from the top down, for weights that were trained that way.
    top_down: bool = False

    def margins(self, size: int, multiple: int) -> tuple[int, int]:
        """The cells to add before and after an axis to make it divide."""
        extra = -size % multiple
        before = extra // 2 if self.padding == "centre" else 0
        return before, extra - before


NATIVE = Conventions()
PUBLISHED_PANGU = Conventions(norm="after", padding="end", exact_mask=False, shift=(1, 3, 6))
PHYSICSNEMO = Conventions(padding="centre", exact_mask=False, shift=(1, 3, 6))
