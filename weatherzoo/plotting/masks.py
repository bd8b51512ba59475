"""Pictures of who attends to whom, under the corrected mask and under PhysicsNeMo's."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from einops import rearrange
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from weatherzoo.errors import WeatherZooError
from weatherzoo.layers.conventions import NATIVE, PHYSICSNEMO
from weatherzoo.layers.windows import PADDING, WindowLayout
from weatherzoo.plotting.pictures import save, style

MASKS = {"corrected": NATIVE, "Swin and PhysicsNeMo": replace(PHYSICSNEMO, legacy_mask=True)}
MAX_TOKENS = 4_000_000
MAX_PLACES = 1024
MAX_RULED = 20  # tokens along a side, up to which each is outlined
WINDOWS_SHOWN = 4  # along each side of the heat map


@style
def plot_masks(
    grid: tuple[int, ...],
    window: tuple[int, ...],
    shift: tuple[int, ...],
    blocks: int,
    path: Path,
) -> Figure:
    """A row of panels for each mask. In 3D the levels lie one below the other."""
    try:
        layout = WindowLayout(grid, window, shift)
    except ValueError as error:
        raise WeatherZooError(f"Cannot draw that: {error}.") from error
    places = math.prod(window)
    if places > MAX_PLACES or math.prod(layout.counts) * places > MAX_TOKENS:
        raise WeatherZooError(
            f"The limits are {MAX_TOKENS:,} tokens, padding included, and {MAX_PLACES} a window."
        )

    figure = Figure((14, 7 if len(grid) == 2 else 9))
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
    save(figure, path)
    return figure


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
