"""Bring a table's numbers to ERA5's units, and find the fill values and the impossible ones."""

import logging
from typing import NamedTuple

import numpy as np

from weatherzoo.data.plausibility import likely_units
from weatherzoo.domain.limits import (
    MOST_RAIN,
    Level,
    can_be_weather,
    is_outside,
    least_peak,
    limits_of,
    looks_like_fill,
    stands_apart,
)
from weatherzoo.domain.task import Channel
from weatherzoo.domain.units import SAME, conversion
from weatherzoo.domain.variables import accumulation_hours, era5_units, lookup, quantity
from weatherzoo.errors import WeatherZooError, abridged
from weatherzoo.tables.fields import Field

log = logging.getLogger(__name__)

GAUGE_STEP = 0.0999  # Rain with no units whose least amount is this large is in millimetres.


class Checked(NamedTuple):
    """A field's values in ERA5's units, with NaN for a missing one."""

    values: np.ndarray
    is_impossible: np.ndarray
    wrong_units: str  # A message if the field as a whole cannot be in its units, and else empty.


def checked_values(
    label: str, field: Field, written: np.ndarray, level: Level, is_forecast: bool
) -> Checked:
    """Convert and check the numbers of a field in the table `label`.

    `level` is the field's, or each value's, in hPa. If the values `is_forecast`, as those that
    `point` writes are, only their limits are checked, and their units are not doubted.
    """
    variable = field.channel.variable
    values = _converted(label, field, written)
    is_fill = _is_fill(variable, level, written, values)
    if is_fill.any():
        notice = "%s: %d fill values in %s, such as %g, count as empty cells."
        log.warning(notice, label, is_fill.sum(), field.name, written[is_fill][0])
        values = np.where(is_fill, np.nan, values)

    def impossible(candidates: np.ndarray) -> np.ndarray:
        low, high = limits_of(variable, level)
        return is_outside(candidates, (low, MOST_RAIN if is_gauge else high))

    def fits(candidates: np.ndarray) -> bool:
        if impossible(candidates).sum() > count / 2:
            return False
        if is_forecast or field.units:
            return True
        if is_gauge:
            wet = candidates[candidates > 0]
            return not wet.size or wet.min() < GAUGE_STEP
        lowest = level if np.ndim(level) == 0 else np.nanmax(level)  # type: ignore[arg-type]
        if variable == "relative_humidity":  # Dry air aloft may pass for fractions, so ask.
            lowest = 1000
        return bool(np.nanmax(candidates) >= least_peak(variable, lowest))  # type: ignore[arg-type]

    is_gauge = bool(accumulation_hours(variable)) and era5_units(variable) == "m"
    is_gauge = is_gauge and not (is_forecast or field.units)
    count = np.count_nonzero(~np.isnan(values))
    if not count or fits(values):
        return Checked(values, impossible(values), "")
    likely = likely_units(field.channel, values, fits)
    message = (
        f"{label}: {field.name} runs from {np.nanmin(values):g} to {np.nanmax(values):g} "
        f"{era5_units(variable)}, which is beyond any weather. "
    )
    if likely and not field.units:
        message += f"It seems to be in {likely[1]}. "
    example = f"{field.name} [{likely[0]}]" if likely and not field.units else "msl [hPa]"
    return Checked(
        values,
        impossible(values),
        f"{message}Correct it, or state the units in the header, like {example}.",
    )


def describe_outliers(label: str, channel: Channel, rows: np.ndarray, first: float) -> str:
    """The message for some rows whose values are impossible, the first of which is `first`."""
    return (
        f"{label}, row {abridged(rows, 5)}: {first:g} {era5_units(channel.variable)} is beyond "
        f"any weather's {channel}. Empty such cells, or state the units in the header, like "
        "t2m [degC] or msl [hPa]."
    )


def _converted(label: str, field: Field, written: np.ndarray) -> np.ndarray:
    """A variable that is not in the table of variables is brought to its channel's units."""
    variable = field.channel.variable
    wanted, unit = era5_units(variable) or field.channel.units, SAME
    if field.units and wanted:
        if (found := conversion(field.units, wanted, accumulation_hours(variable))) is None:
            raise WeatherZooError(
                f"{label} has {field.name} in '{field.units}', which cannot be converted to the "
                f"{wanted} of {quantity(variable)}."
            )
        unit = found
    return unit.convert(written)


def _is_fill(variable: str, level: Level, written: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each value, whether it looks like a fill value, and cannot be weather. So does 0 hPa."""
    is_fill = looks_like_fill(written) & ~can_be_weather(variable, level, written, values)
    if lookup(variable):
        return is_fill | ((written == 0) & is_outside(values, limits_of(variable, level)))
    others = written[~is_fill & ~np.isnan(written)]
    fills = [fill for fill in np.unique(written[is_fill]) if stands_apart(fill, others)]
    return np.isin(written, fills)
