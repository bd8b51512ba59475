"""Confidence intervals for differences between scores, from a circular block bootstrap."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from weatherzoo.domain.times import WEATHER_MEMORY

CONFIDENCE = 0.95
RESAMPLES = 2000

Limits = tuple[float | np.ndarray, float | np.ndarray]  # the least and the greatest possible value
ANY = -np.inf, np.inf


def block_length(times: np.ndarray, lead: np.timedelta64) -> int:
    """Return how many adjacent initial times are resampled together, since they err alike."""
    memory = max(lead, WEATHER_MEMORY) / np.median(np.diff(times))
    return int(np.ceil(max(memory, len(times) ** (1 / 3))))


def difference(
    terms: np.ndarray,
    base: np.ndarray,
    finish: Callable,
    times: np.ndarray,
    lead: np.timedelta64,
    limits: Limits = ANY,
) -> np.ndarray:
    """Compute the difference between two forecasts' scores, with its 95% confidence interval.

    `terms` and `base` are the two forecasts' terms, as (initial time, level). `finish` turns a mean
    of terms into a score, which lies within `limits`. Both are resampled at the same times, which
    takes out the weather that they share. The result is (3, level): the difference, and the lower
    and upper ends of the interval.
    """
    low, high = (limit - finish(base.mean(0)) for limit in limits)
    return interval(
        lambda ours, theirs: finish(ours) - finish(theirs), [terms, base], times, lead, (low, high)
    )


def interval(
    statistic: Callable,
    terms: list[np.ndarray],
    times: np.ndarray,
    lead: np.timedelta64,
    limits: Limits = ANY,
) -> np.ndarray:
    """Compute a statistic and the ends of its 95% confidence interval, as (3, level).

    `statistic` takes the mean over initial times of each of `terms`, which are (initial time,
    level). The ends are NaN unless the times hold two blocks, since one spell of weather says
    nothing of the others.
    """
    found = statistic(*(term.mean(0) for term in terms))
    if len(times) < 2 or len(times) < 2 * (length := block_length(times, lead)):
        return np.array([found, *np.full((2, len(found)), np.nan)])
    shares, widening = _resamples(len(times), length)
    deviations = widening[:, None] * (statistic(*(shares @ term for term in terms)) - found)
    reach = np.quantile(np.abs(deviations), CONFIDENCE, axis=0)
    return np.array([found, *np.clip([found - reach, found + reach], *limits)])


@lru_cache(maxsize=4)
def _resamples(count: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw the bootstrap's resamples of `count` initial times, in circular blocks of `length`.

    Returns each time's share in each resample, as (resample, time), and a factor for each resample.
    With few blocks a plain bootstrap is too sure of itself, so the factors widen it as Student's t
    widens the normal distribution.
    """
    random, blocks = np.random.default_rng(0), count / length
    firsts = random.integers(count, size=(RESAMPLES, int(np.ceil(blocks)), 1))
    drawn = (firsts + np.arange(length)).reshape(RESAMPLES, -1)[:, :count] % count
    shares = np.array([np.bincount(resample, minlength=count) for resample in drawn]) / count
    return shares, np.sqrt(blocks / random.chisquare(blocks - 1, RESAMPLES))
