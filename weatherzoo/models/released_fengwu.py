"""The FengWu that its authors released, which is a later network than the paper's.

At the default sizes, on 721 × 1440:

    part                      tokens      width   heads   blocks   attention
    encoder stage 1, × 6      360 × 720      96       3        2   windows
    encoder stage 2, × 6      180 × 360     192       6        2   windows
    encoder stage 3, × 6       90 × 180     384       6        2   windows
    fuser                      90 × 180    1152       6        4   the whole grid
                               90 × 180    1152       6        8   windows
    decoder stages 3, 2, 1, × 6, as the encoder's

Attention has rotary positions and no bias. The only geography is a learnt position table, in each
encoder and in the fuser.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import torch
from annotated_types import Interval, Len
from torch import Tensor, nn

from weatherzoo.layers.block import Stage
from weatherzoo.layers.conventions import NATIVE, Conventions, Style
from weatherzoo.layers.patches import OverlappingEmbedding, OverlappingRecovery, count_overlapping
from weatherzoo.layers.resample import Down, JoinSkip, Up, halved
from weatherzoo.layers.tuning.products import Linear
from weatherzoo.models.fengwu import Multimodal
from weatherzoo.models.network import Count, Extent, Fields, LogVariance, MlpRatio, Noise
from weatherzoo.models.registry import register_model
from weatherzoo.models.roles import Joins, OnTokens, TensorRole, TokenMap, token_of_cell

EPSILON = 1e-6  # of the layer norms
TABLE_SPREAD = 0.02  # of a position table before training

Width = Annotated[int, Interval(ge=4, le=4096)]
ByStage = Annotated[tuple[Count, ...], Len(1, 5)]
Blocks = Annotated[int, Interval(ge=0, le=128)]


class Branch(nn.Module):
    """One modality's encoder and decoder. The lists run from the finest stage to the coarsest."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        grid: Sequence[int],
        patch: Sequence[int],
        dim: int,
        depths: Sequence[int],
        heads: Sequence[int],
        fuser_dim: int,
        style: Style,
    ) -> None:
        super().__init__()
        widths = [dim * 2**stage for stage in range(len(depths))]
        tokens = _resolutions(grid, patch, len(depths))
        stages = list(zip(widths, heads, tokens, ([0.0] * depth for depth in depths), strict=True))

        self.embed = OverlappingEmbedding(inputs, dim, patch, style)
        self.position_table = nn.Parameter(torch.empty(*tokens[0], dim))
        nn.init.normal_(self.position_table, std=TABLE_SPREAD)
        self.encoder = nn.ModuleList(Stage(*sizes, style) for sizes in stages)
        self.down = nn.ModuleList(Down(width, style) for width in widths[:-1])
        self.encoder_norm = nn.LayerNorm(widths[-1], style.epsilon)
        self.to_fuser = Linear(widths[-1], fuser_dim, bias=False)

        self.from_fuser = Linear(fuser_dim, widths[-1])
        self.join = nn.ModuleList(JoinSkip(width) for width in widths)
        self.decoder = nn.ModuleList(Stage(*sizes, style) for sizes in stages)
        self.up = nn.ModuleList(
            Up(width, fine, style, mix=False)
            for width, fine in zip(widths[:-1], tokens[:-1], strict=True)
        )
        self.decoder_norm = nn.LayerNorm(dim, style.epsilon)
        self.recover = OverlappingRecovery(dim, outputs, patch, grid, style)

    def forward(
        self, *inputs: Tensor, noise: Tensor | None = None, decode: bool = False
    ) -> tuple[Tensor, ...] | Tensor:
        """Run the encoder or, with `decode`, the decoder. The fuser runs between the two calls."""
        return self.decode(*inputs, noise=noise) if decode else self.encode(*inputs, noise=noise)

    def encode(self, *maps: Tensor, noise: Tensor | None = None) -> tuple[Tensor, ...]:
        """Encode stacks (batch, map, lat, lon) as this branch's term of the fuser's input.

        The skip connection of each stage follows it in the result.
        """
        x, skips = self.embed(*maps) + self.position_table, []
        for stage, blocks in enumerate(self.encoder):
            x = blocks(self.down[stage - 1](x) if stage > 0 else x, noise)
            skips.append(x)
        return self.to_fuser(self.encoder_norm(x)), *skips

    def decode(self, fused: Tensor, *skips: Tensor, noise: Tensor | None = None) -> Tensor:
        """Decode the fuser's tokens, with each stage's skip, to maps (batch, map, lat, lon)."""
        x = self.from_fuser(fused)
        for stage in reversed(range(len(self.decoder))):
            x = self.decoder[stage](self.join[stage](x, skips[stage]), noise)
            if stage > 0:
                x = self.up[stage - 1](x)
        return self.recover(self.decoder_norm(x))


