"""The scores' formulas, as running sums in float64."""

from collections import defaultdict

import numpy as np

_ROOTED = ("rmse", "persistence_rmse", "spread")  # the root comes after the mean over times


class Sums:
    """One lead of one variable. Maps are (time, level, latitude, longitude)."""

    def __init__(self, row_weights: np.ndarray) -> None:
        self._weights = row_weights / row_weights.sum()
        self._totals: dict[str, np.ndarray | float] = defaultdict(float)
        self.count = 0

    def add(
        self,
        members: np.ndarray,
        truth: np.ndarray,
        initial: np.ndarray,
        climate: np.ndarray | None = None,
    ) -> None:
        """`members` has one more axis than the others, after time."""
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
            seen = np.subtract(truth, climate, dtype=np.float64)
            said = seen + error
            norm = np.sqrt(self._mean_product(said, said) * self._mean_product(seen, seen))
            with np.errstate(invalid="ignore"):  # undefined where there is no anomaly
                terms["acc"] = self._mean_product(said, seen) / norm
        if size > 1:
            errors.sort(1)
            # In order, member i lies above i others and below the rest: no pairs are needed.
            ranks = (2 * np.arange(size) - size + 1) / (size * (size - 1))
            pairs = np.einsum("tml,m->tl", self._mean(errors), ranks)
            terms["crps"] = self._mean(np.abs(errors)).mean(1) - pairs
            terms["spread"] = self._mean(errors.var(1, ddof=1))
        for name, values in terms.items():
            self._totals[name] += values.sum(0)
        self.count += len(truth)

    def scores(self) -> dict[str, np.ndarray]:
        """Each score, by level."""
        means = {name: np.divide(total, self.count) for name, total in self._totals.items()}
        return {name: np.sqrt(mean) if name in _ROOTED else mean for name, mean in means.items()}

    def _mean(self, maps: np.ndarray) -> np.ndarray:
        return maps.mean(-1) @ self._weights

    def _mean_product(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.einsum("...x,...x->...", one, other) @ self._weights / one.shape[-1]
