"""Refuse values that cannot be weather, or that are unlike what a model was trained on."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np

from weatherzoo.data.physics.masks import FEW
from weatherzoo.domain.limits import is_outside, least_peak, limits_of
from weatherzoo.domain.task import Channel, Role
from weatherzoo.domain.units import SAME, Unit, conversion
from weatherzoo.domain.variable_table import SOLAR
from weatherzoo.domain.variables import accumulation_hours, era5_units, is_basic, quantity
from weatherzoo.errors import WeatherZooError, refuse

MAX_DEVIATIONS = 10  # of a map's root-mean-square distance from the training mean
MAX_LISTED = 12
_HUGE = np.finfo(np.float32).max

# By ERA5's unit, those that values may be in by mistake, with their names in messages.
_MISTAKES = {
    "m2 s-2": {"m": "metres of height", "dam": "decametres of height"},
    "Pa": {"hPa": "hPa", "kPa": "kPa"},
    "K": {"°C": "°C"},
    "kg kg-1": {"g/kg": "g/kg"},
    "m s-1": {"knots": "knots", "km/h": "km/h"},
    "Pa s-1": {"hPa/s": "hPa/s"},
    "%": {"1": "fractions"},
    "m": {"mm": "mm"},
    "1": {"%": "per cent"},
}


class GapError(WeatherZooError):
    """NaN in variables that a user may well do without, such as sea surface temperature."""

    variables: Collection[str] = ()


def check_values(
    maps: np.ndarray,
    channels: Sequence[Channel],
    when: Sequence[str],
    mask: Mapping[Channel, np.ndarray] | None = None,
) -> None:
    """Refuse gaps and impossible values in (time, channel, latitude, longitude).

    `when` holds each time as the message should say it. A channel is listed for its first fault.
    A channel in `mask` is passed over where that is true.
    """
    problems, with_gaps = [], set()
    for index, channel in enumerate(channels):
        values, gaps = maps[:, index], (mask or {}).get(channel)
        defined = values.reshape(len(maps), -1) if gaps is None else values[:, ~gaps]
        low, high = defined.min(1, initial=_HUGE), defined.max(1, initial=-_HUGE)
        faulty = ~(np.isfinite(low) & np.isfinite(high))
        if faulty.any():
            at = int(faulty.argmax())
            problems.append(f"{_name(channel)}{when[at]} {_describe_gaps(values[at], gaps)}")
            if not is_basic(channel.variable):
                with_gaps.add(channel.variable)
        else:
            convert = to_era5(channel).convert
            for at in np.flatnonzero(~is_possible(channel, convert(low), convert(high)))[:1]:
                problems.append(describe_impossible(channel, when[at], convert(defined[at])))
    if problems:
        error = GapError(
            "\n  - ".join(["The data has values that cannot be used:", *_shorten(problems)])
        )
        error.variables = with_gaps
        raise error


def is_sound(channel: Channel, maps: np.ndarray) -> bool:
    """Whether `check_values` would pass a channel's (time, latitude, longitude) without a mask."""
    ends = np.array([maps.min((1, 2)), maps.max((1, 2))])
    low, high = to_era5(channel).convert(ends)
    return bool(np.isfinite(ends).all() and is_possible(channel, low, high).all())


def to_era5(channel: Channel) -> Unit:
    """The conversion from a channel's units to ERA5's, in which the limits are given."""
    name = channel.variable
    return conversion(channel.units, era5_units(name), accumulation_hours(name)) or SAME


def _describe_gaps(values: np.ndarray, expected: np.ndarray | None) -> str:
    """Say how many points of a map have no value, apart from those `expected` to have none."""
    gaps = ~np.isfinite(values)
    if expected is None:
        count = f"{gaps.sum():,} of {values.size:,} points"
        return f"has NaN or infinity at {count}, where a fill value counts as NaN."
    return (
        f"has NaN or infinity at {(gaps & ~expected).sum():,} points outside its mask, which "
        f"leaves {(~expected).sum():,}. A mask may change by at most {FEW:.0%} of those."
    )


