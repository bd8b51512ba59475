"""Window attention on the globe: pressure and latitude have ends, and longitude has none.

Inside each window,

    Attention(Q, K, V) = softmax(Q Kᵀ / √d + B) V

where B is the Earth position bias, with the mask in it. With rotary positions, Q and K are turned
by their places instead, and B is the mask alone. `windows.py` says which tokens share a window,
and which of them the mask keeps apart.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from einops import einsum, rearrange
from torch import Tensor, nn

from weatherzoo.layers.conventions import NATIVE, SOFT_MASK, Conventions
from weatherzoo.layers.partition import Partition, Windows
from weatherzoo.layers.tuning.attention import attention
from weatherzoo.layers.tuning.compiling import Compilable
from weatherzoo.layers.tuning.constants import constant
from weatherzoo.layers.tuning.fusing import compilable_attention, fusable
from weatherzoo.layers.tuning.hooks import tunable
from weatherzoo.layers.tuning.pieces import by_windows
from weatherzoo.layers.tuning.products import Linear
from weatherzoo.layers.windows import PADDING, WindowLayout

__all__ = ["EarthAttention", "get_shift_window_mask", "window_partition", "window_reverse"]

ROTARY_BASE = 10_000

_TO_HEADS = "batch window qkv place type (head d) -> qkv (batch window) (type head) place d"
_FROM_HEADS = "(batch window) (type head) place d -> batch window place type (head d)"


@tunable
class EarthAttention(Compilable):
    """Multi-head attention within windows on a grid of tokens, with longitude joined round.

    It maps ``(batch, *resolution, dim)`` to the same shape.

    A window's *type* is its position in pressure and latitude. All the windows of one type, round a
    circle of latitude, share a position bias. A *place* is a position inside a window.

    Args:
        dim: The width of a token. It must be a multiple of `heads`.
        heads: The number of attention heads.
        resolution: The tokens along (latitude, longitude) or (pressure, latitude, longitude). They
            need not divide into whole windows.
        window: The tokens in a window, along the same axes.
        shift: How many tokens the windows are shifted along each axis. The default is no shift.
        wrap_longitude: Whether the last column is the first one's neighbour. Pass False for a
            regional grid.
        conventions: How to pad and mask, for weights that were trained with other code.
        rotary: Use rotary positions (Su et al., 2021) in latitude and longitude, in place of the
            Earth position bias. This needs a grid of two axes.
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
        rotary: bool = False,
    ) -> None:
        super().__init__()
        if heads < 1 or dim % heads:
            raise ValueError(f"dim ({dim}) must be a multiple of heads ({heads})")
        if rotary and (len(resolution) != 2 or dim % (4 * heads)):
            raise ValueError(
                "rotary positions need a grid of two axes and dim / heads to be a multiple of 4, "
                f"but the grid is {tuple(resolution)} and dim / heads is {dim // heads}"
            )
        shift = (0,) * len(window) if shift is None else tuple(shift)
        layout = WindowLayout(tuple(resolution), tuple(window), shift, wrap_longitude, conventions)
        self.dim, self.heads, self.layout = dim, heads, layout
        self.places, self.rotary = math.prod(window), rotary

        if not rotary:
            rows = layout.bias_rows()
            self.bias_table = nn.Parameter(torch.empty(layout.types, heads, rows.max() + 1))
            self.bias_table.detach().normal_().mul_(0.02)
            self.register_buffer("bias_rows", torch.from_numpy(rows.ravel()), persistent=False)
        self.qkv = Linear(dim, 3 * dim)
        self.out = Linear(dim, dim)
        self.partition = Partition(layout)

    @compilable_attention
    @by_windows
    def forward(self, x: Tensor, windows: Windows | None = None) -> Tensor:
        """Attend within each window.

        Args:
            x: The tokens, ``(batch, *resolution, dim)``.
            windows: For internal use: some of the grid's windows. `x` is then only the tokens
                (batch, token, dim) that fill them.

        Returns:
            A tensor with the shape of `x`.
        """
        windows = windows or self.partition.windows()
        qkv = self.qkv(windows.pad(x.flatten(1, -2)))
        return self.out(self.mix(qkv, windows).view(x.shape))

    @fusable
    def mix(self, qkv: Tensor, windows: Windows) -> Tensor:
        """Attend within `windows`, from padded (batch, token, 3 × dim) to (batch, token, dim)."""
        mixed = []
        for group, region in zip(windows.gather(qkv), windows.regions, strict=True):
            query, key, value = rearrange(group, _TO_HEADS, head=self.heads)
            if self.rotary:
                query, key = self.rotate(query, key)
            heads = attention(query, key, value, self.logit_bias(windows.types, region, query))
            mixed.append(rearrange(heads, _FROM_HEADS, window=group.shape[1], head=self.heads))
        return windows.scatter(mixed)

    def logit_bias(self, types: slice, region: Tensor | None, query: Tensor) -> Tensor | None:
        """Return B, the position bias with the mask in it, or None if B is zero.

        Its shape is (1, type × head, query, key), and its dtype is that of `query`.
        """
        if not self.rotary:
            bias = self.position_bias(types).to(query.dtype)
        elif region is not None:
            bias = query.new_zeros(1, self.heads, 1, 1)
        else:
            return None
        return rearrange(self.mask(bias, region), "type head query key -> 1 (type head) query key")

    def position_bias(self, types: slice) -> Tensor:
        """Look up the Earth position bias (type, head, query, key) of some window types.

        The bias is absolute in pressure and latitude, and relative in longitude.
        """
        table = rearrange(self.bias_table[types], "type head row -> (type head) row")
        # Unlike indexing, `index_select` has a backward pass that is repeatable on many threads.
        return table.index_select(1, self.bias_rows).view(-1, self.heads, self.places, self.places)

    def rotate(self, query: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
        """Apply rotary positions to queries and keys of shape (..., place, d).

        Channel i and channel i + d / 2 form a pair, which is rotated by an angle that grows with
        the place. The first half of the pairs follow the row, and the others the column. A logit
        then depends on how far apart its two tokens lie.
        """
        size = query.shape[-1]
        cos, sin = _rotation(self.layout.window, size, query.dtype, query.device)
        query, key = (torch.addcmul(x * cos, x.roll(size // 2, -1), sin) for x in (query, key))
        return query, key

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
        """Return the attention weights that one token gives to every token of the grid.

        Args:
            x: The layer's input, ``(batch, *resolution, dim)``.
            token: The attending token, as an index along each axis of `resolution`.

        Returns:
            Weights ``(batch, head, *resolution)``, which are zero outside the token's window. They
            sum to one, less the padding's share under conventions that attend to padding.
        """
        self.check_shape(x)
        window, kind, place = self.layout.find(token)
        slots = self.layout.slots()
        members = torch.from_numpy(slots.token[window, kind]).to(x.device)
        regions = slots.region[window, kind, None]
        region = torch.from_numpy(regions).to(x.device) if np.ptp(regions) else None

        # PADDING is -1, the index of the token of zeros at the end.
        qkv = self.qkv(self.partition.windows().pad(x.flatten(1, -2)))[:, members]
        query, key, _ = rearrange(qkv, "b k (qkv head d) -> qkv b head k d", qkv=3, head=self.heads)
        if self.rotary:
            query, key = self.rotate(query, key)
        logits = einsum(query[:, :, place], key, "b head d, b head k d -> b head k")
        logits = logits / math.sqrt(key.shape[-1])
        if (bias := self.logit_bias(slice(kind, kind + 1), region, query)) is not None:
            logits = logits + bias[0, :, place]
        weights = logits.softmax(-1)

        grid = weights.new_zeros(len(x), self.heads, math.prod(self.layout.resolution))
        grid[..., members[members != PADDING]] = weights[..., members != PADDING]
        return grid.unflatten(-1, self.layout.resolution)

    def check_shape(self, x: Tensor) -> None:
        """Raise `ValueError` unless `x` has the shape ``(batch, *resolution, dim)``."""
        if x.shape[1:] != (*self.layout.resolution, self.dim):
            expected = ", ".join(map(str, (*self.layout.resolution, self.dim)))
            raise ValueError(f"expected the shape (batch, {expected}), but got {tuple(x.shape)}")

    @torch.no_grad()
    def favour_neighbours(self) -> None:
        """Initialise the position bias so that each head attends mostly to one neighbour.

        The bias falls with the distance from that neighbour, whose direction differs by head. The
        layer then starts out like a convolution, able to tell upwind from downwind.
        """
        window = self.layout.window
        row, column = np.indices(window).reshape(len(window), -1)[-2:]
        place = column + 1j * row
        offset = np.zeros(self.bias_table.shape[-1], complex)
        offset[self.layout.bias_rows()] = place - place[:, None]
        neighbours = np.exp(2j * np.pi * np.arange(self.heads) / self.heads)
        distance = np.abs(offset - neighbours[:, None])
        self.bias_table.sub_(2 * torch.from_numpy(distance).to(self.bias_table))


@constant
def _rotation(
    window: tuple[int, int], size: int, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return the cosines and signed sines (place, d) of rotary positions, for heads of `size`."""
    exact, quarter = torch.promote_types(dtype, torch.float32), size // 4
    frequency = ROTARY_BASE ** (-torch.arange(quarter, dtype=exact, device=device) / quarter)
    place = torch.arange(window[0] * window[1], device=device)[:, None]
    row, column = place // window[1], place % window[1]
    angle = torch.cat([row * frequency, column * frequency], 1)
    cos, sin = angle.cos(), angle.sin()
    return torch.cat([cos, cos], 1).to(dtype), torch.cat([-sin, sin], 1).to(dtype)


def get_shift_window_mask(
    input_resolution: Sequence[int],
    window_size: Sequence[int],
    shift_size: Sequence[int],
    ndim: int = 3,
) -> Tensor:
    """Build the additive attention mask of shifted windows, as PhysicsNeMo's function does.

    Only pressure and latitude are masked, because longitude has no ends.

    Args:
        input_resolution: The tokens along ([pressure,] latitude, longitude). They must divide into
            whole windows.
        window_size: The tokens in a window, along the same axes.
        shift_size: The shift of the windows, along the same axes.
        ndim: The number of axes, 2 or 3.

    Returns:
        A tensor (longitude windows, window types, N, N), for N tokens in a window. It is 0 where a
        pair may attend and -100 elsewhere. It is the same in every longitude window, so the result
        is an expanded view.
    """
    layout = _even_layout(input_resolution, window_size, shift_size, ndim)
    region = torch.from_numpy(layout.slots().region[0])
    mask = torch.where(region[:, :, None] != region[:, None, :], SOFT_MASK, 0.0)
    return mask.expand(layout.counts[-1], -1, -1, -1)


def window_partition(x: Tensor, window_size: Sequence[int], ndim: int = 3) -> Tensor:
    """Cut a grid of tokens into windows.

    Args:
        x: Tokens (batch, [pressure,] latitude, longitude, channel), which must divide into whole
            windows.
        window_size: The tokens in a window, along each axis of the grid.
        ndim: The number of the grid's axes, 2 or 3.

    Returns:
        The windows, ``(batch × longitude windows, window types, *window_size, channel)``.
    """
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
    """Put windows together into a grid of tokens. This is the inverse of `window_partition`.

    Args:
        windows: A tensor ``(batch × longitude windows, window types, *window_size, channel)``.
        window_size: The tokens in a window, along each axis of the grid.
        Pl: The grid's tokens along pressure. It is ignored if `ndim` is 2.
        Lat: The grid's tokens along latitude.
        Lon: The grid's tokens along longitude.
        ndim: The number of the grid's axes, 2 or 3.

    Returns:
        The tokens, (batch, [pressure,] latitude, longitude, channel).
    """
    layout = _even_layout((Pl, Lat, Lon)[-ndim:], window_size, (0,) * ndim, ndim)
    slot = torch.from_numpy(layout.slots().token.ravel().argsort()).to(windows.device)
    slots = rearrange(windows, "(b lon) ... c -> b (lon ...) c", lon=layout.counts[-1])
    return slots.index_select(1, slot).unflatten(1, layout.resolution)


def _even_layout(
    resolution: Sequence[int], window: Sequence[int], shift: Sequence[int], ndim: int
) -> WindowLayout:
    """Return the layout of a grid's windows, and refuse a grid that would need padding."""
    if len(resolution) != ndim:
        raise ValueError(f"ndim is {ndim}, but the resolution is {tuple(resolution)}")
    layout = WindowLayout(tuple(resolution), tuple(window), tuple(shift))
    if any(size % extent for size, extent in zip(resolution, window, strict=True)):
        raise ValueError(
            f"the resolution {tuple(resolution)} does not divide into windows of {tuple(window)}; "
            "pad it first, or use EarthAttention, which takes any grid"
        )
    return layout
