"""Pangu-Weather (Bi et al., 2023): one 3D transformer over pressure, latitude and longitude."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from weatherzoo.layers.block import Stage
from weatherzoo.layers.conventions import NATIVE, Conventions, Style
from weatherzoo.layers.patches import PatchEmbedding, PatchRecovery, count_cells, pad
from weatherzoo.layers.resample import Down, Up, halved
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
    stack_maps,
)
from weatherzoo.models.registry import register_model
from weatherzoo.models.roles import (
    NO_MAP,
    OnGrid,
    Reads,
    TensorRole,
    TokenMap,
    Writes,
    map_tokens,
    token_of_cell,
)

BUILT_IN_SURFACE_MAPS = 3

Patch = Annotated[tuple[Extent, Extent, Extent], "Cells in a token: levels, rows, columns."]
MergeSurface = Annotated[bool, "Add the surface to the lowest tokens, and save a level of tokens."]


@register_model("pangu")
class Pangu(WindowTransformer):
    """Pangu-Weather (Bi et al., 2023), by default at the paper's sizes.

    It is a U-Net of four stages of 3D Earth attention, the middle two at half resolution. See
    `Network.forward` for the tensors' shapes.

    Args:
        fields: The grid, and the number of fields of each kind.
        dim: The width of a token. It is doubled at half resolution.
        depths: The blocks in each of the four stages.
        heads: The attention heads in each of the four stages.
        patch: The grid cells in a token, as (levels, rows, columns).
        window: The tokens in a window, as (levels, rows, columns).
        mlp_ratio: The hidden width of each MLP, as a multiple of its tokens' width.
        drop_path: The highest probability that a block skips a branch in training.
        local_start: Initialise the position bias so that each head favours one neighbour.
        log_variance: Also predict the log-variance of each output.
        built_in_maps: Hold static input maps in the network, as the published one does. Importing
            the published weights sets this.
        noise: The size of the random vector for each member and step of an ensemble, or 0 for a
            deterministic network.
        merge_surface: Add the surface to the tokens of the lowest pressure levels, which saves a
            level of tokens.
        conventions: How to normalise, pad and mask, for weights that were trained with other code.
    """

    static_surface: Tensor
    static_upper: Tensor

    def __init__(
        self,
        fields: Fields,
        *,
        dim: Width = 192,
        depths: Annotated[tuple[Count, Count, Count, Count], "Blocks by stage."] = (2, 6, 6, 2),
        heads: Annotated[tuple[Count, Count, Count, Count], "Heads by stage."] = (6, 12, 12, 6),
        patch: Patch = (2, 4, 4),
        window: Window = (2, 6, 12),
        mlp_ratio: MlpRatio = 4,
        drop_path: DropPath = 0.2,
        local_start: LocalStart = False,
        log_variance: LogVariance = False,
        built_in_maps: Annotated[bool, "Set on import: the published static inputs."] = False,
        noise: Noise = 0,
        merge_surface: MergeSurface = False,
        conventions: Conventions = NATIVE,
    ) -> None:
        super().__init__(fields, log_variance)
        self.noise_shape = (noise,) if noise else ()
        self.style = style = Style(
            tuple(window), mlp_ratio, fields.wrap_longitude, conventions, noise
        )
        self.patch, self.built_in_maps = tuple(patch), built_in_maps
        volume = (fields.levels if fields.upper else 0, *fields.grid)
        levels, rows, columns = count_cells(volume, patch)

        surface_inputs = fields.frames * fields.surface + fields.context
        upper_inputs = fields.frames * fields.upper
        if built_in_maps:
            padded = (rows * patch[1], columns * patch[2])
            self.register_buffer("static_surface", torch.zeros(BUILT_IN_SURFACE_MAPS, *padded))
            self.register_buffer("static_upper", torch.zeros(1, *volume))
            surface_inputs, upper_inputs = surface_inputs + BUILT_IN_SURFACE_MAPS, upper_inputs + 1
        self.is_merged = bool(merge_surface and surface_inputs and fields.upper)
        # The number of token levels below the upper air.
        self.ground = 1 if surface_inputs and not self.is_merged else 0
        fine = (self.ground + levels, rows, columns)

        if surface_inputs:
            self.embed_surface = PatchEmbedding(surface_inputs, dim, patch[1:], style)
        if fields.upper:
            self.embed_upper = PatchEmbedding(upper_inputs, dim, patch, style)
        rates1, rates2 = rising_rates(drop_path, depths[0], depths[1])
        rates4, rates3 = rising_rates(drop_path, depths[3], depths[2])
        self.stage1 = Stage(dim, heads[0], fine, rates1, style)
        self.down = Down(dim, style)
        self.stage2 = Stage(2 * dim, heads[1], halved(fine), rates2, style)
        self.stage3 = Stage(2 * dim, heads[2], halved(fine), rates3, style)
        self.up = Up(dim, fine, style)
        self.stage4 = Stage(dim, heads[3], fine, rates4, style)
        if fields.surface:
            outputs = self.moments * fields.surface
            self.recover_surface = PatchRecovery(2 * dim, outputs, patch[1:], fields.grid, style)
        if fields.upper:
            outputs = self.moments * fields.upper
            self.recover_upper = PatchRecovery(2 * dim, outputs, patch, volume, style)
        if local_start:
            self.favour_neighbours()

    @staticmethod
    def check_options(options: Mapping[str, Any]) -> None:
        check_heads(options["heads"], [options["dim"] * n for n in (1, 2, 2, 1)])

    def advance(self, state: Tensor, context: Tensor, noise: Tensor | None = None) -> Tensor:
        fields = self.fields
        surface = stack_maps(state[:, :, : fields.surface], context)
        upper = None
        if fields.upper:
            # Tokens run from the ground up, so that the surface lies next to the lowest level.
            upper = rearrange(
                state[:, :, fields.surface :],
                "batch frame (field level) lat lon -> batch frame field level lat lon",
                field=fields.upper,
            )
            upper = self._reorder_levels(upper).flatten(1, 2)
        x = self.embed(surface, upper)
        del surface, upper  # these copies of the grid would otherwise stay in memory to the end
        x = self.stage1(x, noise)
        next_surface, next_upper = self.finish(x, noise)

        parts = []
        if next_surface is not None:
            parts.append(next_surface.unsqueeze(2))
        if next_upper is not None:
            parts.append(self._reorder_levels(next_upper))
        to_channels = "batch (moment field) level lat lon -> batch moment (field level) lat lon"
        return torch.cat([rearrange(part, to_channels, moment=self.moments) for part in parts], 2)

    def roles(self) -> dict[str, TensorRole]:
        fields, conventions = self.fields, self.style.conventions
        (state, context), outputs = self.input_numbers(), self.output_numbers()
        levels = np.arange(fields.levels)[:: 1 if conventions.top_down else -1]
        built_in = state.size + context.size + np.arange(BUILT_IN_SURFACE_MAPS + 1)
        if not self.built_in_maps:
            built_in = built_in[:0]

        def in_patches(maps: np.ndarray) -> np.ndarray:
            margins = (0, 0), conventions.margins(fields.levels, self.patch[0])
            maps = maps.reshape(-1, fields.levels)[:, levels]
            maps = np.pad(maps, margins, constant_values=NO_MAP)
            return rearrange(maps, "field (level k) -> level field k", k=self.patch[0])

        surface_maps = [*state[:, : fields.surface].ravel(), *context, *built_in[:-1]]
        roles: dict[str, TensorRole] = {
            "embed_surface": Reads(surface_maps, shares_tokens=self.is_merged),
            "recover_surface": Writes(outputs[:, : fields.surface].ravel()),
            "static_surface": OnGrid(),
            "static_upper": OnGrid(levels),
        }
        if fields.upper:
            inputs = np.append(state[:, fields.surface :], built_in[-1:].repeat(fields.levels))
            roles["embed_upper"] = Reads(in_patches(inputs), shares_tokens=self.is_merged)
            roles["recover_upper"] = Writes(in_patches(outputs[:, fields.surface :]))
        return roles

    def token_map(self, layer: str) -> TokenMap:
        fields, conventions = self.fields, self.style.conventions
        aloft = self.ground + token_of_cell(fields.levels, self.patch[0], conventions, False)
        if not conventions.top_down:
            aloft = aloft[::-1]
        level = np.concatenate([np.zeros(fields.surface, int), np.tile(aloft, fields.upper)])
        is_halved = layer.startswith(("stage2.", "stage3."))
        return map_tokens(level, fields.grid, self.patch, conventions, is_halved)

    def _reorder_levels(self, upper: Tensor) -> Tensor:
        """Flip the levels between ascending pressure and the tokens' order, unless these agree."""
        return upper if self.style.conventions.top_down else upper.flip(-3)

    def embed(self, surface: Tensor, upper: Tensor | None) -> Tensor:
        """Embed the surface and upper-air maps as tokens (batch, level, lat, lon, dim).

        `surface` is (batch, map, lat, lon). `upper` is (batch, variable, level, lat, lon), with its
        levels in the tokens' order.
        """
        if self.built_in_maps:
            assert upper is not None
            # The built-in maps have values of their own in the padding.
            surface = _append(pad(surface, self.patch[1:], self.style), self.static_surface)
            upper = _append(upper, self.static_upper)
        if self.is_merged:
            aloft = self.embed_upper(upper)
            lowest = aloft[:, :1] + self.embed_surface(surface)[:, None]
            return torch.cat([lowest, aloft[:, 1:]], 1)
        tokens = [self.embed_surface(surface)[:, None]] if self.ground else []
        if upper is not None:
            tokens.append(self.embed_upper(upper))
        return torch.cat(tokens, 1)

    def finish(
        self, skip: Tensor, noise: Tensor | None = None
    ) -> tuple[Tensor | None, Tensor | None]:
        """Run the other stages on the first one's tokens, and return surface and upper-air maps."""
        x = self.stage2(self.down(skip), noise)
        x = self.stage3(x, noise)
        x = self.up(x)
        x = self.stage4(x, noise)
        aloft = slice(self.ground, None)
        return (
            self.recover_surface(skip[:, 0], x[:, 0]) if self.fields.surface else None,
            self.recover_upper(skip[:, aloft], x[:, aloft]) if self.fields.upper else None,
        )


def _append(fields: Tensor, constant: Tensor) -> Tensor:
    """Append constant maps to the fields of every sample in a batch."""
    return torch.cat([fields, constant.expand(fields.shape[0], *constant.shape)], 1)