def check_range(
    state: np.ndarray, channels: Sequence[Channel], mean: np.ndarray, std: np.ndarray
) -> None:
    """Refuse maps (…, channel, latitude, longitude) that are far outside a model's statistics.

    Diagnostics, sunlight and the NaN of masked channels are passed over.
    """
    state = np.asarray(state)
    problems = []
    for index, channel in enumerate(channels):
        if channel.role == Role.DIAGNOSTIC or quantity(channel.variable) == SOLAR:
            continue
        centre, spread = float(mean[index]), float(std[index])
        near = partial(_near, channel, centre, spread)
        maps = list(state[..., index, :, :].reshape(-1, *state.shape[-2:]))
        if channel.masked:
            maps = [points[~np.isnan(points)] for points in maps]
        values = next((points for points in maps if points.size and not near(points)), None)
        if values is not None:
            problems.append(
                f"{_name(channel)} runs from {values.min():.6g} to {values.max():.6g}, but the "
                f"model was trained on about {centre - 3 * spread:.6g} to "
                f"{centre + 3 * spread:.6g} {channel.units}".rstrip()
                + f".{_unit_hint(channel, values, near)}"
            )
    refuse("The data is far outside what the model was trained on", _shorten(problems))


def _near(channel: Channel, centre: float, spread: float, values: np.ndarray) -> bool:
    """Whether a map lies within `MAX_DEVIATIONS` of a channel's training mean, `centre`."""
    humidity = channel.variable == "specific_humidity"
    if humidity and abs(values).mean() < centre / 50:
        return False  # zero lies within a few deviations of the mean, so the distance cannot tell
    # A short or regional training set understates the spread, most of all of humidity aloft.
    spread = max(spread, abs(centre) * (0.5 if humidity else 0.01))
    reach = MAX_DEVIATIONS * spread
    if centre - reach <= values.min() and values.max() <= centre + reach:
        return True  # as nearly always, and then the distance need not be worked out
    return bool(np.square(values - centre, dtype=np.float64).mean() <= reach**2)


def is_possible(channel: Channel, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """For each map, whether its least and greatest value, in ERA5's units, can be weather."""
    least, most = limits_of(channel.variable, channel.level)
    return (low >= least) & (high <= most) & (high >= least_peak(channel.variable, channel.level))


def is_below_any_weather(channel: Channel, values: np.ndarray) -> bool:
    """Whether even the highest of some values is too low for the channel, as differences are."""
    if not np.isfinite(values).any():
        return False
    highest = to_era5(channel).convert(np.nanmax(values))
    return bool(highest < limits_of(channel.variable, channel.level)[0])


def describe_impossible(channel: Channel, when: str, values: np.ndarray) -> str:
    """Say why values in ERA5's units fail `is_possible`, and in which units they seem to be."""
    least, most = limits_of(channel.variable, channel.level)
    units = era5_units(channel.variable)
    if is_outside(values, (least, most)).any():
        fault = f"outside the physical limits of {least:.6g} to {most:.6g} {units}"
    else:
        fault = f"which is too low in {units}"
    hint = _unit_hint(channel, values, lambda new: is_possible(channel, new.min(), new.max()))
    return (
        f"{_name(channel)}{when} runs from {values.min():.6g} to {values.max():.6g}, {fault}.{hint}"
    )


def likely_units(channel: Channel, values: np.ndarray, fits: Callable) -> tuple[str, str] | None:
    """The usual mistaken units that would make the values fit, as a spelling and a description.

    `fits` takes the values after their conversion to ERA5's units.
    """
    units = era5_units(channel.variable) or channel.units
    for spelling, description in _MISTAKES.get(units, {}).items():
        unit = conversion(spelling, units)
        if unit and fits(unit.convert(values)):
            return spelling, description
    return None


def _unit_hint(channel: Channel, values: np.ndarray, fits: Callable) -> str:
    """A sentence, after a space, that names the `likely_units`. Empty if there are none."""
    if (likely := likely_units(channel, values, fits)) is None:
        return ""
    spelling, description = likely
    if channel.variable.startswith("geopotential") and spelling == "m":
        description += " in place of geopotential (or decametres, labelled as metres)"
    return f" It seems to be in {description}: correct the values or their units attribute."


def _name(channel: Channel) -> str:
    short = str(channel)
    return short if short == channel.variable else f"{short} ({channel.variable})"


def _shorten(problems: list[str]) -> list[str]:
    """List the first problems in full, and only the channels of the others."""
    rest = [problem.split()[0] for problem in problems[MAX_LISTED:]]
    return problems[:MAX_LISTED] + ([f"Likewise {', '.join(rest)}."] if rest else [])
