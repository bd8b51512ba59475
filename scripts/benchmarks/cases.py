"""The cases that the benchmark times, and the contenders in each."""

from typing import NamedTuple

OURS = ("drop-in", "native")
BESIDE = ("physicsnemo", *OURS)
# PhysicsNeMo's network: as it is, under `torch.compile`, and in ONNX Runtime.
PHYSICSNEMO = ("physicsnemo", "physicsnemo-compiled", "physicsnemo-onnx")
# What else a user could pick. The last is ONNX Runtime on the export of `native`.
PEERS = (*PHYSICSNEMO, "native-onnx")


class Case(NamedTuple):
    model: str
    grid: tuple[int, int]
    levels: int = 13
    trains: bool = False
    recomputes: bool = False
    contenders: tuple[str, ...] = BESIDE

    @property
    def is_long(self) -> bool:
        """Whether the case takes so long that it is timed without a call to warm up."""
        return self.grid[0] > 181


CASES = {
    "pangu-91": Case("Pangu", (91, 180), contenders=OURS[:1]),
    "pangu-181": Case("Pangu", (181, 360), contenders=(*PEERS, *OURS)),
    "pangu-361": Case("Pangu", (361, 720), contenders=OURS[:1]),
    "pangu-721": Case("Pangu", (721, 1440), contenders=(*BESIDE, "bfloat16")),
    "fengwu-181": Case("Fengwu", (181, 360)),
    "fengwu-721": Case("Fengwu", (721, 1440), levels=37, contenders=OURS[:1]),
    "pangu-181-train": Case("Pangu", (181, 360), trains=True),
    "pangu-721-train": Case("Pangu", (721, 1440), 13, True, recomputes=True, contenders=OURS[1:]),
}
