"""The settings that all the layers of a network share."""

from collections.abc import Sequence
from dataclasses import dataclass

from weatherzoo.layers.conventions import NATIVE, Conventions


@dataclass(frozen=True)
class Style:
    """What all the layers of a network have in common."""

    window: tuple[int, ...]  # a 2D stage takes the last two axes
    mlp_ratio: int = 4
    wrap_longitude: bool = True
    conventions: Conventions = NATIVE
    noise: int = 0  # the size of an ensemble's random vector

    def window_and_shift(self, resolution: Sequence[int]) -> tuple[Sequence[int], Sequence[int]]:
        rank = len(resolution)
        if self.conventions.shift:
            return self.window[-rank:], self.conventions.shift[-rank:]
        window = list(map(min, self.window[-rank:], resolution))
        # A shift would only split an axis that has ends and fits into one window.
        shift = [w // 2 if w < size else 0 for w, size in zip(window, resolution, strict=True)]
        if self.wrap_longitude:
            shift[-1] = window[-1] // 2
        return window, shift
