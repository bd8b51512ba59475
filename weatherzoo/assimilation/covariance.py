"""The background's error covariance B, as its square root: from white noise to an increment."""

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
    waves on rings of latitude, so it has no seam, and its size does not grow with the grid's.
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
        """Over `memory` hours, the correlation of two input frames falls by 1/e."""
        super().__init__()
        channels = task.channels
        self._winds = _wind_pairs(channels)
        fields = channels + [
            Channel(f"axial {channels[u].variable}", channels[u].level) for u, _ in self._winds
        ]
        hours = task.step_hours * np.arange(task.frames)
        rings = _rings(grid, km)
        phases = np.outer(np.arange(rings.shape[-1]), np.deg2rad(grid.longitude))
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


def _rings(grid: Grid, km: float) -> np.ndarray:
    """(latitude, ring, wave): how much a zonal wave on a ring adds to that wave on a row."""
    width = km / RADIUS_KM / math.sqrt(2)  # a Gaussian's, in radians, which B applies twice
    sines, areas = np.polynomial.legendre.leggauss(math.ceil(math.pi / width))
    rows, rings = np.deg2rad(grid.latitude), np.arcsin(sines)
    is_near = (rings <= rows[0] + REACH * width) & (rings >= rows[-1] - REACH * width)
    rings, areas = rings[is_near], areas[is_near]
    waves = math.ceil(REACH / width) + 1
    around = np.cos(np.arange(2 * waves) * math.pi / waves)
    weights = np.empty((len(rows), len(rings), waves), np.float32)
    for row, own in zip(rows, weights, strict=True):
        cosines = np.sin(row) * np.sin(rings)[:, None] + np.outer(
            np.cos(row) * np.cos(rings), around
        )
        spectrum = np.fft.rfft(np.exp((cosines - 1) / width**2)).real[:, :waves]
        spectrum *= np.sqrt(np.outer(areas, 1 + (np.arange(waves) > 0)))
        spectrum /= np.linalg.norm(spectrum)
        own[:] = np.where(abs(spectrum) < 1e-9, 0, spectrum)  # a CPU is slow on tiny numbers
    return weights


def _vertical_correlation(fields: list[Channel]) -> np.ndarray:
    """Between the levels of one variable. Only the model ties one variable to another."""
    heights = np.log([one.level or 1 for one in fields])
    names = np.array([one.variable for one in fields])
    return (names[:, None] == names) * np.exp(-(((heights[:, None] - heights) / DEPTH) ** 2) / 2)


def _root(matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.sqrt(values.clip(0))) @ vectors.T * (matrix != 0)


def _wind_pairs(channels: list[Channel]) -> list[tuple[int, int]]:
    """The places of each eastward wind and its northward one."""
    northward = (
        Channel(one.variable.replace("u_component_of_wind", "v_component_of_wind"), one.level)
        for one in channels
    )
    places = ((at, channels.index(one)) for at, one in enumerate(northward) if one in channels)
    return [(u, v) for u, v in places if u != v]


def _east_and_north(grid: Grid) -> np.ndarray:
    """The two unit vectors at each cell, as (2, 3, latitude, longitude)."""
    lat, lon = np.deg2rad(np.meshgrid(grid.latitude, grid.longitude, indexing="ij"))
    east = [-np.sin(lon), np.cos(lon), np.zeros_like(lon)]
    return np.array([east, [-np.sin(lat) * np.cos(lon), -np.sin(lat) * np.sin(lon), np.cos(lat)]])
