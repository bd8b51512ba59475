"""One map in one pair of axes: a field's colours and isolines, with any tracks on top."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.contour import ContourSet
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from weatherzoo.domain.grid import Grid, cell_edges
from weatherzoo.plotting.maps.basemap import DETAILED_SPAN, HALO, INK, draw_basemap
from weatherzoo.plotting.maps.colours import Scale, isolines
from weatherzoo.plotting.maps.projections import View
from weatherzoo.plotting.maps.tracks import TrackSet

ISOLINE = "#3d4654"
FEW_TRACKS = 3  # of one file; more are drawn thinner, so that the field shows through
BOLD: dict = {
    "linewidth": 1.6,
    "marker": ".",
    "markersize": 5,
    "path_effects": [withStroke(linewidth=2.8, foreground="white", alpha=0.7)],
}
THIN: dict = {"linewidth": 0.7, "marker": ".", "markersize": 1.5, "alpha": 0.8}
LABEL_GAP = 0.14  # inches


@dataclass
class Panel:
    """Draws one field on one Matplotlib axes, a frame at a time, over the basemap."""

    axes: Axes
    view: View
    grid: Grid
    maps: np.ndarray  # (frame, latitude, longitude)
    scale: Scale
    cells: bool  # each cell in its own colour, in place of filled contours
    has_isolines: bool
    tracks: Sequence[TrackSet]

    def __post_init__(self) -> None:
        self._frame = draw_basemap(self.axes, self.view)
        self._shown: list[Artist] = []
        self._looks: list[dict] = []
        for tracks in self.tracks:
            lines = tracks.each()
            look = (BOLD if len(lines) <= FEW_TRACKS else THIN) | {"color": tracks.colour}
            self._looks.append(look)
            for track in lines:
                self._mark(track, gid="track", **look)

    def name_tracks(self) -> None:
        """Add a legend that names each file of tracks."""
        lines = [Line2D([], [], **look) for look in self._looks]
        labels = [tracks.label for tracks in self.tracks]
        legend = self.axes.legend(lines, labels, loc="upper left", fontsize=8, framealpha=0.9)
        legend.set(zorder=6, in_layout=False)

    def show(self, frame: int, valid: np.datetime64 | None) -> None:
        """Draw one frame in place of the last, with a ring on each track at the `valid` time."""
        for artist in self._shown:
            artist.remove()
        columns, longitude = self.view.columns(self.grid)
        values = self.maps[frame][:, columns]
        self._shown = (self._draw_cells if self.cells else self._draw_contours)(longitude, values)
        for tracks, look in zip(self.tracks, self._looks, strict=True):
            if "time" in tracks.rows:
                now = tracks.rows[tracks.rows.time == valid].dropna(subset="latitude")
                ring = {"linestyle": "", "marker": "o", "fillstyle": "none", "color": tracks.colour}
                ring |= {"markersize": 3 + 4 * look["linewidth"], "mew": look["linewidth"]}
                self._shown += self._mark(now, gid="position", **ring)

    def _draw_cells(self, longitude: np.ndarray, values: np.ndarray) -> list[Artist]:
        """Draw each cell in its own colour, and return the artists that were added."""
        corners = self.view.project(cell_edges(longitude), self.grid.latitude_edges()[:, None])
        colours = {"cmap": self.scale.colours, "norm": self.scale.norm}
        mesh = self.axes.pcolormesh(*corners, values, rasterized=True, gid="field", **colours)  # type: ignore[arg-type]
        mesh.set_clip_path(self._frame)
        return [mesh]

    def _draw_contours(self, longitude: np.ndarray, values: np.ndarray) -> list[Artist]:
        """Draw filled contours and any isolines, and return the artists that were added."""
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
        """Label the isolines, and hide the labels that cross the frame or crowd another."""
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
        """Plot positions on the map as a line or as markers, and return the artists."""
        points = self.view.line(positions.longitude.to_numpy(), positions.latitude.to_numpy())
        return self.axes.plot(*points, zorder=4, clip_path=self._frame, **look)  # type: ignore[arg-type]
