"""The formulas of the scores and of the spectra, as running sums in float64."""

from abc import ABC, abstractmethod
from collections import defaultdict

import numpy as np

from weatherzoo.domain.grid import Grid
from weatherzoo.evaluation.scores.comparison import Maps
from weatherzoo.evaluation.scores.regions import Region
from weatherzoo.evaluation.sphere import RADIUS_KM

_ROOTED = ("rmse", "persistence_rmse", "spread")  # the root comes after the mean over times


class Sums(ABC):
    """Means over the initial times, for one lead of one variable in one region."""

    def __init__(self, grid: Grid, region: Region) -> None:
        self._grid, self._region = grid, region
        self._totals: dict[str, np.ndarray | float] = defaultdict(float)
        self.count = 0

    def add(self, maps: Maps) -> None:
        inside = Maps._make(None if one is None else self._region.take(one) for one in maps)
        for name, values in self._terms(inside).items():
            self._totals[name] += values.sum(0)
        self.count += len(maps.truth)

    def columns(self) -> dict[str, np.ndarray]:
        """Each result, with the level as its first axis."""
        return {name: np.divide(total, self.count) for name, total in self._totals.items()}

    @abstractmethod
    def _terms(self, maps: Maps) -> dict[str, np.ndarray]:
        """What is averaged, as (time, level, …)."""


class Errors(Sums):
    def __init__(self, grid: Grid, region: Region) -> None:
        super().__init__(grid, region)
        areas = grid.area_weights()[region.rows]
        self._weights = areas / areas.sum()

    def _terms(self, maps: Maps) -> dict[str, np.ndarray]:
        members, truth, initial, climate = maps
        size = members.shape[1]
        errors = np.subtract(members, truth[:, None], dtype=np.float64)
        error = errors.mean(1) if size > 1 else errors[:, 0]
        change = np.subtract(initial, truth, dtype=np.float64)
        terms = {
            "rmse": self._mean_product(error, error),
            "bias": self._mean(error),
            "mae": self._mean(np.abs(error)),
            "persistence_rmse": self._mean_product(change, change),
        }
        if climate is not None:
            true_anomaly = np.subtract(truth, climate, dtype=np.float64)
            anomaly = true_anomaly + error
            norm = np.sqrt(
                self._mean_product(anomaly, anomaly)
                * self._mean_product(true_anomaly, true_anomaly)
            )
            with np.errstate(invalid="ignore"):  # undefined where there is no anomaly
                terms["acc"] = self._mean_product(anomaly, true_anomaly) / norm
        if size > 1:
            errors.sort(1)
            # In order, member i lies above i others and below the rest: no pairs are needed.
            ranks = (2 * np.arange(size) - size + 1) / (size * (size - 1))
            pairs = np.einsum("tml,m->tl", self._mean(errors), ranks)
            terms["crps"] = self._mean(np.abs(errors)).mean(1) - pairs
            terms["spread"] = self._mean(errors.var(1, ddof=1))
        return terms

    def columns(self) -> dict[str, np.ndarray]:
        means = super().columns()
        return {name: np.sqrt(mean) if name in _ROOTED else mean for name, mean in means.items()}

    def _mean(self, maps: np.ndarray) -> np.ndarray:
        return maps.mean(-1) @ self._weights

    def _mean_product(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.einsum("...x,...x->...", one, other) @ self._weights / one.shape[-1]


class Spectra(Sums):
    def _terms(self, maps: Maps) -> dict[str, np.ndarray]:
        # The members' own spectra, since their mean is smooth on purpose.
        return {
            "energy": self._energy(maps.members).mean(1),
            "truth_energy": self._energy(maps.truth),
        }

    def columns(self) -> dict[str, np.ndarray]:
        means = super().columns()
        return {"wavenumber": np.indices(means["energy"].shape)[1]} | means

    def _energy(self, maps: np.ndarray) -> np.ndarray:
        """Over all wavenumbers, a row's energy sums to the integral of its square round it."""
        power = np.abs(np.fft.rfft(maps.astype(np.float64), norm="forward")) ** 2
        power[..., 1 : (maps.shape[-1] + 1) // 2] *= 2  # those that have a negative twin
        latitude = np.deg2rad(self._grid.latitude)[self._region.rows]
        circumference = 2000 * np.pi * RADIUS_KM * np.cos(latitude)
        return circumference @ power / len(latitude)
