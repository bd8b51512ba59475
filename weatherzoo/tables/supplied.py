"""Compute channels from a table's columns: longer sums of rain, and derived fields."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from weatherzoo.data.physics.derivations import Derivation, is_whole_column, recorded
from weatherzoo.data.physics.derived import as_era5_humidity, can_derive, derive
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, ingredients_of
from weatherzoo.domain.variables import accumulation_hours, is_column, quantity
from weatherzoo.tables.reports import Fault, Observations
from weatherzoo.text import describe_levels

HUMIDITY = "relative_humidity"
_POINT = Grid((0.0,), (0.0,))  # A station has no neighbours, and so no vorticity.


def column_levels(channel: Channel, channels: Collection[Channel], like: Mapping) -> list:
    """List the levels over which a forecast's column total is derived. Empty if it is stored.

    `like` are the forecast's attributes.
    """
    if channel in channels:
        return list(recorded(like).get(channel.variable, Derivation()).levels)
    return sorted({part.level or 0 for part in ingredients_of(channel, channels)})


def sources_of(channel: Channel, offered: Collection[Channel], levels: list) -> list[Channel]:
    """List the offered channels from which a channel can be summed or derived, if any.

    A column's total is derived only over the given `levels`, so that it is like the forecast's.
    """
    if hours := accumulation_hours(channel.variable):
        alike = [term for term in offered if quantity(term.variable) == quantity(channel.variable)]
        terms = [term for term in alike if term != channel and hours % _hours(term) == 0]
        return sorted(terms, key=_hours, reverse=True)
    others = [other for other in offered if other != channel]
    if is_column(channel.variable):
        others = [other for other in others if other.level in levels]
        if {part.level for part in ingredients_of(channel, others)} != set(levels):
            return []
    elif channel in offered or not can_derive(channel, others, _POINT):
        return []
    parts = ingredients_of(channel, others)
    leaves = ([part] if part in others else ingredients_of(part, others) for part in parts)
    return list(dict.fromkeys(leaf for group in leaves for leaf in group))


def _hours(channel: Channel) -> int:
    return accumulation_hours(channel.variable) or 1


def with_supplied(found: Observations, sources: Mapping[Channel, list[Channel]]) -> Observations:
    """Add each summed or derived channel, at the reports that have all of its `sources`."""
    values, faults = dict(found.values), dict(found.faults)
    for channel, parts in sources.items():
        if not (held := [part for part in parts if part in found.values]):
            continue
        if accumulation_hours(channel.variable):
            for term in held:
                count = _hours(channel) // _hours(term)
                total = found.reports.summed(found.values[term], _hours(term), count)
                stored = values.get(channel, total[:0])
                values[channel] = pd.concat([stored, total[~total.index.isin(stored.index)]])
        elif held == parts:
            rows = pd.concat([found.values[part] for part in parts], axis=1, join="inner")
            state = rows.to_numpy().T[:, None]
            values[channel] = pd.Series(derive(channel, parts, state, _POINT)[0], rows.index)
            faults.pop(channel, None)
        for part in filter(found.faults.__contains__, held):
            faults.setdefault(channel, found.faults[part])
    return replace(found, values=values, faults=faults)


def part_of_column(label: str, channel: Channel, levels: list) -> Fault | None:
    """Return a fault if a forecast's total covers too few `levels` to match an observed one."""
    if is_whole_column(levels):
        return None
    message = (
        f"{label} has the whole column's {channel}, but the forecast's covers only "
        f"{describe_levels(levels)}. Leave it out with --variables, or give the table those levels."
    )
    return Fault(message, is_general=True)


def with_era5_humidity(found: Observations, is_over_water: np.ndarray) -> tuple[Observations, int]:
    """Convert relative humidity over water to ERA5's, which is over ice in the cold.

    `is_over_water` has an entry for each report. The conversion takes the report's own temperature,
    so values that lack one are left out. Also returns how many those are.
    """
    values, faults, lost = dict(found.values), dict(found.faults), 0
    for channel, humidity in found.values.items():
        to_convert = is_over_water[humidity.index]
        if channel.variable != HUMIDITY or not to_convert.any():
            continue
        companion = Channel("temperature", channel.level)
        kelvin = found.values.get(companion, humidity[:0]).reindex(humidity.index).to_numpy()
        converted = as_era5_humidity(humidity.to_numpy(), kelvin)
        values[channel] = humidity.mask(to_convert, converted).dropna()
        if companion in faults and faults[companion].is_general:
            faults.setdefault(channel, faults[companion])
        elif values[channel].empty:
            message = (
                f"{found.label}: reported humidity is over water, and a forecast's is over ice in "
                f"the cold. Add the temperature {companion} to convert {channel}. If it is like "
                "ERA5's already, add a column humidity_over that says ice."
            )
            faults.setdefault(channel, Fault(message, is_general=True))
        else:
            lost += len(humidity) - len(values[channel])
    return replace(found, values=values, faults=faults), lost
