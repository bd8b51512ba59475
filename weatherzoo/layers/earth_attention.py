"""Window attention on the globe: pressure and latitude have ends, and longitude has none."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from weatherzoo.layers import kernels
from weatherzoo.layers.conventions import NATIVE, Conventions
from weatherzoo.layers.partition import Partition, Piece
from weatherzoo.layers.windows import WindowLayout

__all__ = ["EarthAttention", "get_shift_window_mask", "window_partition", "window_reverse"]

SOFT_MASK = -100.0


class EarthAttention(nn.Module):
    """Attention within windows, with the Earth position bias, on (batch, *resolution, dim).

    `resolution` is (latitude, longitude) or (pressure, latitude, longitude), and need not divide
    into windows. Pass `wrap_longitude=False` for a regional grid.
    """

    bias_rows: Tensor

    def __init__(
        self,
        dim: int,
        heads: int,
        resolution: Sequence[int],
        window: Sequence[int],
        shift: Sequence[int] | None = None,
        wrap_longitude: bool = True,
        *,
        conventions: Conventions = NATIVE,
    ) -> None:
        super().__init__()
        if heads < 1 or dim % heads:
            raise ValueError(f"dim ({dim}) must be a multiple of heads ({heads})")
        shift = (0,) * len(window) if shift is None else tuple(shift)
        layout = WindowLayout(tuple(resolution), tuple(window), shift, wrap_longitude, conventions)
        self.dim, self.heads, self.layout = dim, heads, layout
        self.places = math.prod(window)

        rows = layout.bias_rows()
        self.register_buffer("bias_rows", torch.from_numpy(rows.ravel()), persistent=False)
        self.bias_table = nn.Parameter(0.02 * torch.randn(layout.types, heads, rows.max() + 1))
        self.qkv = kernels.Linear(dim, 3 * dim)
        self.out = kernels.Linear(dim, dim)

        self.whole = Partition(layout, layout.types)
        types = kernels.PIECE_VALUES // (layout.counts[-1] * self.places * dim)
        # In a tuple, so that `.to(device)` leaves it on the CPU, where alone it is used.
        self._in_pieces = (Partition(layout, min(max(types, 1), layout.types)),)

    def forward(self, x: Tensor) -> Tensor:
        return self.over_windows(x, self.attend)

    def over_windows(
        self, x: Tensor, function: Callable[[Tensor, Piece], Tensor], overwrite: bool = False
    ) -> Tensor:
        """Apply `function` to each piece of the grid; a block does all its work in this pass."""
        if x.shape[1:] != (*self.layout.resolution, self.dim):
            expected = ", ".join(map(str, (*self.layout.resolution, self.dim)))
            raise ValueError(f"expected the shape (batch, {expected}), but got {tuple(x.shape)}")
        partition = self._in_pieces[0] if kernels.is_eager_cpu(x) else self.whole
        return partition(x, function, overwrite)

    def attend(self, slots: Tensor, piece: Piece) -> Tensor:
        """Map one piece's (batch, slots, dim) to (batch, queries, dim)."""
        if piece.padding is not None:
            slots = slots.masked_fill(piece.padding, 0)
        types = piece.types.stop - piece.types.start
        qkv = self.qkv(slots).view(-1, self.places, types, 3, self.heads, self.dim // self.heads)
        # (window, place, type, 3, head, channel) -> 3 × (window, type × head, place, channel)
        query, key, value = (part.flatten(2, 3).transpose(1, 2) for part in qkv.unbind(3))
        mixed = kernels.attention(query, key, value, self._bias(piece, query.dtype))
        return piece.select_queries(self.out(mixed.transpose(1, 2).reshape(slots.shape)))

    def _bias(self, piece: Piece, dtype: torch.dtype) -> Tensor:
        """Position bias and mask in one, of shape (1, type × head, query, key)."""
        # Unlike indexing, `index_select` has a repeatable backward pass on many threads.
        bias = self.bias_table[piece.types].flatten(0, 1).index_select(1, self.bias_rows)
        bias = bias.to(dtype).view(-1, self.heads, self.places, self.places)
        if piece.region is not None:
            apart = piece.region[:, None, :, None] != piece.region[:, None, None, :]
            if self.layout.conventions.exact_mask:
                # Selected, and after the cast: a sum or a cast could overflow to -inf.
                bias = bias.masked_fill(apart, torch.finfo(dtype).min)
            else:
                bias = torch.where(apart, bias + SOFT_MASK, bias)
        return bias.flatten(0, 1)[None]

    @torch.no_grad()
    def favour_neighbours(self) -> None:
        """Start the bias as a penalty on the distance from a neighbour, another for each head.

        The layer then begins as a convolution does, able to tell upwind from downwind.
        """
        window = self.layout.window
        row, column = np.indices(window).reshape(len(window), -1)[-2:]
        place = column + 1j * row
        offset = np.zeros(self.bias_table.shape[-1], complex)
        offset[self.layout.bias_rows()] = place - place[:, None]
        neighbours = np.exp(2j * np.pi * np.arange(self.heads) / self.heads)
        distance = np.abs(offset - neighbours[:, None])
        self.bias_table.sub_(2 * torch.from_numpy(distance).to(self.bias_table))


def get_shift_window_mask(
    input_resolution: Sequence[int],
    window_size: Sequence[int],
    shift_size: Sequence[int],
    ndim: int = 3,
) -> Tensor:
    """The additive mask (longitude windows, window types, N, N), with values 0 and -100.

    It is the same in every longitude window, so the result is an expanded view.
    """
    layout = _even_layout(input_resolution, window_size, shift_size, ndim)
    region = torch.from_numpy(layout.slots().region[0])
    mask = torch.where(region[:, :, None] != region[:, None, :], SOFT_MASK, 0.0)
    return mask.expand(layout.counts[-1], -1, -1, -1)


def window_partition(x: Tensor, window_size: Sequence[int], ndim: int = 3) -> Tensor:
    """(B, [Pl,] Lat, Lon, C) -> (B × longitude windows, window types, *window_size, C)."""
    layout = _even_layout(x.shape[1:-1], window_size, (0,) * ndim, ndim)
    token = torch.from_numpy(layout.slots().token.ravel()).to(x.device)
    slots = x.flatten(1, -2).index_select(1, token)
    return slots.view(-1, layout.types, *window_size, x.shape[-1])


def window_reverse(
    windows: Tensor,
    window_size: Sequence[int],
    Pl: int = 1,
    Lat: int = 1,
    Lon: int = 1,
    ndim: int = 3,
) -> Tensor:
    """The inverse of `window_partition`."""
    layout = _even_layout((Pl, Lat, Lon)[-ndim:], window_size, (0,) * ndim, ndim)
    slot = torch.from_numpy(layout.slots().token.ravel().argsort()).to(windows.device)
    slots = rearrange(windows, "(b lon) ... c -> b (lon ...) c", lon=layout.counts[-1])
    return slots.index_select(1, slot).unflatten(1, layout.resolution)


def _even_layout(
    resolution: Sequence[int], window: Sequence[int], shift: Sequence[int], ndim: int
) -> WindowLayout:
    if len(resolution) != ndim:
        raise ValueError(f"ndim is {ndim}, but the resolution is {tuple(resolution)}")
    layout = WindowLayout(tuple(resolution), tuple(window), tuple(shift))
    if any(size % extent for size, extent in zip(resolution, window, strict=True)):
        raise ValueError(
            f"the resolution {tuple(resolution)} does not divide into windows of {tuple(window)}; "
            "pad it first, or use EarthAttention, which takes any grid"
        )
    return layout
