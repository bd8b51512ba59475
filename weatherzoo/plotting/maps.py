"""Maps of a field, alone or beside the truth and the error, still or animated."""

import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.animation import PillowWriter
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MultipleLocator

from weatherzoo.domain.variables import DEVIATION
from weatherzoo.plotting.pictures import save, style
from weatherzoo.plotting.scenes import Scenes
from weatherzoo.runtime.files import atomic_output

SIGNED = ("wind", "vorticity", "velocity")
COLOURS = {"temperature": "inferno", "humidity": "YlGnBu"}
TICK_STEPS = (0.1, 0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 90)  # degrees


@style
def draw_maps(scenes: Scenes, path: Path, tracks: pd.DataFrame | None = None) -> Figure:
    """Forecast and truth share one colour scale, and so do all the frames of a GIF."""
    name, grid = scenes.channel.variable, scenes.grid
    signed = any(word in name for word in SIGNED) and not name.endswith(DEVIATION)
    colours = next((COLOURS[word] for word in COLOURS if word in name), "viridis")
    # The truth sets the scale, so that a forecast that runs away stands out.
    basis = scenes.values if scenes.truth is None else scenes.truth
    look: dict = {"cmap": "PuOr_r" if signed else colours, "norm": _scale(basis, signed)}
    panels = {"": (scenes.values, look)}
    if scenes.truth is not None:
        error = scenes.values - scenes.truth
        panels = {
            "forecast": (scenes.values, look),
            "truth": (scenes.truth, look),
            "forecast − truth": (error, {"cmap": "RdBu_r", "norm": _scale(error, True)}),
        }

    if tracks is not None:
        west = np.mean(grid.longitude) - 180
        tracks = tracks.assign(longitude=(tracks.longitude - west) % 360 + west)

    # A regional map is stretched to look undistorted at its middle latitude.
    stretch = 1 / max(np.cos(np.deg2rad(np.mean(grid.latitude))), 0.3)
    tall = np.clip(stretch * (np.ptp(grid.latitude) + 1) / (np.ptp(grid.longitude) + 1), 0.3, 2)
    width = 7 if len(panels) == 1 and tall < 1 else 3.2 if len(panels) > 1 and tall > 1.3 else 4.4
    figure = Figure((width * len(panels), (width - 0.6) * tall + 1.5))
    meshes, rings = [], []
    for at, (title, (maps, scale)) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), at, title=title)
        mesh = axes.pcolormesh(grid.longitude, grid.latitude, maps[0], rasterized=True, **scale)
        bar = figure.colorbar(mesh, location="bottom", label=scenes.units, aspect=30, extend="both")
        bar.locator.set_params(nbins=4)  # type: ignore[call-arg]
        _add_geography(axes, scenes)
        rings += [] if tracks is None else [_add_tracks(axes, tracks)]
        axes.set_aspect(stretch)
        meshes.append((mesh, maps))

    def show(frame: int) -> None:
        figure.suptitle(_wrap(scenes.titles[frame], int(10 * figure.get_figwidth())))
        for mesh, maps in meshes:
            mesh.set_array(maps[frame])
        if tracks is not None and "time" in tracks:
            now = tracks[tracks.time == scenes.valid[frame]]
            for ring in rings:
                ring.set_data(now.longitude, now.latitude)

    show(0)
    if path.suffix.lower() != ".gif":
        save(figure, path)
        return figure
    writer = PillowWriter(fps=3)
    with atomic_output(path) as draft, writer.saving(figure, draft, dpi=80):
        for frame in range(len(scenes.titles)):
            show(frame)
            writer.grab_frame()
            figure.set_layout_engine("none")  # or the panels would jitter
    return figure


def _wrap(title: str, width: int) -> str:
    """If it is too long, first where the lead begins."""
    parts = title.rsplit(", ", 1) if len(title) > width else [title]
    return "\n".join(textwrap.fill(part, width) for part in parts)


def _scale(maps: np.ndarray, signed: bool) -> Normalize:
    finite = maps[np.isfinite(maps)]
    low, high = np.quantile(finite, [0.001, 0.999]) if finite.size else (0, 1)
    reach = max(-low, high) or 1
    return Normalize(-reach, reach) if signed else Normalize(low, high)


def _add_geography(axes: Axes, scenes: Scenes) -> None:
    grid, land = scenes.grid, scenes.land
    # Fixed now, so that a track that leaves the map does not widen it.
    axes.set(xlim=axes.get_xlim(), ylim=np.clip(axes.get_ylim(), -90, 90))
    if land is not None and min(grid.shape) > 1 and land.min() < 0.5 < land.max():
        axes.contour(grid.longitude, grid.latitude, land, [0.5], colors="black", linewidths=0.6)
    for axis, span in ((axes.xaxis, np.ptp(grid.longitude)), (axes.yaxis, np.ptp(grid.latitude))):
        axis.set_major_locator(MultipleLocator(next(s for s in TICK_STEPS if span <= 4 * s)))
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda x, _: _degrees(180 - (180 - x) % 360, "WE"))
    )
    axes.yaxis.set_major_formatter(FuncFormatter(lambda y, _: _degrees(y, "SN")))


def _add_tracks(axes: Axes, tracks: pd.DataFrame) -> Line2D:
    """Returns the rings, as yet nowhere, that mark the positions at the time shown."""
    for _, track in tracks.groupby([key for key in ("init", "number") if key in tracks]):
        # A gap where the track leaves one side of the map and comes in at the other.
        jumps = np.flatnonzero(np.abs(np.diff(track.longitude)) > 180) + 1
        points = np.insert(track[["longitude", "latitude"]].to_numpy(float), jumps, np.nan, 0)
        axes.plot(*points.T, color="red", linewidth=1, marker=".", markersize=3)
    return axes.plot([], [], "o", markersize=8, fillstyle="none", color="white")[0]


def _degrees(angle: float, sides: str) -> str:
    return f"{abs(angle):g}°" + (sides[int(angle > 0)] if angle % 180 else "")
