"""Maps of differences: a forecast less its control, or a file that holds such a difference."""

from pathlib import Path

import numpy as np

from weatherzoo.arguments import Sources
from weatherzoo.data.forecasts.forecast import Forecast
from weatherzoo.data.forecasts.opening import index_of, label_of, open_series
from weatherzoo.data.forecasts.reference import require_box
from weatherzoo.data.physics.derivations import is_whole_column, recorded
from weatherzoo.data.physics.regrid import regridder
from weatherzoo.data.plausibility import is_below_any_weather
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import format_time
from weatherzoo.domain.units import SAME, conversion
from weatherzoo.domain.variable_table import Chart
from weatherzoo.errors import WeatherZooError
from weatherzoo.plotting.charts import format_moment, signed


def as_stored(chart: Chart, channel: Channel, maps: np.ndarray) -> Chart:
    """Switch to a chart that is centred on zero if the maps are differences, and not weather.

    A file of differences bears a field's name, but would have one colour on that field's scale.
    """
    return signed(chart, ": difference") if is_below_any_weather(channel, maps) else chart


def control_maps(
    source: Sources,
    forecast: Forecast,
    channel: Channel,
    init: np.datetime64,
    valid: np.ndarray,
    grid: Grid,
    regrid: bool,
) -> tuple[np.ndarray, str]:
    """Read a control's ensemble mean at the `valid` times, and return it with the control's name.

    The maps are (time, latitude, longitude), in the channel's units. They come from the control's
    run from `init`, or from its only run.
    """
    control, name = open_series(source, None, [channel.variable]), label_of(source)
    if not control.has(channel):
        raise WeatherZooError(f"{name} has no {channel}.")
    _check_alike(forecast, control, channel, name)
    try:
        start = 0 if len(control.times) == 1 else index_of(init, control.times)
    except WeatherZooError as error:
        raise WeatherZooError(f"{name} has no such initial time. {error}") from None
    control_times = control.times[start] + control.leads
    lacking = np.setdiff1d(valid, control_times)
    if len(lacking):
        raise WeatherZooError(f"{name} is not valid at {format_time(lacking[0])}. Set --lead.")
    units = control.units(channel.variable)
    unit = conversion(units, channel.units) if units and channel.units else SAME
    if not unit:
        raise WeatherZooError(f"{name} has {channel} in {units}, and not in {channel.units}.")
    box = None if regrid else require_box(control.grid, grid, "control")
    members = (
        control.read(channel.variable, [channel.level], [start], lead, box=box)[0, :, 0]
        for lead in np.searchsorted(control_times, valid)
    )
    maps = unit.convert(np.stack([at_lead.mean(0) for at_lead in members]))
    name = Path(name).name if isinstance(source, str | Path) else "the control"
    if not control.analyses and control.times[start] != init:
        name += f" from {format_moment(control.times[start])}"
    return regridder(control.grid, grid, channel.variable)(maps) if regrid else maps, name


def _check_alike(forecast: Forecast, control: Forecast, channel: Channel, name: str) -> None:
    """Refuse a control with other members or noise, or with a total over other levels.

    Either difference would look like a response to the experiment.
    """
    ours, theirs = (recorded(side.attrs).get(channel.variable) for side in (forecast, control))
    columns = [way.levels if way else () for way in (ours, theirs)]
    if columns[0] != columns[1] and not all(map(is_whole_column, columns)):
        raise WeatherZooError(f"{name} has {channel} over other levels than the forecast has.")
    if forecast.analyses or control.analyses:
        return
    members = [f"{side.size} member{'s' if side.size > 1 else ''}" for side in (forecast, control)]
    if all(side.provenance.model for side in (forecast, control)):
        noises = [side.provenance.perturbations for side in (forecast, control)]
        members = [
            f"{count} ({noise or 'No noise.'})"
            for count, noise in zip(members, noises, strict=True)
        ]
    numbers = [
        [0] if side.members is None else side.members.tolist() for side in (forecast, control)
    ]
    if members[0] != members[1] or numbers[0] != numbers[1]:
        raise WeatherZooError(
            f"The forecast has {members[0]}, but the control has {members[1]}, so their difference "
            "would show noise and no response. Make both with the same --members and --seed."
        )
