"""Refusing values that cannot be weather, or that are unlike what a model was trained on."""

import shlex
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from weatherzoo.data.readers.units import UNITS
from weatherzoo.domain.task import Channel, Task
from weatherzoo.domain.variables import lookup, short_name, units
from weatherzoo.errors import refuse

MAX_DEVIATIONS = 10  # of a map's root-mean-square distance from the training mean
MAX_LISTED = 12


def check_values(
    maps: np.ndarray, channels: Sequence[Channel], when: Sequence[str], static: bool = False
) -> None:
    """Refuse gaps and impossible values in (time, channel, latitude, longitude).

    `when` holds each time as the message should say it. A channel is listed for its first fault.
    """
    lows, highs = maps.min((2, 3)), maps.max((2, 3))
    problems, undefined = [], set()
    for index, channel in enumerate(channels):
        low, high = lows[:, index], highs[:, index]
        if not (finite := np.isfinite(low) & np.isfinite(high)).all():
            at = int(finite.argmin())
            problems.append(
                f"{_name(channel)}{when[at]} has NaN or infinity at "
                f"{(~np.isfinite(maps[at, index])).sum():,} of {maps[at, index].size:,} points."
            )
            if not lookup(channel.variable):  # the known ones have a value everywhere
                undefined.add(channel.variable)
        elif not (possible := _possible(channel, low, high)).all():
            at = int(possible.argmin())
            problems.append(_impossible(channel, when[at], maps[at, index]))
    advice = [_leave_out(undefined, channels, static)] if undefined else []
    refuse("The data has values that cannot be used", _shorten(problems) + advice)


def check_range(state: np.ndarray, task: Task, mean: np.ndarray, std: np.ndarray) -> None:
    """Refuse a state (…, channel, latitude, longitude) that is far outside a model's statistics."""
    state = np.asarray(state)
    problems = []
    for index, channel in enumerate(task.channels):
        centre, spread = float(mean[index]), float(std[index])
        near = partial(_near, channel, centre, spread)
        maps = state[..., index, :, :].reshape(-1, *state.shape[-2:])
        if (values := next((one for one in maps if not near(one)), None)) is not None:
            problems.append(
                f"{_name(channel)} runs from {values.min():.6g} to {values.max():.6g}, but the "
                f"model was trained on about {centre - 3 * spread:.6g} to "
                f"{centre + 3 * spread:.6g} {units(channel.variable)}".rstrip()
                + f".{_likely_unit(channel, values, near)}"
            )
    refuse("The data is far outside what the model was trained on", _shorten(problems))


def _leave_out(names: set[str], channels: Sequence[Channel], static: bool) -> str:
    """The way to train on an archive that also has fields such as SST, which is NaN over land."""
    lists: dict[str, list[str]] = {}
    for variable, level in channels:
        key = "static" if static else "surface" if level is None else "upper"
        lists.setdefault(key, []).append(variable)
    options = []
    for key, held in lists.items():
        if names.intersection(held):
            kept = dict.fromkeys(short_name(name) for name in held if name not in names)
            options += ["--set", f"task.{key}=[{','.join(kept)}]"]
    return (
        f"A model needs a value at every point. Fill the gaps in {', '.join(sorted(names))}, or "
        f"leave {'them' if len(names) > 1 else 'it'} out of training: {shlex.join(options)}"
    )


def _near(channel: Channel, centre: float, spread: float, values: np.ndarray) -> bool:
    humidity = channel.variable == "specific_humidity"
    if humidity and abs(values).mean() < centre / 50:
        return False  # all but zero is within a few deviations, so the distance would not tell
    # A short or regional training set understates the spread, most of all of humidity aloft.
    spread = max(spread, abs(centre) * (0.5 if humidity else 0.01))
    return bool(
        np.square(values - centre, dtype=np.float64).mean() <= (MAX_DEVIATIONS * spread) ** 2
    )


def _least_peak(channel: Channel) -> float:
    """What a map's highest value must reach: a pressure level lies at least so high."""
    if channel.variable != "geopotential" or not channel.level or channel.level > 900:
        return -np.inf
    return 287 * 185 * np.log(920 / channel.level)  # air at 185 K over a low of 920 hPa


def _possible(channel: Channel, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    least, most = known.limits if (known := lookup(channel.variable)) else (-np.inf, np.inf)
    return (low >= least) & (high <= most) & (high >= _least_peak(channel))


def _impossible(channel: Channel, when: str, values: np.ndarray) -> str:
    known = lookup(channel.variable)
    assert known is not None
    least, most = max(known.limits[0], _least_peak(channel)), known.limits[1]
    hint = _likely_unit(channel, values, lambda new: _possible(channel, new.min(), new.max()).all())
    return (
        f"{_name(channel)}{when} runs from {values.min():.6g} to {values.max():.6g}, outside the "
        f"physical limits of {least:.6g} to {most:.6g} {known.units}.{hint}"
    )


def _likely_unit(channel: Channel, values: np.ndarray, fits: Callable) -> str:
    for unit in UNITS.get(units(channel.variable), ())[1:]:
        if fits(unit.to_era5(values)):
            label = unit.label
            if channel.variable.startswith("geopotential") and unit.scale < 10:
                label += " in place of geopotential (or decametres, labelled as metres)"
            return f" It seems to be in {label}: correct the values or their units attribute."
    return ""


def _name(channel: Channel) -> str:
    short = str(channel)
    return short if short == channel.variable else f"{short} ({channel.variable})"


def _shorten(problems: list[str]) -> list[str]:
    rest = [problem.split()[0] for problem in problems[MAX_LISTED:]]
    return problems[:MAX_LISTED] + ([f"Likewise {', '.join(rest)}."] if rest else [])
