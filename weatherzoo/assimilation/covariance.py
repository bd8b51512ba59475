"""Turn white noise into an increment, by the square root of the background's covariance B."""

import math

import numpy as np
import torch
from einops import einsum
from torch import Tensor, nn

from weatherzoo.domain.grid import Grid
from weatherzoo.domain.sphere import RADIUS_KM
from weatherzoo.domain.task import Channel, Task

DEPTH = 0.3  # the vertical length scale, in the logarithm of pressure: about 2.3 km
REACH = 4  # standard deviations, beyond which a Gaussian counts as zero


class CovarianceRoot(nn.Module):
    """Maps a control of `shape` to (frames, channel, latitude, longitude).

    A standard normal control gives each cell its channel's `amplitudes` as standard deviation, and
    two cells d km apart the correlation exp(-d² / 2 km²), along the chord. The control holds zonal
    waves on rings of latitude, so it has no seam. It has as many as the length scale needs or,
    where that is short for the grid, as many as the grid can tell apart.
    """

    amplitudes: Tensor
    between_frames: Tensor
    between_levels: Tensor
    between_rings: Tensor
    waves: Tensor
    directions: Tensor

    def __init__(
        self, task: Task, grid: Grid, amplitudes: np.ndarray, km: float, memory: float
    ) -> None:
        """Build the factors. Over `memory` hours, the correlation of two frames falls to 1/e."""
        super().__init__()
        channels = task.channels
        self._winds = _wind_pairs(channels)
        fields = channels + [
            Channel(f"axial {channels[u].variable}", channels[u].level) for u, _ in self._winds
        ]
        hours = task.step_hours * np.arange(task.frames)
        period = _period_on_grid(grid, km)
        rings = _rings(grid, km) if period is None else _rows(grid, km, period)
        turns = 1 if period is None else 360 / (period * _spacing(grid))  # of wave 1 in a circle
        phases = np.outer(turns * np.arange(rings.shape[-1]), np.deg2rad(grid.longitude))
        constants = {
            "amplitudes": amplitudes[:, None, None],
            "between_frames": _root(np.exp(-abs(hours[:, None] - hours) / memory)),
            "between_levels": _root(_vertical_correlation(fields)),
            "between_rings": rings,
            "waves": np.stack([np.cos(phases), np.sin(phases)], 1),
            "directions": _east_and_north(grid),
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.as_tensor(values, dtype=torch.float32))
        self.shape = (task.frames, len(fields), *rings.shape[1:], 2)

    def forward(self, control: Tensor) -> Tensor:
        x = einsum(self.between_frames, control, "t s, s c ring m phase -> t c ring m phase")
        x = einsum(self.between_levels, x, "c d, t d ring m phase -> t c ring m phase")
        x = einsum(self.between_rings, x, "lat ring m, t c ring m phase -> t c lat m phase")
        maps = list(einsum(x, self.waves, "t c lat m phase, m phase lon -> t c lat lon").unbind(1))
        count = len(self.amplitudes)
        # East and north turn round at a pole, so a smooth wind is a smooth vector in space.
        for (u, v), axial in zip(self._winds, maps[count:], strict=True):
            maps[u], maps[v] = (
                along[0] * maps[u] + along[1] * maps[v] + along[2] * axial
                for along in self.directions
            )
        return torch.stack(maps[:count], 1) * self.amplitudes


def control_size(task: Task, grid: Grid, km: float) -> int:
    """Count the values of a `CovarianceRoot`'s control, without building it."""
    period = _period_on_grid(grid, km)
    if period is None:
        rings, waves = len(_ring_latitudes(grid, km)[0]), _wave_count(km)
    else:
        rings, waves = grid.shape[0], period // 2 + 1
    fields = len(task.channels) + len(_wind_pairs(task.channels))
    return task.frames * fields * rings * waves * 2


def _width(km: float) -> float:
    """Return the width in radians of the Gaussian that B applies twice."""
    return km / RADIUS_KM / math.sqrt(2)


def _wave_count(km: float) -> int:
    return math.ceil(REACH / _width(km)) + 1