class Fuser(nn.Module):
    """Mixes the modalities: first over the whole grid, and then in windows."""

    def __init__(
        self, dim: int, heads: int, tokens: Sequence[int], depths: Sequence[int], style: Style
    ) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(dim))  # shared by the branches' `to_fuser` layers
        self.position_table = nn.Parameter(torch.empty(*tokens, dim))
        nn.init.normal_(self.position_table, std=TABLE_SPREAD)
        self.whole_grid = Stage(dim, heads, tokens, [0.0] * depths[0], style, whole_grid=True)
        self.windows = Stage(dim, heads, tokens, [0.0] * depths[1], style)

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        x = self.whole_grid(x + self.bias + self.position_table, noise)
        return self.windows(x, noise)


@register_model("fengwu-released")
class ReleasedFengWu(Multimodal):
    """The FengWu that its authors released, by default at its sizes.

    It is a later network than the paper's: it has rotary positions, learnt position tables, and a
    fuser that first attends over the whole grid. See `Network.forward` for the tensors' shapes.
    `advance` gives the log-variance without bounds, as the authors' network does.

    Args:
        fields: The grid, and the number of fields of each kind.
        dim: The width of a token in the finest stage. It is doubled in each coarser one.
        depths: The blocks in each stage of an encoder or a decoder, the finest first.
        heads: The attention heads in each of those stages.
        fuser_dim: The width of a token in the fuser.
        fuser_depths: The fuser's blocks over the whole grid, and then its blocks in windows.
        fuser_heads: The attention heads in the fuser.
        patch: The grid cells in a token, as (rows, columns). Each patch also reads the first row of
            the next.
        window: The tokens in a window, as (rows, columns).
        mlp_ratio: The hidden width of each MLP, as a multiple of its tokens' width.
        log_variance: Also predict the log-variance of each output.
        noise: The size of the random vector for each member and step of an ensemble, or 0 for a
            deterministic network.
        conventions: How to normalise, pad and mask, for weights that were trained with other code.
    """

    has_position_tables = True

    def __init__(
        self,
        fields: Fields,
        *,
        dim: Annotated[Width, "Token width in the finest stage; doubled at each coarser one."] = 96,
        depths: Annotated[ByStage, "Blocks in each stage of an encoder or a decoder."] = (2, 2, 2),
        heads: Annotated[ByStage, "Heads in each of those stages."] = (3, 6, 6),
        fuser_dim: Annotated[Width, "Token width in the fuser."] = 1152,
        fuser_depths: Annotated[
            tuple[Blocks, Blocks], "The fuser's blocks over the whole grid, and then in windows."
        ] = (4, 8),
        fuser_heads: Annotated[Count, "Heads in the fuser."] = 6,
        patch: Annotated[
            tuple[Extent, Extent], "Cells in a token, less the row that two share: rows, columns."
        ] = (2, 2),
        window: Annotated[tuple[Extent, Extent], "Tokens in a window: rows, columns."] = (6, 12),
        mlp_ratio: MlpRatio = 4,
        log_variance: LogVariance = True,
        noise: Noise = 0,
        conventions: Conventions = NATIVE,
    ) -> None:
        super().__init__(fields, log_variance, noise)
        self.patch, self.stages = tuple(patch), len(depths)
        self.style = style = Style(
            tuple(window), mlp_ratio, fields.wrap_longitude, conventions, noise, True, EPSILON
        )
        for inputs, outputs in self.branch_sizes():
            self.branches.append(
                Branch(inputs, outputs, fields.grid, patch, dim, depths, heads, fuser_dim, style)
            )
        coarsest = _resolutions(fields.grid, patch, self.stages)[-1]
        self.fuser = Fuser(fuser_dim, fuser_heads, coarsest, fuser_depths, style)

    @staticmethod
    def check_options(options: Mapping[str, Any]) -> None:
        depths, heads = list(options["depths"]), list(options["heads"])
        if len(depths) != len(heads):
            raise ValueError(f"depths {depths} and heads {heads} must name as many stages")
        heads.append(options["fuser_heads"])
        widths = [options["dim"] * 2**stage for stage in range(len(depths))]
        widths.append(options["fuser_dim"])
        if any(width % (4 * count) for width, count in zip(widths, heads, strict=True)):
            raise ValueError(
                f"heads {heads} must divide the widths {widths} of the stages and the fuser into "
                "multiples of 4, which rotary positions need"
            )

    def advance(self, state: Tensor, context: Tensor, noise: Tensor | None = None) -> Tensor:
        x, skips = 0, []
        for branch, maps in zip(self.branches, self.branch_inputs(state, context), strict=True):
            share, *stages = branch(*maps, noise=noise)
            x = x + share
            skips.append(stages)
        x = self.fuser(x, noise)
        # `pop` lets each branch's skips go as soon as they have been used.
        return self.join_outputs(
            branch(x, *skips.pop(0), noise=noise, decode=True) for branch in self.branches
        )

    @property
    def never_shifts(self) -> bool:
        """Whether nothing crosses a window's edge. False if any block attends to the whole grid."""
        return not self.fuser.whole_grid and super().never_shifts

    def roles(self) -> dict[str, TensorRole]:
        roles = super().roles()
        roles["fuser.position_table"] = self._centres(self.stages - 1)
        for number in range(len(self.branches)):
            roles[f"branches.{number}.position_table"] = self._centres(0)
            roles[f"branches.{number}.to_fuser"] = Joins()
        return roles

    def token_map(self, layer: str) -> TokenMap:
        """Say which token holds each channel and cell. A shared row goes to the southern patch."""
        level, stage = np.zeros(self.fields.channels, int), self.stages - 1
        if not layer.startswith("fuser."):
            _, branch, _, number, *_ = layer.split(".")
            level, stage = np.where(self.branch_of_channel() == int(branch), 0, -1), int(number)
        grid, patch = self.fields.grid, self.patch
        row = np.minimum(np.arange(grid[0]) // patch[0], count_overlapping(grid, patch)[0] - 1)
        column = token_of_cell(grid[1], patch[1], self.style.conventions, halved=False)
        return TokenMap(level, row // 2**stage, column // 2**stage)

    def _centres(self, stage: int) -> OnTokens:
        """Return the role of a stage's position table, with the centres of its tokens."""
        rows, columns = _resolutions(self.fields.grid, self.patch, self.stages)[stage]
        height, width = (extent * 2**stage for extent in self.patch)
        # With the row that a token shares, its centre lies half a cell further south.
        return OnTokens((np.arange(rows) + 0.5) * height, (np.arange(columns) + 0.5) * width - 0.5)


def _resolutions(grid: Sequence[int], patch: Sequence[int], stages: int) -> list[tuple[int, ...]]:
    """Return the rows and columns of tokens in each stage, the finest first."""
    resolutions = [count_overlapping(grid, patch)]
    while len(resolutions) < stages:
        resolutions.append(halved(resolutions[-1]))
    return resolutions
