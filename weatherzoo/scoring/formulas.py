"""The formulas of the scores and of the spectra, in float64.

They take NumPy's arrays or, so that a GPU can score what it forecasts, PyTorch's tensors.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from weatherzoo.data.forecasts.events import Event
from weatherzoo.data.physics.derived import library_of
from weatherzoo.domain.sphere import RADIUS_KM

Array: TypeAlias = Any  # an array or a tensor
Terms = dict[str, np.ndarray]  # by column: what is averaged over initial times, as (time, level, …)

ROOTED = ("rmse", "persistence_rmse", "climatology_rmse", "spread")
# The values that are worked on at once. A CPU is several times as fast within its cache.
CPU_VALUES, GPU_VALUES = 2**16, 2**25


class Values(NamedTuple):
    """What a forecast's scores are taken from. Each is (time, level, …).

    They must be finite even where they have no weight.
    """

    members: Array  # with one more axis, after time
    truth: Array
    initial: Array
    climate: Array | None


def shares(weights: np.ndarray) -> np.ndarray:
    """Scale weights to sum to 1 along the last axis. Where they are all 0, the result is NaN."""
    total = weights.sum(-1, keepdims=True)
    return weights / np.where(total > 0, total, np.nan)


def score_terms(values: Values, weights: Array, events: Sequence[Event | None]) -> Terms:
    """Compute the area means from which the scores follow, such as the mean squared error.

    The means are over the points along the last axis of `values`.

    `weights` are `shares` that broadcast to (time, level, point). `events` has an event or None
    for each level.
    """
    xp, (*others, points) = library_of(weights), values.members.shape
    length = max(2**10, (CPU_VALUES if xp is np else GPU_VALUES) // prod(others))
    length = min(length, 2**13) if xp is np else length  # beyond this, BLAS would start threads
    sums: dict[str, Array] = defaultdict(float)
    for first in range(0, points, length):
        some = slice(first, first + length)
        part = Values._make(None if maps is None else maps[..., some] for maps in values)
        for name, term in _sums(part, weights[..., some], events).items():
            sums[name] += term
    terms = {name: _on_host(total) for name, total in sums.items()}
    if "acc" in terms:
        with np.errstate(invalid="ignore"):  # undefined where there is no anomaly
            terms["acc"] /= np.sqrt(terms.pop("anomaly") * terms["climatology_rmse"])
    return terms


def _sums(values: Values, weights: Array, events: Sequence[Event | None]) -> dict[str, Array]:
    """Return what some of the points add to each term."""
    xp, size = library_of(weights), values.members.shape[1]
    dot, members = np.vecdot if xp is np else xp.linalg.vecdot, values.members.swapaxes(0, 1)
    if size > 1:
        members = np.sort(members, 0) if xp is np else members.sort(0).values
    truth = _double(values.truth)
    errors, change = _double(members), _double(values.initial)
    errors -= truth
    change -= truth
    error = errors.mean(0) if size > 1 else errors[0]
    sums = {
        "rmse": dot(error * error, weights),
        "bias": dot(error, weights),
        "mae": dot(abs(error), weights),
        "persistence_rmse": dot(change * change, weights),
    }
    if values.climate is not None:
        true_anomaly = truth - _double(values.climate)
        anomaly = true_anomaly + error
        sums["climatology_rmse"] = dot(true_anomaly * true_anomaly, weights)
        sums["anomaly"] = dot(anomaly * anomaly, weights)
        sums["acc"] = dot(anomaly * true_anomaly, weights)
    if size > 1:
        ranks = _double(xp.arange(size + 1, device=weights.device))[:, None, None]
        # Sorted, member i lies above i others and below the rest, so no pairs are needed.
        pairs = (2 * ranks[:-1] - size + 1) / (size - 1) * dot(errors, weights)
        sums["crps"] = (dot(abs(errors), weights) - pairs).mean(0)
        sums["spread"] = dot((errors - error) ** 2, weights).sum(0) / (size - 1)
        # Where members equal the truth, as with no rain, the tied ranks share the point evenly.
        # An even share is the mean of all the ways to break the tie at random.
        least, most = _double((errors < 0).sum(0)), _double((errors <= 0).sum(0))
        is_rank = (ranks[..., None] >= least) & (ranks[..., None] <= most)
        histogram = dot(_double(is_rank), weights / (most - least + 1))
        sums["rank_histogram"] = xp.moveaxis(histogram, 0, -1)
    if any(events):
        chance, outcome = _happens(members, events).mean(0), _happens(values.truth, events)
        persisted = xp.where(xp.isnan(change), change, _happens(values.initial, events))
        # The fair score takes off what sampling only so many members adds.
        sampling = chance * (1 - chance) / max(size - 1, 1)
        sums["brier"] = dot((chance - outcome) ** 2 - sampling, weights)
        sums["persistence_brier"] = dot((persisted - outcome) ** 2, weights)
        sums["frequency"] = dot(outcome, weights)
    return sums


def _happens(values: Array, events: Sequence[Event | None]) -> Array:
    """Return 1 or 0 for each of (…, level, point), and NaN on a level that has no event."""
    xp = library_of(values)
    result = xp.full_like(values, np.nan, dtype=xp.float64)
    for level, event in enumerate(events):
        if event is not None:
            result[..., level, :] = event.happens(values[..., level, :])
    return result


def finish(means: Terms) -> Terms:
    """Turn the means of the terms into scores. Roots and ratios come after the mean over times."""
    scores = {name: np.sqrt(mean) if name in ROOTED else mean for name, mean in means.items()}
    if "spread" in scores:
        size = scores["rank_histogram"].shape[-1] - 1
        rmse = np.where(scores["rmse"] > 0, scores["rmse"], np.nan)
        scores["spread_skill"] = np.sqrt((size + 1) / size) * scores["spread"] / rmse
    return scores


def energy(maps: Array, latitude: np.ndarray) -> np.ndarray:
    """Take the zonal spectrum of maps (…, row, column), averaged over the rows: (…, wavenumber).

    Over all wavenumbers, a row's energy sums to the integral of its square round the circle, in
    metres times the maps' unit squared. `latitude` is in degrees.
    """
    xp, (*others, rows, columns) = library_of(maps), maps.shape
    circumference = 2000 * np.pi * RADIUS_KM * np.cos(np.deg2rad(latitude))
    weights = xp.asarray(circumference / rows, device=maps.device)
    each, spectra = maps.reshape(-1, rows, columns), []
    count = max(1, (CPU_VALUES if xp is np else GPU_VALUES) // (rows * columns))
    for first in range(0, len(each), count):
        waves = xp.fft.rfft(_double(each[first : first + count]))
        parts = waves.view(xp.float64)  # The real and the imaginary parts take turns.
        parts *= parts
        spectra.append(weights @ parts)
    squares = _on_host(xp.concatenate(spectra))
    power = (squares[:, ::2] + squares[:, 1::2]) / columns**2
    power[:, 1 : (columns + 1) // 2] *= 2  # These stand for a negative wavenumber too.
    return power.reshape(*others, -1)


def _double(values: Array) -> Array:
    """Make a copy in float64."""
    xp = library_of(values)
    return xp.asarray(values, dtype=xp.float64, copy=True)


def _on_host(values: Array) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else values.cpu().numpy()
