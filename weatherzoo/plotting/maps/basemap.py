"""What every map has besides its field: a frame, coasts, meridians and parallels."""

from functools import cache
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon
from matplotlib.patheffects import withStroke

from weatherzoo.plotting.charts import format_latitude, format_longitude
from weatherzoo.plotting.maps.projections import View

COASTLINE = Path(__file__).parents[2] / "assets" / "coastline.npz"
COASTLINE_STEP = 0.01  # degrees, to which its points are rounded
DETAILED_SPAN = 150  # degrees of longitude, up to which a map gets the finer coastline
GRATICULE_STEPS = (0.1, 0.25, 0.5, 1, 2, 5, 10, 20, 30, 60)  # degrees
INK = "#1c1c1c"
LABEL: dict = {"fontsize": 7.5, "color": "#555555"}
HALO: list = [withStroke(linewidth=1.6, foreground="white", alpha=0.85)]  # for text on a field


@cache
def coastline(scale: str) -> np.ndarray:
    """Load Natural Earth's coastline at the scale "50m" or "110m".

    The result is (2, point): longitudes and latitudes, with NaN between the lines.
    """
    with np.load(COASTLINE) as file:
        points = file[f"moves_{scale}"].cumsum(1) * COASTLINE_STEP
        return np.insert(points, file[f"ends_{scale}"], np.nan, 1)


def draw_basemap(axes: Axes, view: View) -> Polygon:
    """Draw a map's frame, coasts, meridians and parallels, and return the frame for clipping."""
    outline = view.outline()
    frame = Polygon(outline, fill=False, edgecolor=INK, linewidth=0.8, clip_on=False, zorder=5)
    axes.add_patch(frame)
    # The grey shows wherever the field has no value.
    axes.add_patch(Polygon(outline, facecolor="#d9d9d9", linewidth=0, zorder=0))
    (left, bottom), (right, top) = outline.min(0), outline.max(0)
    axes.set(xlim=(left, right), ylim=(bottom, top), aspect=view.stretch, frame_on=False)

    coast = view.line(*coastline("50m" if view.east - view.west <= DETAILED_SPAN else "110m"))
    axes.plot(*coast, color=INK, linewidth=0.55, zorder=3, clip_path=frame, gid="coast")

    meridians = _round_angles(view.west, view.east, 12 if view.pole and view.wraps else 6)
    parallels = _round_angles(
        view.south, view.north, 4 if view.pole else min(6, 20 * view.tallness)
    )
    parallels = parallels[np.abs(parallels) < 90]
    along, up = np.linspace(view.west, view.east, 181), np.linspace(view.south, view.north, 91)
    for line in (*((angle, up) for angle in meridians), *((along, angle) for angle in parallels)):
        axes.plot(*view.project(*line), color=INK, linewidth=0.3, alpha=0.25, zorder=2)

    if view.projection == "flat":
        axes.set_xticks(meridians, [format_longitude(angle) for angle in meridians])
        axes.set_yticks(parallels, [format_latitude(angle) for angle in parallels])
        axes.tick_params(length=2.5, labelsize=LABEL["fontsize"], labelcolor=LABEL["color"])
    else:
        axes.set(xticks=[], yticks=[])
        _label_edges(axes, view, meridians, parallels)
    return frame


def _round_angles(low: float, high: float, most: float) -> np.ndarray:
    """Choose round angles from `low` to `high` for grid lines, with at most `most` intervals."""
    step = next((size for size in GRATICULE_STEPS if high - low <= most * size + 1e-6), 90)
    return step * np.arange(np.ceil(low / step), np.floor(high / step) + 1)


def _label_edges(axes: Axes, view: View, meridians: np.ndarray, parallels: np.ndarray) -> None:
    """Label the meridians and parallels where they meet a curved frame, which has no ticks."""
    rim, inward = (view.north, -1) if view.pole < 0 else (view.south, 1)
    if view.wraps:
        # The seam's label would run into a polar map's title.
        meridians = meridians[np.abs(meridians - view.centre) < 179]
    for angle in meridians:
        end = view.project(angle, rim)
        outward = end - view.project(angle, rim + inward) if view.pole else np.array([0, -1])
        _label(axes, format_longitude(angle), end, outward)
    for angle in parallels:
        if not (view.pole and view.wraps):
            end = view.project(view.west, angle)
            along = view.project(view.west, angle + 0.1) - end
            _label(axes, format_latitude(angle), end, np.array([-along[1], along[0]]))
        elif angle != rim:
            x, y = view.project(view.centre + 180, angle)
            look: dict = LABEL | {
                "ha": "center",
                "va": "center",
                "fontsize": 6.5,
                "path_effects": HALO,
            }
            axes.text(x, y, format_latitude(angle), zorder=4, **look)


def _label(axes: Axes, text: str, point: np.ndarray, outward: np.ndarray) -> None:
    """Write a label just beyond a point of the frame, in the direction `outward`."""
    x, y = outward / np.hypot(*outward)
    axes.annotate(
        text,
        tuple(point),
        (4 * x, 4 * y),
        textcoords="offset points",
        ha=("right", "center", "left")[1 + int(np.sign(round(x, 1)))],
        va=("top", "center", "bottom")[1 + round(y)],
        annotation_clip=False,
        **LABEL,
    )
