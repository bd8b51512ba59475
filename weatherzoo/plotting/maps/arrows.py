"""Arrows of the wind, on any projection."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.quiver import Quiver

from weatherzoo.data.forecasts.forecast import Forecast
from weatherzoo.data.forecasts.reference import frames_of
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.selection import Selection
from weatherzoo.domain.task import Channel
from weatherzoo.domain.variable_table import WINDS
from weatherzoo.errors import WeatherZooError
from weatherzoo.plotting.maps.basemap import INK
from weatherzoo.plotting.maps.projections import View

GAP = 0.24  # inches between arrows
KEYS = (1, 2, 5, 10, 20, 30, 50, 100)  # the speeds that the key's arrow may show, in m/s
NUDGE = 1e-4  # a step in degrees of arc, to find where east and north point on the map


class Arrows(NamedTuple):
    """The winds to draw as arrows on a map's panels, and the height that the key names."""

    label: str  # such as "at 10 m"
    winds: list[np.ndarray]  # (frame, 2, latitude, longitude) in m/s: the forecast's, the truth's


def winds_beside(channel: Channel, forecast: Forecast) -> list[Channel]:
    """Return the channels of the eastward and northward wind at a field's level.

    For a surface field, that is at 10 m, or at 100 m if the field is.
    """
    height = "100m" if channel.variable.startswith("100m") else "10m"
    names = [f"{height}_{name}" for name in WINDS] if channel.level is None else WINDS
    winds = [Channel(name, channel.level) for name in names]
    if not all(map(forecast.has, winds)):
        raise WeatherZooError(f"--wind needs {winds[0]} and {winds[1]} beside {channel}.")
    return winds


def read_arrows(
    forecast: Forecast,
    winds: Sequence[Channel],
    start: int,
    leads: np.ndarray,
    box: Selection,
    truth: xr.Dataset | None,
) -> Arrows:
    """Read the members' mean wind, and the truth's if given. `start` and `leads` are indices."""

    def mean(component: Channel, lead: int) -> np.ndarray:
        return forecast.read(component.variable, [component.level], [start], lead, box=box)[
            0, :, 0
        ].mean(0)

    by_panel = [np.array([[mean(component, lead) for component in winds] for lead in leads])]
    if truth is not None:
        valid = forecast.times[start] + forecast.leads[leads]
        parts = [
            frames_of(truth, component.variable, [component.level]).read(valid)
            for component in winds
        ]
        by_panel.append(np.concatenate(parts, 1))
    name, level = winds[0].variable, winds[0].level
    return Arrows(f"at {level:g} hPa" if level else f"at {name.partition('m')[0]} m", by_panel)


def draw_arrows(
    panels: Sequence[Axes], view: View, grid: Grid, arrows: Arrows
) -> list[tuple[Quiver, np.ndarray]]:
    """Draw arrows of the wind on the panels, all on one scale, with a key on the first.

    An arrow points to where the air is going on the map, and its length shows only the speed.
    Returns each panel's Quiver with its vectors (frame, 2, arrow), for an animation to update.
    """
    inches = panels[0].get_position().width * panels[0].figure.figure.get_figwidth()
    rows, columns, longitude = _evenly_spread(view, grid, inches / GAP)
    latitude = np.array(grid.latitude)[rows]
    here = view.project(longitude, latitude)
    east = view.project(longitude + NUDGE / np.cos(np.deg2rad(latitude)), latitude) - here
    north = view.project(longitude, latitude + NUDGE) - here
    winds = [components[..., rows, columns] for components in arrows.winds]
    speeds = [np.hypot(components[:, :1], components[:, 1:]) for components in winds]
    strong = np.quantile(np.nan_to_num(speeds[-1], posinf=0), 0.95) if len(rows) else 0
    key = min(KEYS, key=lambda choice: abs(choice - strong))
    across = min(inches / GAP, max(np.sqrt(len(rows) / view.tallness), 8))

    drawn = []
    for axes, wind, speed in zip(panels, winds, speeds, strict=False):
        moved = wind[:, :1] * east + wind[:, 1:] * north
        vectors = moved * speed / np.hypot(moved[:, :1], moved[:, 1:]).clip(1e-30)
        look: dict = {"angles": "xy", "scale_units": "width", "scale": max(key, strong) * across}
        look |= {"width": 0.016 / inches, "pivot": "middle", "color": INK, "zorder": 3.5}
        quiver = axes.quiver(*here, *vectors[0], gid="wind", **look)
        drawn.append((quiver, vectors))
    _add_key(panels[0], drawn[0][0], key, f"{key} m/s {arrows.label}")
    return drawn


def _add_key(axes: Axes, quiver: Quiver, speed: float, label: str) -> None:
    """Draw the arrows' key in the lower left corner, on a white plate as wide as its label."""
    plate = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 2}
    corner: dict = {"xycoords": "axes fraction", "textcoords": "offset points", "va": "bottom"}
    axes.annotate(f"\n{label}", (0, 0), (4, 4), fontsize=8, bbox=plate, zorder=6, **corner)
    width, height = axes.get_position().size * axes.figure.figure.get_size_inches()
    axes.quiverkey(quiver, 0.45 / width, 0.25 / height, speed, "", zorder=7)


def _evenly_spread(
    view: View, grid: Grid, across: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Choose the cells that get an arrow, so that the arrows are evenly spread on the page.

    The map is divided into squares, `across` of them in its width. Returns the row, column and
    longitude of the cell nearest the middle of each square.
    """
    columns, longitude = view.columns(grid)
    # A pole has no east, and an arrow on the map's edge would stick out.
    rows = np.flatnonzero(
        (np.array(grid.latitude) < view.north) & (np.array(grid.latitude) > view.south)
    )
    inside = np.flatnonzero((longitude > view.west) & (longitude < view.east))
    row, column = (indices.ravel() for indices in np.meshgrid(rows, inside))
    outline = view.outline() * [1, view.stretch]
    side = np.ptp(outline[:, 0]) / across
    points = view.project(longitude[column], np.array(grid.latitude)[row]).T * [1, view.stretch]
    square, within = np.divmod((points - outline.min(0)) / side, 1)
    order = np.argsort(np.square(within - 0.5).sum(1))
    chosen = order[np.unique((square @ [1, 1e6])[order], return_index=True)[1]]
    return row[chosen], columns[column[chosen]], longitude[column[chosen]]
