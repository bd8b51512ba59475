"""Find the points without a value, which data marks by fill values or by a mask that shifts."""

from collections.abc import Iterable, Iterator

import numpy as np

from weatherzoo.domain.limits import can_be_weather, looks_like_fill, stands_apart
from weatherzoo.domain.task import Channel
from weatherzoo.domain.units import Unit, conversion
from weatherzoo.domain.variables import era5_units, is_column

FEW = 0.03  # Two masks of one coast may differ by this share of the points outside them.
HIGHEST_GROUND = 400  # hPa. No level above this meets the ground on a model's grid.


def without_fill_values(
    maps: np.ndarray, name: str, levels: np.ndarray | None, units: str, unit: Unit, packing: float
) -> np.ndarray:
    """Replace the fill values that a file does not declare with NaN.

    `maps` are (…, level, row, column) in the file's `units`, and `unit` brings them to ERA5's. A
    fill value is a map's extreme, far from its other values, and no weather. 0 K is one too.
    """
    result = maps
    for ends, is_suspect in _extremes(maps, name, levels, units, unit, packing):
        for index in map(tuple, np.argwhere(is_suspect)):
            points = maps[index] == ends[index]
            if stands_apart(float(ends[index]), maps[index][~points & ~np.isnan(maps[index])]):
                result = maps.astype(np.float64) if result is maps else result
                result[index][points] = np.nan
    return result


def may_have_fill_values(
    cells: np.ndarray, name: str, levels: np.ndarray | None, units: str, unit: Unit, packing: float
) -> np.ndarray:
    """Tell for each part of a map whether `without_fill_values` could change any of its cells."""
    extremes = _extremes(cells, name, levels, units, unit, packing)
    return np.any([is_suspect for _, is_suspect in extremes], 0)


def _extremes(
    maps: np.ndarray, name: str, levels: np.ndarray | None, units: str, unit: Unit, packing: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the maps' least and then greatest values, and which of those may be fill values."""
    to_kelvin = conversion(units or era5_units(name), "K")
    for extreme in (np.fmin, np.fmax):
        ends = extreme.reduce(maps, (-2, -1))
        is_suspect = looks_like_fill(ends, packing)
        if is_suspect.any():
            is_suspect &= ~can_be_weather(name, levels, ends, unit.convert(ends))
        if to_kelvin is not None and to_kelvin.is_identity:
            is_suspect |= abs(ends) <= packing
        yield ends, is_suspect


def placeholder_points(sst: np.ndarray) -> np.ndarray:
    """Where a map in K has the one value near 0 °C with which the IFS fills the land."""
    if np.isnan(sst).any():
        return np.zeros(sst.shape, bool)
    values, counts = np.unique(sst[abs(sst - 273.155) < 0.02], return_counts=True)
    if len(values) and max(2, sst.size / 200) <= counts.max() < sst.size:
        return abs(sst - values[counts.argmax()]) < 1e-4
    return np.zeros(sst.shape, bool)


def are_few(points: np.ndarray, mask: np.ndarray) -> bool:
    """Whether some points outside a mask are so few that another version of it might hold them."""
    return bool(mask.any() and points.sum() <= max(2, FEW * (~mask).sum()) < (~mask).sum())


def may_lie_below_ground(channel: Channel) -> bool:
    """Whether a channel needs a level that some reanalyses leave empty under high ground."""
    if channel.level is None:
        return channel.variable == "thickness" or is_column(channel.variable)
    return channel.level >= HIGHEST_GROUND


def common_mask(gaps: Iterable[np.ndarray], may_move: bool = False) -> np.ndarray | None:
    """One mask for several maps, from where each of them is NaN.

    It holds the points that are ever NaN if the masks differ by few, and else those that always
    are. A mask that `may_move`, as the ground does with the surface pressure, may differ by many.
    A blank map has no mask, and if all are blank the result is None.
    """
    always = ever = None
    for points in gaps:
        if not points.all():
            always = points if always is None else always & points
            ever = points if ever is None else ever | points
    if always is None or ever is None:
        return None
    return ever if (may_move and always.any()) or are_few(ever & ~always, always) else always


def fill_from_neighbours(values: np.ndarray, points: np.ndarray) -> None:
    """Give some points of a map the mean of the nearest square around each that has values."""
    known = values.copy()
    for row, column in np.argwhere(points).tolist():
        for reach in 2 ** np.arange(max(values.shape).bit_length() + 1):
            rows, columns = (slice(max(at - reach, 0), at + reach + 1) for at in (row, column))
            if not np.isnan(near := known[rows, columns]).all():
                values[row, column] = np.nanmean(near)
                break
