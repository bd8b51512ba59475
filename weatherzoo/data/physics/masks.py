"""Points without a value, as data really marks them: by fill values, or by a mask that shifts."""

from collections.abc import Iterable

import numpy as np

from weatherzoo.domain.units import conversion
from weatherzoo.domain.variables import era5_units

# The last is netCDF's default.
FILL_VALUES = (
    *(-99, -99.9, -99.99, -999, -999.9, -9999, -9999.9, -32767, -32768, -99999, -9.99e8, -9e33),
    *(999, 9999, 32767, 99999, -1e20, 1e20, 9.999e20, -1e30, 1e30, 9.96921e36),
)
FEW = 0.03  # of the points outside a mask: by so many, two masks of one coast may differ


def without_fill_values(maps: np.ndarray, name: str, units: str, packing: float) -> np.ndarray:
    """Maps (…, row, column), as a file has them, with NaN for a fill value that is not declared.

    A fill value is a map's extreme, far from all its other values. In kelvin, so is 0.
    """
    in_kelvin = (unit := conversion(units or era5_units(name), "K")) and unit.is_identity
    fills, result = np.append(FILL_VALUES, [0] * bool(in_kelvin)), maps
    for extreme in (np.fmin, np.fmax):
        ends = extreme.reduce(maps, (-2, -1))
        is_fill = (abs(ends[..., None] - fills) <= abs(fills) * 1e-6 + packing).any(-1)
        for index in map(tuple, np.argwhere(is_fill)):
            end, points = float(ends[index]), maps[index] == ends[index]
            rest = maps[index][~points & ~np.isnan(maps[index])]
            nearest = abs(rest - end).min() if rest.size else np.inf if end <= -999 else 0
            if nearest > (abs(end) / 2 if abs(end) > 50 else 100):
                result = maps.astype(np.float64) if result is maps else result
                result[index][points] = np.nan
    return result


def placeholder_points(sst: np.ndarray) -> np.ndarray:
    """Where a map in K has the one value near 0 °C with which the IFS fills the land."""
    if np.isnan(sst).any():
        return np.zeros(sst.shape, bool)
    values, counts = np.unique(sst[abs(sst - 273.155) < 0.02], return_counts=True)
    if len(values) and max(2, sst.size / 200) <= counts.max() < sst.size:
        return abs(sst - values[counts.argmax()]) < 1e-4
    return np.zeros(sst.shape, bool)


def are_few(points: np.ndarray, mask: np.ndarray) -> bool:
    """Whether some points outside a mask are no more than another version of it might have."""
    return bool(mask.any() and points.sum() <= max(2, FEW * (~mask).sum()) < (~mask).sum())


def common_mask(gaps: Iterable[np.ndarray]) -> np.ndarray | None:
    """The points that are ever NaN, if the masks differ by few; else those that always are.

    A blank map has no mask, and if all are blank the result is None.
    """
    always = ever = None
    for points in gaps:
        if not points.all():
            always = points if always is None else always & points
            ever = points if ever is None else ever | points
    if always is None or ever is None:
        return None
    return ever if are_few(ever & ~always, always) else always


def fill_from_neighbours(values: np.ndarray, points: np.ndarray) -> None:
    """Give some points of a map the mean of the nearest square around each that has values."""
    known = values.copy()
    for row, column in np.argwhere(points).tolist():
        for reach in 2 ** np.arange(max(values.shape).bit_length() + 1):
            rows, columns = (slice(max(at - reach, 0), at + reach + 1) for at in (row, column))
            if not np.isnan(near := known[rows, columns]).all():
                values[row, column] = np.nanmean(near)
                break