def _ring_latitudes(grid: Grid, km: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the rings within reach of the grid, in radians, and the area that each stands for."""
    sines, areas = np.polynomial.legendre.leggauss(math.ceil(math.pi / _width(km)))
    rows, rings, reach = np.deg2rad(grid.latitude), np.arcsin(sines), REACH * _width(km)
    is_near = (rings <= rows[0] + reach) & (rings >= rows[-1] - reach)
    return rings[is_near], areas[is_near]


def _spacing(grid: Grid) -> float:
    """Return the degrees between two columns."""
    if grid.wraps or grid.shape[1] == 1:
        return 360 / grid.shape[1]
    return (grid.longitude[-1] - grid.longitude[0]) / (grid.shape[1] - 1)


def _period_on_grid(grid: Grid, km: float) -> int | None:
    """Return the columns after which a control on the grid's own rows would repeat.

    A regional grid needs only so many more than its own that its two edges stay uncorrelated. The
    result is None unless such a control has under half the size of one on rings.
    """
    circle, spacing = 360 / _spacing(grid), _spacing(grid)
    radius = RADIUS_KM * math.cos(math.radians(max(map(abs, grid.latitude))))
    reach = math.ceil(math.degrees(2 * math.asin(min(1, REACH * km / (2 * radius)))) / spacing)
    if grid.shape[1] + 2 * reach <= circle:
        period = grid.shape[1] + reach
    elif abs(circle - round(circle)) < 0.01:
        period = round(circle)
    else:
        return None
    on_rings = len(_ring_latitudes(grid, km)[0]) * _wave_count(km)
    return period if 2 * grid.shape[0] * (period // 2 + 1) < on_rings else None


def _rows(grid: Grid, km: float, period: int) -> np.ndarray:
    """Return (latitude, row, wave), as `_rings` does, for a control on the grid's own rows.

    For each wave, this is the square root of its covariance between the rows.
    """
    rows, spacing = np.deg2rad(grid.latitude), math.radians(_spacing(grid))
    lags = np.arange(period)
    is_circle = period == round(2 * math.pi / spacing)
    apart = spacing * np.array([lags] if is_circle else [lags, period - lags])[:, None]
    wave = np.arange(period // 2 + 1)
    share = np.where((wave == 0) | (2 * wave == period), 1, 2) / period
    weights = np.empty((len(rows), len(rows), len(wave)), np.float32)
    for row, own in zip(rows, weights, strict=True):
        cosines = np.sin(row) * np.sin(rows)[:, None]
        cosines = cosines + np.cos(row) * np.cos(rows)[:, None] * np.cos(apart)
        correlations = np.exp((cosines - 1) * (RADIUS_KM / km) ** 2).sum(0)
        own[:] = np.fft.rfft(correlations).real * share
    for covariance in np.moveaxis(weights, -1, 0):
        root = _root(covariance.astype(np.float64))
        covariance[:] = np.where(abs(root) < 1e-9, 0, root)  # A CPU is slow on tiny numbers.
    return weights


def _rings(grid: Grid, km: float) -> np.ndarray:
    """Return (latitude, ring, wave): how much a zonal wave on a ring adds to that wave on a row."""
    rows, width, waves = np.deg2rad(grid.latitude), _width(km), _wave_count(km)
    rings, areas = _ring_latitudes(grid, km)
    around = np.cos(np.arange(2 * waves) * math.pi / waves)
    weights = np.empty((len(rows), len(rings), waves), np.float32)
    for row, own in zip(rows, weights, strict=True):
        cosines = np.sin(row) * np.sin(rings)[:, None] + np.outer(
            np.cos(row) * np.cos(rings), around
        )
        spectrum = np.fft.rfft(np.exp((cosines - 1) / width**2)).real[:, :waves]
        spectrum *= np.sqrt(np.outer(areas, 1 + (np.arange(waves) > 0)))
        spectrum /= np.linalg.norm(spectrum)
        own[:] = np.where(abs(spectrum) < 1e-9, 0, spectrum)  # A CPU is slow on tiny numbers.
    return weights


def _vertical_correlation(fields: list[Channel]) -> np.ndarray:
    """Correlate the levels of each variable. Only the model ties one variable to another."""
    heights = np.log([field.level or 1 for field in fields])
    names = np.array([field.variable for field in fields])
    return (names[:, None] == names) * np.exp(-(((heights[:, None] - heights) / DEPTH) ** 2) / 2)


def _root(matrix: np.ndarray) -> np.ndarray:
    """Take the symmetric square root of a covariance, and keep its zeros exact."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.sqrt(values.clip(0))) @ vectors.T * (matrix != 0)


def _wind_pairs(channels: list[Channel]) -> list[tuple[int, int]]:
    """List the positions of each eastward wind and its northward one among the channels."""
    northward = (
        Channel(
            channel.variable.replace("u_component_of_wind", "v_component_of_wind"), channel.level
        )
        for channel in channels
    )
    places = (
        (at, channels.index(channel)) for at, channel in enumerate(northward) if channel in channels
    )
    return [(u, v) for u, v in places if u != v]


def _east_and_north(grid: Grid) -> np.ndarray:
    """Return the two unit vectors at each cell, as (2, 3, latitude, longitude)."""
    lat, lon = np.deg2rad(np.meshgrid(grid.latitude, grid.longitude, indexing="ij"))
    east = [-np.sin(lon), np.cos(lon), np.zeros_like(lon)]
    return np.array([east, [-np.sin(lat) * np.cos(lon), -np.sin(lat) * np.sin(lon), np.cos(lat)]])
