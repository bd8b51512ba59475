"""Supply channels from a canonical dataset by summing or deriving, and explain what is missing."""

from collections.abc import Collection, Mapping, Sequence

import xarray as xr

from weatherzoo.data.assembly.annotations import origin_of, with_origin
from weatherzoo.data.physics.accumulations import summed
from weatherzoo.data.physics.derived import with_derived, with_derived_like
from weatherzoo.data.summary import (
    both_names,
    describe_holdings,
    levels_held,
    names_by_kind,
)
from weatherzoo.domain.task import Channel, by_variable
from weatherzoo.domain.units import SAME, Unit, conversion
from weatherzoo.domain.variables import accumulation_hours, quantity
from weatherzoo.errors import WeatherZooError
from weatherzoo.text import describe_levels


def provide(data: xr.Dataset, names: Collection[str], like: Mapping | None = None) -> xr.Dataset:
    """The dataset with each of the named variables that it can derive or sum.

    Every reader of analyses and of forecasts asks for its variables here.
    A sum that cannot be made is taken out, and the dataset's origin says why. `like` are the
    attributes of a forecast that the data will be compared with.
    """
    sums, reasons = {}, {}
    for name in names:
        try:
            data = with_derived(data, name) if like is None else with_derived_like(data, name, like)
            if accumulation_hours(name) and (field := summed(data, name)) is not None:
                sums[name] = field
        except WeatherZooError as error:
            reasons[name] = str(error)
    origin, result = origin_of(data), data.drop_vars(reasons, errors="ignore").assign(sums)
    return with_origin(result, origin, left_out=origin.left_out | reasons)


def unit_for(data: xr.Dataset, channel: Channel) -> Unit | None:
    """The conversion from the data's units to a channel's, or None. Unstated units are trusted."""
    declared = str(data[channel.variable].attrs.get("units", ""))
    hours = accumulation_hours(channel.variable)
    return conversion(declared, channel.units, hours) if declared and channel.units else SAME


def unit_problems(data: xr.Dataset, channels: Sequence[Channel]) -> list[str]:
    """A message for each variable whose units in the data cannot be converted to its channel's."""
    wrong = {
        channel.variable: channel.units for channel in channels if unit_for(data, channel) is None
    }
    return [
        f"{both_names(name)} is in '{data[name].units}', which cannot be converted to '{wanted}'."
        for name, wanted in wrong.items()
    ]


def missing_channels(data: xr.Dataset, channels: Sequence[Channel]) -> list[str]:
    """Messages that list the variables and levels that the data lacks, and then what it has."""
    wanted: dict[str, list] = by_variable(channels)
    problems, kinds = [], names_by_kind(data)
    absent: dict[tuple, list[str]] = {}
    short_of_levels: dict[tuple, list[str]] = {}
    for name, levels in wanted.items():
        if name not in kinds["surface" if None in levels else "upper-air"]:
            absent.setdefault(tuple(levels), []).append(name)
        elif None not in levels:
            held = tuple(levels_held(data[name]))
            if lacking := tuple(level for level in levels if level not in held):
                short_of_levels.setdefault((lacking, held), []).append(name)

    for at, names in absent.items():
        kind, where = (
            ("surface", "") if None in at else ("upper-air", f", at {describe_levels(at)}")
        )
        problems.append(f"Missing {kind} variables: {', '.join(map(both_names, names))}{where}.")
    for (lacking, held), names in short_of_levels.items():
        problems.append(
            f"Missing levels of {', '.join(map(both_names, names))}: {describe_levels(lacking)}. "
            f"The data has {describe_levels(held)}."
        )
    missing = [name for names in (*absent.values(), *short_of_levels.values()) for name in names]
    return [*problems, *why_left_out(data, missing), describe_holdings(data)] if problems else []


def why_left_out(data: xr.Dataset, names: Collection[str]) -> list[str]:
    """The reasons for which any of these variables was left out of the dataset."""
    wanted = set(map(quantity, names))
    return [
        f"{name}: {reason}"
        for name, reason in origin_of(data).left_out.items()
        if quantity(name) in wanted
    ]


def holds(data: xr.Dataset, channel: Channel) -> bool:
    """Whether the data has a channel at some time, or can derive or sum it."""
    return not missing_channels(provide(data, [channel.variable]), [channel])
