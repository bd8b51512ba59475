"""FengWu (Chen et al., 2023): a 2D encoder and decoder for each modality, and a fuser between."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from weatherzoo.layers.block import Stage
from weatherzoo.layers.conventions import NATIVE, Conventions, Style
from weatherzoo.layers.patches import PatchEmbedding, PatchRecovery, count_cells
from weatherzoo.layers.resample import Down, Up, halved
from weatherzoo.layers.tuning.pieces import concatenate
from weatherzoo.models.network import (
    Count,
    DropPath,
    Extent,
    Fields,
    LocalStart,
    LogVariance,
    MlpRatio,
    Noise,
    Width,
    Window,
    WindowTransformer,
    check_heads,
    rising_rates,
)
from weatherzoo.models.registry import register_model
from weatherzoo.models.roles import Reads, Serves, TensorRole, TokenMap, Writes, map_tokens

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

    def forward(
        self, *inputs: Tensor, noise: Tensor | None = None, decode: bool = False
    ) -> tuple[Tensor, Tensor] | Tensor:
        """Run the encoder or, with `decode`, the decoder. The fuser runs between the two calls."""
        return self.decode(*inputs, noise=noise) if decode else self.encode(*inputs, noise=noise)

    def encode(self, *maps: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Encode stacks (batch, map, lat, lon) as tokens at half resolution, and a skip at full."""
        skip = self.stage1(self.embed(*maps), noise)
        return self.stage2(self.down(skip), noise), skip

    def decode(self, x: Tensor, skip: Tensor, *, noise: Tensor | None = None) -> Tensor:
        """Decode the fused tokens, with the encoder's skip, to maps (batch, map, lat, lon)."""
        x = self.stage4(self.up(self.stage3(x, noise)), noise)
        return self.recover(skip, x)


class Multimodal(WindowTransformer):
    """A network with a branch for each modality: the surface, and each upper-air variable.

    A branch's `embed` reads its modality's frames and then the context. Its `recover` writes the
    modality's means and then its log-variances.
    """

    def __init__(self, fields: Fields, log_variance: bool, noise: int) -> None:
        super().__init__(fields, log_variance)
        self.noise_shape = (noise,) if noise else ()
        sizes = fields.surface, *[fields.levels] * fields.upper
        self.modalities = [size for size in sizes if size]  # the channels of each
        self.branches = nn.ModuleList()

    def branch_sizes(self) -> list[tuple[int, int]]:
        """Return for each branch how many maps it reads, and how many it writes."""
        frames, context = self.fields.frames, self.fields.context
        return [(frames * size + context, self.moments * size) for size in self.modalities]

    def branch_inputs(self, state: Tensor, context: Tensor) -> list[tuple[Tensor, ...]]:
        """Split the input by modality, into the stacks (batch, map, lat, lon) of each branch."""
        return [(*frames.unbind(1), context) for frames in state.split(self.modalities, 2)]

    def join_outputs(self, outputs: Iterable[Tensor]) -> Tensor:
        """Join the branches' maps (batch, map, lat, lon) as (batch, moment, channel, lat, lon)."""
        to_channels = "batch (moment channel) lat lon -> batch moment channel lat lon"
        parts = map(partial(rearrange, pattern=to_channels, moment=self.moments), outputs)
        return concatenate(parts, 2, self.fields.channels)

    def branch_of_channel(self) -> np.ndarray:
        """Return for each channel the number of the branch that handles it."""
        return np.repeat(range(len(self.modalities)), self.modalities)

    def roles(self) -> dict[str, TensorRole]:
        (state, context), outputs = self.input_numbers(), self.output_numbers()
        roles: dict[str, TensorRole] = {}
        for number in range(len(self.modalities)):
            channels = np.flatnonzero(self.branch_of_channel() == number)
            roles[f"branches.{number}"] = Serves(channels)
            roles[f"branches.{number}.embed"] = Reads(np.append(state[:, channels], context))
            roles[f"branches.{number}.recover"] = Writes(outputs[:, channels].ravel())
        return roles


@register_model("fengwu")
class FengWu(Multimodal):
    """FengWu as its paper describes it (Chen et al., 2023), by default at the paper's sizes.

    The surface and each upper-air variable are a *modality*, with a 2D encoder and decoder of its
    own. A 3D fuser mixes the modalities in between. See `Network.forward` for the tensors' shapes.

    Args:
        fields: The grid, and the number of fields of each kind.
        dim: The width of a token. It is doubled at half resolution and in the fuser.
        depths: The blocks in each stage at full resolution, at half resolution, and in the fuser.
        heads: The attention heads at full resolution, and at half resolution and in the fuser.
        patch: The grid cells in a token, as (rows, columns).
        window: The tokens in a window, as (modalities, rows, columns). Only the fuser uses the
            first.
        mlp_ratio: The hidden width of each MLP, as a multiple of its tokens' width.
        drop_path: The highest probability that a block skips a branch in training.
        local_start: Initialise the position bias so that each head favours one neighbour.
        log_variance: Also predict the log-variance of each output.
        noise: The size of the random vector for each member and step of an ensemble, or 0 for a
            deterministic network.
        conventions: How to normalise, pad and mask, for weights that were trained with other code.
    """

    def __init__(
        self,
        fields: Fields,
        *,
        dim: Width = 192,
        depths: Depths = (2, 6, 6),
        heads: Annotated[tuple[Count, Count], "Heads at full and half resolution."] = (6, 12),
        patch: Annotated[tuple[Extent, Extent], "Cells in a token: rows, columns."] = (4, 4),
        window: Window = (2, 6, 12),
        mlp_ratio: MlpRatio = 4,
        drop_path: DropPath = 0.2,
        local_start: LocalStart = False,
        log_variance: LogVariance = False,
        noise: Noise = 0,
        conventions: Conventions = NATIVE,
    ) -> None:
        super().__init__(fields, log_variance, noise)
        self.patch = tuple(patch)
        self.style = style = Style(
            tuple(window), mlp_ratio, fields.wrap_longitude, conventions, noise
        )
        rates = rising_rates(drop_path, depths[0], depths[1])
        for inputs, outputs in self.branch_sizes():
            self.branches.append(
                Branch(inputs, outputs, fields.grid, dim, heads, patch, rates, style)
            )
        stacked = (len(self.modalities), *halved(count_cells(fields.grid, patch)))
        self.fuser = Stage(2 * dim, heads[1], stacked, [drop_path] * depths[2], style)
        if local_start:
            self.favour_neighbours()

    @staticmethod
    def check_options(options: Mapping[str, Any]) -> None:
        check_heads(options["heads"], [options["dim"], 2 * options["dim"]])

    def advance(self, state: Tensor, context: Tensor, noise: Tensor | None = None) -> Tensor:
        encoded = (
            branch(*maps, noise=noise)
            for branch, maps in zip(self.branches, self.branch_inputs(state, context), strict=True)
        )
        tokens, skips = zip(*encoded, strict=True)
        tokens = self.fuser(torch.stack(tokens, 1), noise).unbind(1)
        return self.join_outputs(
            branch(x, skip, noise=noise, decode=True)
            for branch, x, skip in zip(self.branches, tokens, skips, strict=True)
        )

    def token_map(self, layer: str) -> TokenMap:
        level, is_halved = self.branch_of_channel(), True
        if not layer.startswith("fuser."):
            _, branch, stage, *_ = layer.split(".")
            level, is_halved = np.where(level == int(branch), 0, -1), stage in ("stage2", "stage3")
        return map_tokens(level, self.fields.grid, self.patch, self.style.conventions, is_halved)
