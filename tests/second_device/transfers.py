"""The copies and waits that the second device notes."""

from collections import Counter
from typing import NamedTuple

# Bytes that hold times or losses, but no map of the tests' grid. On CUDA, 64 kB count as small.
SMALL = 64


class Transfer(NamedTuple):
    kind: str  # "to device" or "to host"
    size: int  # in bytes; 0 for a number or a shape that the host asks for
    waits: bool  # whether the main thread stands still until the device has caught up
    place: str  # the package's line that asked for it


def added(shorter: list[Transfer], longer: list[Transfer]) -> list[Transfer]:
    """What the longer of two jobs did on top of the shorter, which leaves out their set-up."""
    return list((Counter(longer) - Counter(shorter)).elements())


def size(transfers: list[Transfer], kind: str) -> int:
    return sum(one.size for one in transfers if one.kind == kind)


def waits(transfers: list[Transfer]) -> list[str]:
    return [one.place for one in transfers if one.waits]
