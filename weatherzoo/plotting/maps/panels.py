"""One map in one pair of axes: a field's colours and isolines, with any tracks on top."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.contour import ContourSet

from weatherzoo.domain.grid import Grid
from weatherzoo.plotting.maps.basemap import DETAILED_SPAN, HALO, INK, draw_basemap
from weatherzoo.plotting.maps.colours import Scale, isolines
from weatherzoo.plotting.maps.projections import View, cell_edges

ISOLINE = "#3d4654"
TRACK = "#d7191c"
LABEL_GAP = 0.14  # inches


@dataclass
class Panel:
    axes: Axes
    view: View
    grid: Grid
    maps: np.ndarray  # (frame, latitude, longitude)
    scale: Scale
    cells: bool  # each cell in its own colour, in place of filled contours
    has_isolines: bool
    tracks: pd.DataFrame | None

    def __post_init__(self) -> None:
        self._frame = draw_basemap(self.axes, self.view)
        self._shown: list[Artist] = []
        if self.tracks is not None:
            keys = [key for key in ("init", "number") if key in self.tracks]
            for _, track in self.tracks.groupby(keys):
                self._mark(track, linewidth=1.2, marker=".", markersize=3.5, gid="track")

    def show(self, frame: int, valid: np.datetime64 | None) -> None:
        """Draw one frame, in place of the last."""
        for artist in self._shown:
            artist.remove()
        columns, longitude = self.view.columns(self.grid)
        values = self.maps[frame][:, columns]
        self._shown = (self._draw_cells if self.cells else self._draw_contours)(longitude, values)
        if self.tracks is not None and "time" in self.tracks:
            now = self.tracks[self.tracks.time == valid]
            ring = {"linestyle": "", "marker": "o", "markersize": 9, "fillstyle": "none"}
            self._shown += self._mark(now, markeredgewidth=1.4, gid="position", **ring)

    def _draw_cells(self, longitude: np.ndarray, values: np.ndarray) -> list[Artist]:
        corners = self.view.project(cell_edges(longitude), self.grid.latitude_edges()[:, None])
        colours = {"cmap": self.scale.colours, "norm": self.scale.norm}
        mesh = self.axes.pcolormesh(*corners, values, rasterized=True, gid="field", **colours)  # type: ignore[arg-type]
        mesh.set_clip_path(self._frame)
        return [mesh]

    def _draw_contours(self, longitude: np.ndarray, values: np.ndarray) -> list[Artist]:
        # A grid without a row at the pole is carried on to it, so that no hole is left there.
        latitude = np.r_[self.view.north, self.grid.latitude, self.view.south]
        values = np.pad(values, [(1, 1), (0, 0)], "edge")
        x, y = self.view.project(longitude, latitude[:, None])
        colours, norm, bands, _ = self.scale
        fill = self.axes.contourf(x, y, values, bands, cmap=colours, norm=norm, extend="both")
        fill.set(clip_path=self._frame, gid="field")
        if not self.has_isolines:
            return [fill]

        is_wide = self.view.east - self.view.west > DETAILED_SPAN
        levels = isolines(values, np.diff(bands).max(), every=2 if is_wide else 1)
        if not len(levels):
            return [fill]
        width = 0.35 if is_wide else 0.5
        lines = self.axes.contour(
            x, y, values, levels, colors=ISOLINE, linewidths=width, linestyles="solid"
        )
        lines.set(clip_path=self._frame, gid="isolines")
        if self.view.pole or not is_wide:
            self._label(lines)
        return [fill, lines]

    def _label(self, lines: ContourSet) -> None:
        """Matplotlib labels every line. Keep the labels that fit the frame and leave room."""
        taken = [text.get_window_extent() for text in self.axes.texts]
        frame = self._frame.get_path().transformed(self._frame.get_transform())
        for label in lines.clabel(fmt="%g", fontsize=6.5, inline=False, zorder=4):
            box = label.get_window_extent()
            fits = frame.contains_points(box.corners()).all()
            if fits and not box.padded(LABEL_GAP * self.axes.figure.dpi).count_overlaps(taken):
                taken.append(box)
                label.set(color=INK, path_effects=HALO)
            else:
                label.set_visible(False)

    def _mark(self, positions: pd.DataFrame, **look: object) -> list:
        points = self.view.line(positions.longitude.to_numpy(), positions.latitude.to_numpy())
        return self.axes.plot(*points, color=TRACK, zorder=4, clip_path=self._frame, **look)  # type: ignore[arg-type]
