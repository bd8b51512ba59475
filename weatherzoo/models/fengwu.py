"""FengWu (Chen et al., 2023): a 2D encoder and decoder for each modality, and a fuser between."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from weatherzoo.layers.block import Stage, Style
from weatherzoo.layers.conventions import NATIVE, Conventions
from weatherzoo.layers.padding import count_cells
from weatherzoo.layers.patches import PatchEmbedding, PatchRecovery
from weatherzoo.layers.resample import Down, Up, halved
from weatherzoo.models import sizes
from weatherzoo.models.network import Fields, WindowTransformer, rising_rates, stack_maps
from weatherzoo.models.registry import register_model
from weatherzoo.models.sizes import Count, Extent

Depths = Annotated[
    tuple[Count, Count, Count], "Blocks at full and at half resolution, and in the fuser."
]


class Branch(nn.Module):
    """One modality's encoder and decoder."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        grid: Sequence[int],
        dim: int,
        heads: Sequence[int],
        patch: Sequence[int],
        rates: tuple[list[float], list[float]],
        style: Style,
    ) -> None:
        super().__init__()
        fine = count_cells(grid, patch)
        self.embed = PatchEmbedding(inputs, dim, patch, style)
        self.stage1 = Stage(dim, heads[0], fine, rates[0], style)
        self.down = Down(dim, style)
        self.stage2 = Stage(2 * dim, heads[1], halved(fine), rates[1], style)
        self.stage3 = Stage(2 * dim, heads[1], halved(fine), rates[1], style)
        self.up = Up(dim, fine, style)
        self.stage4 = Stage(dim, heads[0], fine, rates[0], style)
        self.recover = PatchRecovery(2 * dim, outputs, patch, grid, style)

    def encode(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        skip = self.stage1(self.embed(maps))
        return self.stage2(self.down(skip)), skip

    def decode(self, x: Tensor, skip: Tensor) -> Tensor:
        x = self.stage4(self.up(self.stage3(x)))
        return self.recover(skip, x)


@register_model("fengwu")
class FengWu(WindowTransformer):
    """The modalities are the surface and each upper-air variable. All see the context."""

    def __init__(
        self,
        fields: Fields,
        *,
        dim: sizes.Width = 192,
        depths: Depths = (2, 6, 6),
        heads: Annotated[tuple[Count, Count], "Heads at full and half resolution."] = (6, 12),
        patch: Annotated[tuple[Extent, Extent], "Cells in a token: rows, columns."] = (4, 4),
        window: sizes.Window = (2, 6, 12),
        mlp_ratio: sizes.MlpRatio = 4,
        drop_path: sizes.DropPath = 0.2,
        local_start: sizes.LocalStart = False,
        log_variance: sizes.LogVariance = False,
        conventions: Conventions = NATIVE,
    ) -> None:
        super().__init__(fields, log_variance)
        style = Style(tuple(window), mlp_ratio, fields.wrap_longitude, conventions)
        self.modalities = [
            size for size in (fields.surface, *[fields.levels] * fields.upper) if size
        ]
        rates = rising_rates(drop_path, depths[0], depths[1])
        self.branches = nn.ModuleList()
        for size in self.modalities:
            inputs, outputs = fields.frames * size + fields.context, self.moments * size
            self.branches.append(
                Branch(inputs, outputs, fields.grid, dim, heads, patch, rates, style)
            )
        stacked = (len(self.modalities), *halved(count_cells(fields.grid, patch)))
        self.fuser = Stage(2 * dim, heads[1], stacked, [drop_path] * depths[2], style)
        if local_start:
            self.favour_neighbours()

    @staticmethod
    def check_options(options: Mapping[str, Any]) -> None:
        sizes.check_heads(options["heads"], [options["dim"], 2 * options["dim"]])

    def advance(self, state: Tensor, context: Tensor) -> Tensor:
        branches = [branch for branch in self.branches if isinstance(branch, Branch)]
        encoded = [
            branch.encode(stack_maps(frames, context))
            for branch, frames in zip(branches, state.split(self.modalities, 2), strict=True)
        ]
        fused = self.fuser(torch.stack([x for x, _ in encoded], 1))
        decoded = [
            branch.decode(x, skip).unflatten(1, (self.moments, -1))
            for branch, x, (_, skip) in zip(branches, fused.unbind(1), encoded, strict=True)
        ]
        return torch.cat(decoded, 2)
