"""How far a difference between two forecasts' scores could be chance."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from weatherzoo.domain.times import WEATHER_MEMORY

CONFIDENCE = 0.95
RESAMPLES = 2000

Limits = tuple[float | np.ndarray, float | np.ndarray]  # the least and the most that can be
ANY = -np.inf, np.inf


def block_length(times: np.ndarray, lead: np.timedelta64) -> int:
    """How many initial times are resampled together, since neighbours' errors are alike."""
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
    """The difference of two scores and the two ends of its interval, as (3, level).

    `terms` and `base` are (initial time, level), and `finish` turns a mean of them into a score,
    which lies within `limits`. Both are resampled at the same times, which takes out the weather
    that they share.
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
    """A function of the means of several (initial time, level), and the ends of its interval.

    The ends are NaN unless the times hold two spells of weather: one says nothing of the others.
    """
    found = statistic(*(one.mean(0) for one in terms))
    if len(times) < 2 or len(times) < 2 * (length := block_length(times, lead)):
        return np.array([found, *np.full((2, len(found)), np.nan)])
    shares, widening = _resamples(len(times), length)
    deviations = widening[:, None] * (statistic(*(shares @ one for one in terms)) - found)
    reach = np.quantile(np.abs(deviations), CONFIDENCE, axis=0)
    return np.array([found, *np.clip([found - reach, found + reach], *limits)])


@lru_cache(maxsize=4)
def _resamples(count: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Each initial time's share in each resample of circular blocks, and a factor for each.

    With few blocks a plain bootstrap is too sure of itself. The factors widen it as Student's t
    widens the normal distribution.
    """
    random, blocks = np.random.default_rng(0), count / length
    firsts = random.integers(count, size=(RESAMPLES, int(np.ceil(blocks)), 1))
    drawn = (firsts + np.arange(length)).reshape(RESAMPLES, -1)[:, :count] % count
    shares = np.array([np.bincount(one, minlength=count) for one in drawn]) / count
    return shares, np.sqrt(blocks / random.chisquare(blocks - 1, RESAMPLES))
