"""Bring a table's numbers to ERA5's units, and find the fill values and the impossible ones."""

import logging
from typing import NamedTuple

import numpy as np

from weatherzoo.data.plausibility import likely_units
from weatherzoo.domain.limits import (
    MOIST_LEVEL,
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

    `level` is the field's, or each value's, in hPa. A forecast's values, as `point` writes them,
    are known to be in ERA5's units, so only their limits are checked.
    """
    values = _converted(label, field, written)
    is_fill = _is_fill(field.channel.variable, level, written, values)
    if is_fill.any():
        notice = "%s: %d fill values in %s, such as %g, count as empty cells."
        log.warning(notice, label, is_fill.sum(), field.name, written[is_fill][0])
        values = np.where(is_fill, np.nan, values)
    check = _Check(field.channel.variable, level, has_units=is_forecast or bool(field.units))
    message = "" if check.fits(values) else _describe_wrong_units(label, field, values, check)
    return Checked(values, check.is_impossible(values), message)


class _Check(NamedTuple):
    """Checks a field's values against its limits, more strictly if their units are not stated."""

    variable: str
    level: Level
    has_units: bool

    @property
    def may_be_millimetres(self) -> bool:
        is_rain = bool(accumulation_hours(self.variable)) and era5_units(self.variable) == "m"
        return is_rain and not self.has_units

    def is_impossible(self, values: np.ndarray) -> np.ndarray:
        low, high = limits_of(self.variable, self.level)
        return is_outside(values, (low, MOST_RAIN if self.may_be_millimetres else high))

    def fits(self, values: np.ndarray) -> bool:
        """Whether the field as a whole can be in ERA5's units, though a few values may be wrong."""
        count = np.count_nonzero(~np.isnan(values))
        if self.is_impossible(values).sum() > count / 2:
            return False
        if self.has_units or not count:
            return True
        if self.may_be_millimetres:
            wet = values[values > 0]
            return not wet.size or wet.min() < GAUGE_STEP
        lowest = None if self.level is None else float(np.max(self.level))
        if self.variable == "relative_humidity":  # Values under 1.7 are in doubt on any level.
            lowest = MOIST_LEVEL
        return bool(np.nanmax(values) >= least_peak(self.variable, lowest))


def _describe_wrong_units(label: str, field: Field, values: np.ndarray, check: _Check) -> str:
    hint, example = "", "msl [hPa]"
    if not field.units and (likely := likely_units(field.channel, values, check.fits)):
        hint, example = f" It seems to be in {likely[1]}.", f"{field.name} [{likely[0]}]"
    return (
        f"{label}: {field.name} runs from {np.nanmin(values):g} to {np.nanmax(values):g} "
        f"{era5_units(check.variable)}, which is beyond any weather.{hint} Correct it, or state "
        f"the units in the header, like {example}."
    )


def describe_outliers(label: str, channel: Channel, rows: np.ndarray, first: float) -> str:
    """Write the message for rows with impossible values, the first of which is `first`."""
    return (
        f"{label}, row {abridged(rows, 5)}: {first:g} {era5_units(channel.variable)} is beyond "
        f"any weather's {channel}. Empty such cells, or state the units in the header, like "
        "t2m [degC] or msl [hPa]."
    )


def _converted(label: str, field: Field, written: np.ndarray) -> np.ndarray:
    """Convert a field's numbers to ERA5's units or, for an unknown variable, to its channel's."""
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
    """Mark the values that look like fill values and cannot be weather, such as -999 or 0 hPa."""
    is_fill = looks_like_fill(written) & ~can_be_weather(variable, level, written, values)
    if lookup(variable):
        return is_fill | ((written == 0) & is_outside(values, limits_of(variable, level)))
    others = written[~is_fill & ~np.isnan(written)]
    fills = [fill for fill in np.unique(written[is_fill]) if stands_apart(fill, others)]
    return np.isin(written, fills)
