"""Window attention on the globe: pressure and latitude have ends, and longitude has none.

Inside each window,

    Attention(Q, K, V) = softmax(Q Kᵀ / √d + B) V

where B is the Earth position bias, with the mask in it. `windows.py` says which tokens share a
window, and which of them the mask keeps apart.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from einops import einsum, rearrange
from torch import Tensor, nn

from weatherzoo.layers.conventions import NATIVE, Conventions
from weatherzoo.layers.partition import Partition, Windows
from weatherzoo.layers.tuning.attention import attention
from weatherzoo.layers.tuning.pieces import attend_by_windows
from weatherzoo.layers.tuning.products import Linear
from weatherzoo.layers.windows import PADDING, WindowLayout

__all__ = ["EarthAttention", "get_shift_window_mask", "window_partition", "window_reverse"]

SOFT_MASK = -100.0


class EarthAttention(nn.Module):
    """Attention within windows, with the Earth position bias, on (batch, *resolution, dim).

    `resolution` is (latitude, longitude) or (pressure, latitude, longitude), and need not divide
    into windows. Pass `wrap_longitude=False` for a regional grid.

    A window's *type* is its position in pressure and latitude. All the windows of one type, round
    a circle of latitude, share a bias. A *place* is a position inside a window.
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
        self.bias_table = nn.Parameter(torch.empty(layout.types, heads, rows.max() + 1))
        self.bias_table.detach().normal_().mul_(0.02)
        self.register_buffer("bias_rows", torch.from_numpy(rows.ravel()), persistent=False)
        self.qkv = Linear(dim, 3 * dim)
        self.out = Linear(dim, dim)
        self.partition = Partition(layout)

    def forward(self, x: Tensor) -> Tensor:
        self.check_shape(x)
        return attend_by_windows(self, x)

    def attend(self, x: Tensor, windows: Windows) -> Tensor:
        """The layer itself, on the tokens (batch, ..., dim) that fill `windows`."""
        groups = windows.gather(self.qkv(windows.pad(x.flatten(1, -2))))
        mixed = [
            self._mix(qkv, windows.types, region)
            for qkv, region in zip(groups, windows.regions, strict=True)
        ]
        return self.out(windows.scatter(mixed).view(x.shape))

    def _mix(self, qkv: Tensor, types: slice, region: Tensor | None) -> Tensor:
        """softmax(Q Kᵀ / √d + B) V, in windows that share one mask."""
        query, key, value = rearrange(
            qkv,
            "batch window qkv place type (head d) -> qkv (batch window) (type head) place d",
            head=self.heads,
        )
        bias = self.mask(self.position_bias(types).to(query.dtype), region)
        bias = rearrange(bias, "type head query key -> 1 (type head) query key")
        return rearrange(
            attention(query, key, value, bias),
            "(batch window) (type head) place d -> batch window place type (head d)",
            window=qkv.shape[1],
            head=self.heads,
        )

    def position_bias(self, types: slice) -> Tensor:
        """B, as (type, head, query, key): absolute in pressure and latitude, but not longitude."""
        table = rearrange(self.bias_table[types], "type head row -> (type head) row")
        # Unlike indexing, `index_select` has a backward pass that is repeatable on many threads.
        return table.index_select(1, self.bias_rows).view(-1, self.heads, self.places, self.places)

    def mask(self, bias: Tensor, region: Tensor | None) -> Tensor:
        """Exclude from `bias` the pairs whose places lie in different regions.

        `region` is (type, place). A shift brings the two ends of pressure and latitude into one
        window, as different regions. The two ends of a global longitude are one region.
        """
        if region is None:
            return bias
        apart = region[:, None, :, None] != region[:, None, None, :]
        if not self.layout.conventions.exact_mask:
            return torch.where(apart, bias + SOFT_MASK, bias)
        # The lowest value replaces the bias, since a sum of the two could overflow to -inf.
        return bias.masked_fill(apart, torch.finfo(bias.dtype).min)

    def attention_weights(self, x: Tensor, token: Sequence[int]) -> Tensor:
        """The share of its attention that one token gives to each token of the grid.

        `x` is the layer's input, and `token` an index into `resolution`. The result is
        (batch, head, *resolution), and is zero outside the token's window. It sums to one, less
        the share of the padding under conventions that attend to it.
        """
        self.check_shape(x)
        window, kind, place = self.layout.find(token)
        slots = self.layout.slots()
        members = torch.from_numpy(slots.token[window, kind]).to(x.device)
        region = torch.from_numpy(slots.region[window, kind, None]).to(x.device)

        # PADDING is -1, so it reads the token of zeros at the end.
        qkv = self.qkv(self.partition.windows().pad(x.flatten(1, -2)))[:, members]
        query, key, _ = rearrange(qkv, "b k (qkv head d) -> qkv b head k d", qkv=3, head=self.heads)
        logits = einsum(query[:, :, place], key, "b head d, b head k d -> b head k")
        bias = self.mask(self.position_bias(slice(kind, kind + 1)), region)[0, :, place]
        weights = (logits / math.sqrt(key.shape[-1]) + bias).softmax(-1)

        grid = weights.new_zeros(len(x), self.heads, math.prod(self.layout.resolution))
        grid[..., members[members != PADDING]] = weights[..., members != PADDING]
        return grid.unflatten(-1, self.layout.resolution)

    def check_shape(self, x: Tensor) -> None:
        if x.shape[1:] != (*self.layout.resolution, self.dim):
            expected = ", ".join(map(str, (*self.layout.resolution, self.dim)))
            raise ValueError(f"expected the shape (batch, {expected}), but got {tuple(x.shape)}")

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
