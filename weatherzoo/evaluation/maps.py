"""Maps of a field, alone or beside the truth and the error, still or animated."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.animation import PillowWriter
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from weatherzoo.evaluation.pictures import save, style
from weatherzoo.evaluation.scenes import Scenes
from weatherzoo.files import atomic_output
from weatherzoo.variables import DEVIATION

SIGNED = ("wind", "vorticity", "velocity")
COLOURS = {"temperature": "inferno", "humidity": "YlGnBu"}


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

    # A regional map is stretched to look undistorted at its middle latitude.
    stretch = 1 / max(np.cos(np.deg2rad(np.mean(grid.latitude))), 0.3)
    tall = np.clip(stretch * (np.ptp(grid.latitude) + 1) / (np.ptp(grid.longitude) + 1), 0.3, 1.3)
    width = 7 if len(panels) == 1 and tall < 1 else 4.4
    figure = Figure((width * len(panels), (width - 0.6) * tall + 1.5))
    meshes = []
    for at, (title, (maps, scale)) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), at, title=title)
        mesh = axes.pcolormesh(grid.longitude, grid.latitude, maps[0], rasterized=True, **scale)
        bar = figure.colorbar(mesh, location="bottom", label=scenes.units, aspect=30, extend="both")
        bar.locator.set_params(nbins=4)  # type: ignore[call-arg]
        _add_geography(axes, scenes, tracks)
        axes.set_aspect(stretch)
        meshes.append((mesh, maps))

    def show(frame: int) -> None:
        figure.suptitle(scenes.titles[frame])
        for mesh, maps in meshes:
            mesh.set_array(maps[frame])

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


def _scale(maps: np.ndarray, signed: bool) -> Normalize:
    finite = maps[np.isfinite(maps)]
    low, high = np.quantile(finite, [0.001, 0.999]) if finite.size else (0, 1)
    reach = max(-low, high) or 1
    return Normalize(-reach, reach) if signed else Normalize(low, high)


def _add_geography(axes: Axes, scenes: Scenes, tracks: pd.DataFrame | None) -> None:
    grid, land = scenes.grid, scenes.land
    # Fixed now, so that a track that leaves the map does not widen it.
    axes.set(xlim=axes.get_xlim(), ylim=np.clip(axes.get_ylim(), -90, 90))
    if land is not None and min(grid.shape) > 1 and land.min() < 0.5 < land.max():
        axes.contour(grid.longitude, grid.latitude, land, [0.5], colors="black", linewidths=0.6)
    if tracks is not None:
        middle = np.mean(grid.longitude)
        for _, track in tracks.groupby([key for key in ("init", "number") if key in tracks]):
            east = (track.longitude.to_numpy() - middle + 180) % 360 - 180 + middle
            # A gap where the track leaves one side of the map and comes in at the other.
            jumps = np.flatnonzero(np.abs(np.diff(east)) > 180) + 1
            points = np.insert(np.column_stack([east, track.latitude]), jumps, np.nan, 0)
            axes.plot(*points.T, color="red", linewidth=1, marker=".", markersize=3)
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda x, _: _degrees(180 - (180 - x) % 360, "WE"))
    )
    axes.yaxis.set_major_formatter(FuncFormatter(lambda y, _: _degrees(y, "SN")))
    axes.locator_params(nbins=5, steps=[1, 2, 3, 5, 6, 9, 10])


def _degrees(angle: float, sides: str) -> str:
    return f"{abs(angle):g}°" + (sides[int(angle > 0)] if angle % 180 else "")
