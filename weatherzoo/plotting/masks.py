"""Pictures of who attends to whom, under the corrected mask and under PhysicsNeMo's."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from einops import rearrange
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from weatherzoo.arguments import as_words
from weatherzoo.errors import WeatherZooError
from weatherzoo.keywords import checks_keywords
from weatherzoo.layers.conventions import NATIVE, PHYSICSNEMO
from weatherzoo.layers.windows import PADDING, WindowLayout
from weatherzoo.plotting.pictures import Picture, deliver, style

Sizes = int | str | Sequence[int]

MASKS = {"corrected": NATIVE, "Swin and PhysicsNeMo": replace(PHYSICSNEMO, legacy_mask=True)}
MAX_TOKENS = 4_000_000
MAX_PLACES = 1024
MAX_BLOCKS = 64
MAX_RULED = 20  # tokens along a side, up to which each is outlined
WINDOWS_SHOWN = 4  # along each side of the heat map


@checks_keywords
@style
def plot_mask(
    grid: Sizes = (8, 8),
    window: Sizes = 4,
    shift: Sizes | None = None,
    *,
    blocks: int = 2,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Figure:
    """Draw the corrected attention mask above that of Swin and PhysicsNeMo.

    Each mask gets a row of panels: its regions before and after the shift, the windows' masks, and
    how far a token at the grid's edge reaches. In 3D, the levels lie one below the other.

    Args:
        grid: The numbers of tokens: (rows, columns) or (levels, rows, columns).
        window: The window's size in tokens, along every axis or along each.
        shift: The shift in tokens, likewise. The default is half the window.
        blocks: For how many blocks to follow the token, from 1 to 64.
        out: A `.png`, `.pdf` or `.svg` file to write.
        overwrite: Replace `out` if it exists.

    Returns:
        The Matplotlib figure.
    """
    if not 1 <= blocks <= MAX_BLOCKS:
        raise WeatherZooError(f"--blocks must be from 1 to {MAX_BLOCKS}, not {blocks}.")
    grid = _parse_sizes(grid, 2)
    window = _parse_sizes(window, len(grid))
    if shift is None:
        shift = [size // 2 for size in window]
    shift = _parse_sizes(shift, len(grid))
    try:
        layout = WindowLayout(grid, window, shift)
    except ValueError as error:
        raise WeatherZooError(f"Cannot draw that: {error}.") from error
    places = math.prod(window)
    if places > MAX_PLACES or math.prod(layout.counts) * places > MAX_TOKENS:
        raise WeatherZooError(
            f"The limits are {MAX_TOKENS:,} tokens, padding included, and {MAX_PLACES} a window."
        )

    figure = Picture((14, 7 if len(grid) == 2 else 9))
    rows = figure.subplots(len(MASKS), 4)
    for (name, conventions), panels in zip(MASKS.items(), rows, strict=True):
        layout = replace(layout, conventions=conventions)
        _draw_regions(layout, *panels[:2])
        _draw_window_masks(layout, panels[2])
        _draw_influence(layout, blocks, panels[3])
        for axes in panels:
            axes.set(xticks=[], yticks=[])
        for axes in (panels[0], panels[3]):
            _label_as_map(axes, grid)
        panels[0].set_ylabel(f"{name} mask", fontsize="large")
    sizes = (" × ".join(map(str, size)) for size in (grid, window, shift))
    figure.suptitle("{} tokens, windows of {}, shifted by {}".format(*sizes))
    return deliver(figure, out, overwrite)


def _parse_sizes(given: Sizes, axes: int) -> tuple[int, ...]:
    """Read sizes such as `4`, `6,12` or `2x6x12`. A single number stands for all the axes."""
    words = as_words(re.sub("[x×]", ",", given) if isinstance(given, str) else given)
    if not 1 <= len(words) <= 3 or not all(word.isdecimal() for word in words):
        raise WeatherZooError(f"'{given}' is not a size. Write it like 4, 6,12 or 2,6,12.")
    return tuple(map(int, words * axes if len(words) == 1 else words))


def influence(layout: WindowLayout, token: tuple[int, ...], blocks: int) -> np.ndarray:
    """Count the blocks after which each token first depends on `token`. NaN means not yet.

    Every second block has shifted windows. The result has the shape of the token grid.
    """
    first = np.full(layout.resolution, np.nan)
    first[token] = 0
    flat = first.reshape(-1)
    both = replace(layout, shift=(0,) * len(token)).slots(), layout.slots()
    for block in range(blocks):
        slots = both[block % 2]
        is_real = slots.token != PADDING
        window = np.arange(math.prod(layout.counts)).reshape(*slots.token.shape[:2], 1)
        # Two slots attend to each other if they are in the same group.
        group = window * (slots.region.max() + 2) + slots.region
        carriers = group[is_real & ~np.isnan(flat[slots.token])]
        reached = slots.token[slots.is_query & np.isin(group, carriers)]
        flat[reached] = np.fmin(flat[reached], block + 1)
    return first


def _draw_regions(layout: WindowLayout, before: Axes, after: Axes) -> None:
    """Colour the tokens by mask region, on the grid and then gathered into shifted windows."""
    slots = layout.slots()
    colour = np.unique_inverse(slots.region).inverse_indices.reshape(slots.region.shape)
    colour = np.where(slots.token == PADDING, np.nan, colour)
    on_grid = np.empty(math.prod(layout.resolution))
    on_grid[slots.token[slots.is_query]] = colour[slots.is_query]
    levels, rows, columns = (1, *layout.window)[-3:]
    in_windows = rearrange(
        colour,
        "lon (level lat) (z row column) -> (level z lat row) (lon column)",
        lat=layout.counts[-2],
        z=levels,
        row=rows,
    )
    look: dict = {"cmap": "Set3", "vmin": 0, "vmax": 12, "aspect": "auto", "interpolation": "none"}
    before.imshow(on_grid.reshape(-1, layout.resolution[-1]), **look)
    before.set_title("regions before the shift")
    after.imshow(in_windows, **look)
    after.set_title("after the shift, in windows")
    if max(in_windows.shape) <= MAX_RULED:
        _rule(before, before.images[0].get_size(), (1, 1), "white")
        _rule(after, in_windows.shape, (1, 1), "white")
    _rule(after, in_windows.shape, (rows, columns), "black")


def _draw_window_masks(layout: WindowLayout, axes: Axes) -> None:
    """Draw the query-by-key masks of the last few windows side by side."""
    region = layout.slots().region[-WINDOWS_SHOWN:, -WINDOWS_SHOWN:]
    allowed = region[..., :, None] == region[..., None, :]
    mosaic = rearrange(allowed, "lon type query key -> (type query) (lon key)")
    axes.imshow(mosaic, cmap="gray", vmin=-0.4, vmax=1, aspect="auto")
    every = region[..., 0].size == math.prod(layout.counts)
    axes.set_title("each window's mask" if every else "the last windows' masks")
    axes.set_xlabel("queries down, keys across; dark: excluded")
    _rule(axes, mosaic.shape, allowed.shape[-2:], "tab:red")


def _draw_influence(layout: WindowLayout, blocks: int, axes: Axes) -> None:
    """Draw how the influence of a token in the last column spreads from block to block."""
    token = (*(size // 2 for size in layout.resolution[:-1]), layout.resolution[-1] - 1)
    first = influence(layout, token, blocks).reshape(-1, layout.resolution[-1])
    colours = colormaps["viridis"].resampled(blocks + 1)
    image = axes.imshow(first, colours, vmin=-0.5, vmax=blocks + 0.5, aspect="auto")
    axes.figure.colorbar(image, label="first felt in block", ticks=MaxNLocator(integer=True))
    axes.set_title("reach of a token at the edge")


def _label_as_map(axes: Axes, grid: tuple[int, ...]) -> None:
    levels, rows, columns = (1, *grid)[-3:]
    axes.set_xticks(np.linspace(0, columns, 3) - 0.5, ["0°", "180°", "360°"])
    if len(grid) == 2:
        axes.set_yticks([-0.5, rows - 0.5], ["90°N", "90°S"])
    else:
        shown = np.arange(0, levels, -(-levels // 16))
        axes.set_yticks((shown + 0.5) * rows - 0.5, [f"level {level}" for level in shown])
        _rule(axes, (levels * rows, columns), (rows, columns), "black")


def _rule(axes: Axes, shape: tuple[int, ...], cell: tuple[int, ...], colour: str) -> None:
    """Draw the borders between cells."""
    rows, columns = (np.arange(c, size, c) - 0.5 for size, c in zip(shape, cell, strict=True))
    width = 1 if max(len(rows), len(columns)) < 20 else 0.2
    axes.hlines(rows, -0.5, shape[1] - 0.5, colour, linewidth=width)
    axes.vlines(columns, -0.5, shape[0] - 0.5, colour, linewidth=width)
