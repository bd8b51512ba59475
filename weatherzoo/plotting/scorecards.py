"""A comparison of forecasts at a glance: a cell for each field and lead."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle

from weatherzoo.keywords import checks_keywords
from weatherzoo.plotting.curves import lead_units
from weatherzoo.plotting.pictures import Picture, deliver, require_columns, style
from weatherzoo.tables.score_rows import field_names

SCORES = {"rmse": "RMSE", "crps": "CRPS", "acc": "1 − ACC", "brier": "Brier score"}
EDGES = (-50, -20, -10, -5, -2, -1, 1, 2, 5, 10, 20, 50)  # per cent
BLUES = ("#08519c", "#3182bd", "#6baed6", "#9ecae1", "#c6dbef", "#e7f0fa")
REDS = ("#fee9df", "#fcc4ad", "#fc9f80", "#f8714f", "#de2d26", "#a50f15")
MAX_WRITTEN = 20  # leads whose cells are large enough to hold their figures
MAX_INCHES = 60


@checks_keywords
@style
def plot_scorecard(
    scores: pd.DataFrame, out: str | Path | None = None, *, overwrite: bool = False
) -> Figure:
    """Draw by how many per cent each forecast's errors differ from the first forecast's.

    Each compared forecast, region and score gets a card with a cell for each field and lead. Blue
    is better and red is worse. A frame marks a difference that is significant at 95%.

    Args:
        scores: Rows of `weatherzoo.score` or `weatherzoo.evaluate`, called with `compare`.
        out: A `.png`, `.pdf` or `.svg` file to write.
        overwrite: Replace `out` if it exists.

    Returns:
        The Matplotlib figure.
    """
    require_columns(scores, ["forecast", "rmse_difference"], "weatherzoo.score with `compare`")
    first = scores.forecast.iloc[0]
    rows = scores.assign(field=field_names(scores))[scores.forecast != first]
    rows = rows[rows.lead_hours > 0] if rows.lead_hours.any() else rows
    labels = rows.forecast + (", " + rows.region if "region" in rows else "")
    labels += rows.trained_on.map({True: ", trained on", False: ""})
    groups = dict(list(rows.groupby(labels, sort=False)))
    names = [name for name in SCORES if rows.filter([f"{name}_difference"]).count().any()]
    leads, fields = np.unique(rows.lead_hours), list(rows.field.unique())

    cell = np.array([0.46, 0.3] if len(leads) <= MAX_WRITTEN else [0.16, 0.2])
    size = (cell * [len(leads), len(fields)] + 0.8) * [len(names), len(groups)] + [0.2, 1.5]
    figure = Picture(tuple(size.clip([6.4, 0], MAX_INCHES)))
    cards = figure.subplots(len(groups), len(names), squeeze=False)
    for (label, forecast_rows), line in zip(groups.items(), cards, strict=True):
        for name, axes in zip(names, line, strict=True):
            image = _draw_card(axes, forecast_rows, name, fields, leads)
            axes.set_title(f"{label}: {SCORES[name]}", fontsize=10)
    bar = figure.colorbar(
        image,
        ax=cards,
        location="bottom",
        ticks=EDGES,
        aspect=40,
        fraction=0.5,
        pad=0.15 / size[1],
        shrink=min(1, 5.5 / figure.get_figwidth()),
    )
    bar.ax.tick_params(labelsize=8)
    note = "A frame marks a difference that is significant at 95%."
    if rows.rmse_difference_low.isna().all():
        note = "The cases are too few to tell any difference from chance."
    elif rows.rmse_difference_low.isna().any():
        note += " Some leads have too few cases to test."
    bar.set_label(f"change in %: blue is better, red is worse\n{note}", fontsize=9)
    synthetic = ", on synthetic data" if scores.attrs.get("synthetic") else ""
    figure.suptitle(f"Errors against those of {first}{synthetic}", fontweight="bold")
    return deliver(figure, out, overwrite)


def _draw_card(
    axes: Axes, rows: pd.DataFrame, name: str, fields: list[str], leads: np.ndarray
) -> AxesImage:
    """Draw one score's change in per cent by field and lead, and frame the significant cells."""

    def card(values: pd.Series) -> np.ndarray:
        cells = values.set_axis(pd.MultiIndex.from_frame(rows[["field", "lead_hours"]]))
        return cells.unstack().reindex(index=fields, columns=leads).to_numpy(float)

    found, low, high = (card(rows[f"{name}_difference{end}"]) for end in ("", "_low", "_high"))
    # The CRPS of a single forecast is its mean absolute error.
    base = card(rows[name].fillna(rows.mae) if name == "crps" else rows[name]) - found
    with np.errstate(all="ignore"):
        change = (100 * found / (base - 1 if name == "acc" else base)).clip(-999, 999)
    colours = ListedColormap([*BLUES, "white", *REDS]).with_extremes(bad="0.85")
    norm = BoundaryNorm(EDGES, colours.N, extend="both")
    image = axes.imshow(change, colours, norm, aspect="auto", interpolation="nearest")

    is_significant = (low > 0) | (high < 0)
    frames = [Rectangle((x - 0.43, y - 0.41), 0.86, 0.82) for y, x in np.argwhere(is_significant)]
    axes.add_collection(
        PatchCollection(frames, facecolor="none", edgecolor="k", linewidth=0.9, zorder=3)
    )
    if len(leads) <= MAX_WRITTEN:
        for y, x in np.argwhere(np.isfinite(change)):
            decimals = 1 if abs(change[y, x]) < 9.95 else 0
            text = f"{change[y, x]:+z.{decimals}f}".replace("-", "−")
            ink = "white" if abs(change[y, x]) >= 20 else "black"
            axes.text(x, y, text, ha="center", va="center_baseline", fontsize=7.5, color=ink)

    hours, label = lead_units(leads[-1])
    ticks = np.flatnonzero(leads % hours == 0) if len(leads) > MAX_WRITTEN else np.array([], int)
    ticks = ticks if len(ticks) else np.arange(len(leads))
    ticks = ticks[:: 1 + (len(ticks) - 1) // MAX_WRITTEN]
    axes.set_xticks(ticks, [f"{lead / hours:.4g}" for lead in leads[ticks]])
    axes.set_yticks(range(len(fields)), fields)
    axes.hlines(np.arange(1, len(fields)) - 0.5, -0.5, len(leads) - 0.5, "white", linewidth=1)
    axes.vlines(np.arange(1, len(leads)) - 0.5, -0.5, len(fields) - 0.5, "white", linewidth=1)
    axes.tick_params(length=0, labelsize=8.5)
    axes.set_xlabel(label, fontsize=9)
    return image
