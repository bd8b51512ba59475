"""The formulas of the scores and of the spectra, in float64."""

from collections.abc import Sequence

import numpy as np

from weatherzoo.domain.grid import Grid
from weatherzoo.evaluation.events import Event
from weatherzoo.evaluation.scores.comparison import Maps
from weatherzoo.evaluation.scores.regions import Region
from weatherzoo.evaluation.sphere import RADIUS_KM

Terms = dict[str, np.ndarray]  # by column: what is averaged over initial times, as (time, level, …)

ROOTED = ("rmse", "persistence_rmse", "climatology_rmse", "spread")


class Errors:
    """The scores of one variable in one region. `events` has an event or None for each level."""

    def __init__(
        self, grid: Grid, region: Region, mask: np.ndarray, events: Sequence[Event | None]
    ) -> None:
        self._region, self._events = region, events
        areas = self._cells(grid.area_weights()[:, None] * ~mask)
        total = areas.sum(-1, keepdims=True)
        self._weights = areas / np.where(total > 0, total, np.nan)  # (level, cell)

    def terms(self, maps: Maps) -> Terms:
        members, truth, initial = map(self._cells, maps[:3])
        size = members.shape[1]
        errors = np.subtract(members, truth[:, None], dtype=np.float64)
        error = errors.mean(1) if size > 1 else errors[:, 0]
        terms = {
            "rmse": self._mean(error**2),
            "bias": self._mean(error),
            "mae": self._mean(np.abs(error)),
            "persistence_rmse": self._mean(np.subtract(initial, truth, dtype=np.float64) ** 2),
        }
        if maps.climate is not None:
            true_anomaly = np.subtract(truth, self._cells(maps.climate), dtype=np.float64)
            anomaly = true_anomaly + error
            terms["climatology_rmse"] = self._mean(true_anomaly**2)
            norm = np.sqrt(self._mean(anomaly**2) * terms["climatology_rmse"])
            with np.errstate(invalid="ignore"):  # undefined where there is no anomaly
                terms["acc"] = self._mean(anomaly * true_anomaly) / norm
        if size > 1:
            errors.sort(1)
            # Sorted, member i lies above i others and below the rest, so no pairs are needed.
            ranks = (2 * np.arange(size) - size + 1) / (size * (size - 1))
            pairs = np.einsum("tml,m->tl", self._mean(errors), ranks)
            terms["crps"] = self._mean(np.abs(errors)).mean(1) - pairs
            terms["spread"] = self._mean(errors.var(1, ddof=1))
            terms["rank_histogram"] = self._ranks(errors)
        if any(self._events):
            terms |= self._brier(members, truth, initial)
        return terms

    def _ranks(self, errors: np.ndarray) -> np.ndarray:
        """(time, level, rank): the share of the area where so many members lie below the truth.

        Where members equal the truth, as with no rain, the tied ranks share the cell evenly. That
        is the mean of all the ways to break the tie at random.
        """
        size = errors.shape[1]
        below, choices = (errors < 0).sum(1), (errors == 0).sum(1) + 1
        shares = np.empty((*below.shape[:2], size + 1))
        for time, level in np.ndindex(below.shape[:2]):
            first, count = below[time, level], choices[time, level]
            each = self._weights[level] / count
            steps = np.bincount(first, each, size + 2) - np.bincount(first + count, each, size + 2)
            shares[time, level] = steps.cumsum()[:-1].clip(0)
        return shares

    def _brier(self, members: np.ndarray, truth: np.ndarray, initial: np.ndarray) -> Terms:
        size = members.shape[1]
        chance, outcome, persisted = np.full((3, *truth.shape), np.nan)
        for level, event in enumerate(self._events):
            if event is not None:
                chance[:, level] = event.happens(members[:, :, level]).mean(1)
                outcome[:, level] = event.happens(truth[:, level])
                persisted[:, level] = event.happens(initial[:, level])
        persisted[np.isnan(initial)] = np.nan
        # The fair score takes off what sampling only so many members adds.
        sampling = chance * (1 - chance) / max(size - 1, 1)
        return {
            "brier": self._mean((chance - outcome) ** 2 - sampling),
            "persistence_brier": self._mean((persisted - outcome) ** 2),
            "frequency": self._mean(outcome),
        }

    def _cells(self, maps: np.ndarray) -> np.ndarray:
        return self._region.take(maps).reshape(*maps.shape[:-2], -1)

    def _mean(self, cells: np.ndarray) -> np.ndarray:
        return np.vecdot(cells, self._weights)


def finish(means: Terms) -> Terms:
    """Scores from the means of their terms. Roots and ratios come after the mean over times."""
    scores = {name: np.sqrt(mean) if name in ROOTED else mean for name, mean in means.items()}
    if "spread" in scores:
        size = scores["rank_histogram"].shape[-1] - 1
        rmse = np.where(scores["rmse"] > 0, scores["rmse"], np.nan)
        scores["spread_skill"] = np.sqrt((size + 1) / size) * scores["spread"] / rmse
    return scores


def energy(maps: np.ndarray, grid: Grid, region: Region) -> np.ndarray:
    """The zonal spectrum, along a last axis of wavenumbers, averaged over the region's rows.

    Over all wavenumbers, a row's energy sums to the integral of its square round the circle.
    """
    power = np.abs(np.fft.rfft(region.take(maps).astype(np.float64), norm="forward")) ** 2
    power[..., 1 : (maps.shape[-1] + 1) // 2] *= 2  # these stand for a negative wavenumber too
    latitude = np.deg2rad(grid.latitude)[region.rows]
    circumference = 2000 * np.pi * RADIUS_KM * np.cos(latitude)
    return circumference @ power / len(latitude)
