"""A map's colour scale, and the values at which its isolines run."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Colormap, LinearSegmentedColormap, Normalize, from_levels_and_colors
from matplotlib.ticker import MaxNLocator

from weatherzoo.domain.variable_table import Chart
from weatherzoo.errors import WeatherZooError

ColourRange = str | Sequence[float]

STANDARD_PRESSURE = 1012  # hPa: the isobar nearest the standard atmosphere's
MAX_BANDS = 24
# Matplotlib's name for a colour bar's pointed ends, by whether values lie below and above it.
_EXTEND = {
    (False, False): "neither",
    (True, False): "min",
    (False, True): "max",
    (True, True): "both",
}


def _blend(*colours: str) -> Colormap:
    """Make a colour map that runs through these colours."""
    return LinearSegmentedColormap.from_list("weatherzoo", colours)


def _part(name: str, start: float, end: float) -> Colormap:
    """Cut the part from `start` to `end`, both between 0 and 1, out of a Matplotlib colour map."""
    return LinearSegmentedColormap.from_list(name, colormaps[name](np.linspace(start, end, 64)))


# No palette is so dark at either end that the coasts would be lost in it.
PALETTES = {
    "signed": _part("RdBu_r", 0.05, 0.95),
    "pressure": _blend(
        *("#8460b4", "#5f86cc", "#6bb5d6", "#b5e0e0", "#fbfaf0", "#fbe5a6", "#f6b866", "#e8833f"),
        "#c4502b",
    ),
    "heat": _part("RdYlBu_r", 0.03, 0.97),
    "moisture": _blend("#ffffff", "#d5efc0", "#7fcdbb", "#2f9fc4", "#3563b0", "#7a3fa0"),
    "plain": _blend("#ffffff", "#fdeaa8", "#f9b25c", "#e8693f", "#b8336a", "#6f2c8a"),
}


class Scale(NamedTuple):
    """A colour scale: how a map's values become colours."""

    colours: Colormap
    norm: Normalize
    bands: np.ndarray  # the edges of the bands of colour
    extend: str  # the ends beyond which there are values, as Matplotlib names them


def colour_scale(
    maps: Sequence[np.ndarray],
    chart: Chart,
    colours: str | Colormap | None = None,
    limits: ColourRange | None = None,
    banded: bool = True,
) -> Scale:
    """Make one colour scale for all the `maps`, in the chart's units.

    Without `limits`, the last of the maps sets them. That is the truth, so that a forecast that
    runs away stands out. The colours come in bands, unless `banded` is false.
    """
    low, high = _usual_limits(maps[-1], chart) if limits is None else _parse_limits(limits)
    bands = _bands(low, high, chart.contours)
    if limits is not None:
        bands = np.r_[low, bands[1:-1], high]
    below = any((values < bands[0]).any() for values in maps)
    above = any((values > bands[-1]).any() for values in maps)
    extend = _EXTEND[below, above]

    palette = PALETTES[chart.palette] if colours is None else _colour_map(colours)
    if not banded:
        return Scale(palette, Normalize(bands[0], bands[-1]), bands, extend)
    middles = (bands[1:] + bands[:-1]) / 2
    if below:
        middles = np.r_[bands[0], middles]
    if above:
        middles = np.r_[middles, bands[-1]]
    if colours is None and chart.palette == "pressure":
        shares = _about(middles, STANDARD_PRESSURE, min_reach=24)
    elif colours is None and chart.palette == "signed":
        shares = _about(middles, 0, min_reach=np.abs(middles).max())
        shares[np.abs(middles) < np.diff(bands).max() * 0.75] = 0.5  # noise about 0 stays blank
    else:
        shares = np.linspace(0, 1, len(middles))
    steps, norm = from_levels_and_colors(bands, palette(shares), extend)  # type: ignore[arg-type]
    # A value on an outer edge, such as no rain or a chance of 100%, would have no colour.
    ends = {"under": palette(shares[0]), "over": palette(shares[-1])}
    return Scale(steps.with_extremes(**ends), norm, bands, extend)


def isolines(values: np.ndarray, interval: float, every: int) -> np.ndarray:
    """List the values at which to draw isolines: the multiples of `every` times `interval`.

    They span all of a map's values, also those beyond the colour scale.
    """
    step = interval * every
    finite = values[np.isfinite(values)]
    if not finite.size:
        return np.array([])
    first, last = np.ceil(finite.min() / step), np.floor(finite.max() / step)
    # A forecast that has run away would need millions of lines.
    return step * np.arange(first, last + 1) if last - first < 20 * MAX_BANDS else np.array([])


def _about(values: np.ndarray, centre: float, min_reach: float) -> np.ndarray:
    """Place ascending values between 0 and 1 on a diverging palette whose middle is `centre`.

    Each half of the palette spans at least `min_reach`.
    """
    ends = min(values[0], centre - min_reach), max(values[-1], centre + min_reach)
    return np.interp(values, [ends[0], centre, ends[1]], [0, 0.5, 1])


def _usual_limits(maps: np.ndarray, chart: Chart) -> tuple[float, float]:
    """Choose the ends of a colour scale that holds 99.8% of the values, about 0 if it is signed."""
    finite = maps[np.isfinite(maps)]
    if not finite.size:
        return 0, 1
    # A few extreme cells must not wash out the rest, unless they are all that there is to see.
    for share in (0.001, 0):
        low, high = np.quantile(finite, [share, 1 - share]).tolist()
        if chart.palette == "signed":
            low, high = min(low, -high), max(high, -low)
        if low < high:
            return low, high
    return (low, low + 1) if low >= 0 and chart.palette != "signed" else (low - 1, high + 1)


def _bands(low: float, high: float, interval: float | None) -> np.ndarray:
    """Choose round edges for the bands of colour from `low` to `high`.

    They are the field's usual `interval` apart, doubled or halved until their number suits.
    """
    if interval is None:
        return np.asarray(MaxNLocator(16, steps=[1, 2, 5, 10]).tick_values(low, high))
    count = (high - low) / interval
    doublings = max(np.ceil(np.log2(count / MAX_BANDS)), min(0, np.floor(np.log2(count / 6))))
    step = interval * 2**doublings
    return step * np.arange(np.floor(low / step), np.ceil(high / step) + 1)


def _parse_limits(limits: ColourRange) -> tuple[float, float]:
    """Read the two ends of a colour scale, from two numbers or the text `LOW,HIGH`."""
    try:
        low, high = map(float, limits.split(",") if isinstance(limits, str) else limits)
        if -np.inf < low < high < np.inf:
            return low, high
    except (ValueError, TypeError):
        pass
    raise WeatherZooError(
        f"'{limits}' are not limits. Write low,high in the map's units, like 960,1040."
    )


def _colour_map(colours: str | Colormap) -> Colormap:
    """Look up a Matplotlib colour map, and answer an unknown name with the nearest ones."""
    if isinstance(colours, str) and colours not in colormaps:
        close = get_close_matches(colours, list(colormaps)) or ["viridis", "RdBu_r"]
        raise WeatherZooError(f"Matplotlib has no colour map '{colours}'. Try {', '.join(close)}.")
    return colormaps.get_cmap(colours)
