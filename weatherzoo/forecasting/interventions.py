"""What is done to a forecast while it runs: increments, tendencies, nudging and users' hooks."""

import math
import zlib
from collections.abc import Callable, Sequence

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from weatherzoo.arguments import Source
from weatherzoo.data.differences import difference_maps, open_difference
from weatherzoo.data.plausibility import MAX_DEVIATIONS, to_era5
from weatherzoo.data.provenance import Provenance
from weatherzoo.data.summary import describe_origin
from weatherzoo.domain.area import cells_in, format_area, interior, rim
from weatherzoo.domain.task import Role, channel_names
from weatherzoo.domain.times import HOUR, format_time, parse_hours
from weatherzoo.domain.variable_table import HUMIDITIES
from weatherzoo.domain.variables import lookup
from weatherzoo.errors import Problems, WeatherZooError, abridged
from weatherzoo.forecaster.base import Forecaster
from weatherzoo.forecaster.conversion import Intervene, hooked
from weatherzoo.forecasting.batches import ForecastBatch
from weatherzoo.forecasting.inputs import Inputs, send
from weatherzoo.forecasting.options import Options
from weatherzoo.runtime.inputs import public_name

Read = Callable[[ForecastBatch, int], np.ndarray]  # reads a batch's states at a lead


class Intervention:
    """A change that is made to a forecast at its start or after each step.

    States are (batch, channel, latitude, longitude), in physical units, on the device.
    """

    record: Provenance  # what the forecast records of it
    deciding: object = None  # identifies it when a job resumes; None if nothing can

    def at_start(self, frames: Sequence[Tensor]) -> None:
        """Change the initial frames in place. The oldest comes first."""

    def after_step(self, state: Tensor, batch: ForecastBatch, lead: int, hours: int) -> Tensor:
        """Return the state to keep after a step of `hours` that ends at `lead`."""
        return state

    def deviation_after(self, std: Tensor, hours: int) -> Tensor:
        """Return what the intervention leaves of a step's predicted standard deviation."""
        return std


def interventions_of(options: Options, inputs: Inputs, frames: int) -> list[Intervention]:
    """Build the interventions that the options ask for, in the order in which they act.

    `frames` is the number of initial frames that the rollout starts from.
    """
    model, interventions, problems = inputs.models.first, list[Intervention](), Problems()
    if options.increment is not None:
        with problems:
            interventions.append(Increment(options.increment, model, options.regrid, frames))
    if options.tendency is not None:
        with problems:
            interventions.append(Tendency(options.tendency, model, options.regrid))
    with problems:
        interventions += _nudging(options, inputs)
    if options.intervene is not None:
        with problems:
            interventions.append(UsersHook(options.intervene))
    problems.refuse("The rollout cannot start")
    return interventions


class Difference(Intervention):
    """An intervention that adds maps from a file or Dataset to the state."""

    def __init__(
        self, kind: str, when: str, source: Source, model: Forecaster, regrid: bool, frames: int = 1
    ) -> None:
        maps, words = _read(kind, source, model, regrid, frames)
        self.record = Provenance(interventions=f"{words} was added {when}.")
        self.deciding = [kind, zlib.crc32(maps.data)]
        self._maps = torch.from_numpy(maps).to(model.device).expand(frames, -1, -1, -1)
        is_humidity = np.isin([channel.variable for channel in model.task.channels], HUMIDITIES)
        self._dried = np.flatnonzero(is_humidity & (maps < 0).any((0, 2, 3))).tolist()

    def _added(self, state: Tensor, change: Tensor) -> Tensor:
        """Add a change, but take no humidity below zero, or further below it than it is."""
        changed = state + change
        if self._dried:
            floor = state[:, self._dried].clamp(max=0)
            changed[:, self._dried] = changed[:, self._dried].maximum(floor)
        return changed


class Increment(Difference):
    """Adds one map to every initial frame or, along an axis `frame`, a map of its own to each."""

    def __init__(self, source: Source, model: Forecaster, regrid: bool, frames: int) -> None:
        super().__init__("increment", "to the initial frames", source, model, regrid, frames)

    def at_start(self, frames: Sequence[Tensor]) -> None:
        for frame, maps in zip(frames, self._maps, strict=True):
            frame.copy_(self._added(frame, maps))


class Tendency(Difference):
    """Adds to each step its share of a change that is given for a day."""

    def __init__(self, source: Source, model: Forecaster, regrid: bool) -> None:
        super().__init__("tendency", "for each day", source, model, regrid)

    def after_step(self, state: Tensor, batch: ForecastBatch, lead: int, hours: int) -> Tensor:
        return self._added(state, self._maps * (hours / 24))


class Nudging(Intervention):
    """Relaxes some cells to the data with an e-folding time in hours, or else replaces them."""

    def __init__(
        self,
        model: Forecaster,
        read: Read,
        cells: np.ndarray,
        hours: int | None,
        record: Provenance,
    ) -> None:
        is_read = np.array([channel.role == Role.PROGNOSTIC for channel in model.task.channels])
        self._read, self._hours, self.record = read, hours, record
        self._cells = np.logical_and(is_read[:, None, None], cells)
        self._on_device = torch.from_numpy(self._cells).to(model.device)
        self.deciding = ["nudging", zlib.crc32(cells.data), hours]

    def after_step(self, state: Tensor, batch: ForecastBatch, lead: int, hours: int) -> Tensor:
        return self.towards(self.values_at(batch, lead), state, hours)

    def values_at(self, batch: ForecastBatch, lead: int) -> Tensor:
        """Read the data's values in the cells: (batch, value)."""
        return send(self._read(batch, lead)[:, self._cells], batch, self._on_device.device)

    def towards(self, values: Tensor, state: Tensor, hours: int) -> Tensor:
        """Relax a state towards the `values` that `values_at` gave, after a step of `hours`."""
        target = state.masked_scatter(self._on_device, values)
        return target if self._hours is None else target.lerp(state, self._kept(hours))

    def deviation_after(self, std: Tensor, hours: int) -> Tensor:
        return torch.where(self._on_device, std * self._kept(hours), std)

    def _kept(self, hours: int) -> float:
        """Return the share of the forecast that is kept in the nudged cells after a step.

        It decays exponentially, so that steps of any length pull equally hard for each hour.
        """
        return math.exp(-hours / self._hours) if self._hours else 0


def _nudging(options: Options, inputs: Inputs) -> list[Nudging]:
    """Build the nudging of the user's box and the replacement of a regional model's rim."""
    model, nudgings = inputs.models.first, []
    grid = model.grid
    read_box: Read = inputs.read_later
    read_rim: Read = inputs.read_rim
    if options.nudge is not None and options.takes_rim and inputs.outer is None:
        read_box, read_rim = _sharing(inputs.read_later)
    if options.nudge is not None:
        hours = None if options.nudge_time is None else parse_hours(options.nudge_time)
        cells, box = cells_in(grid, options.nudge), format_area(options.nudge)
        if not cells.any():
            raise WeatherZooError(f"--nudge {box} (N,W,S,E) holds no point of the grid {grid}.")
        how = f"relaxed over {hours} h to" if hours else "replaced at every step by"
        record = Provenance(interventions=f"The box {box} was {how} the data.", nudged_area=box)
        nudgings.append(Nudging(model, read_box, cells, hours, record))
    elif options.nudge_time is not None:
        raise WeatherZooError("--nudge-time needs the box to relax. Pass --nudge N,W,S,E too.")
    if options.takes_rim:
        source = "the data" if inputs.outer is None else describe_origin(inputs.outer.data)
        text = f"The rim of the grid was taken from {source} at every step."
        record = Provenance(boundary=text, boundary_interior=interior(grid))
        nudgings.append(Nudging(model, read_rim, rim(grid), None, record))
    return nudgings


def _sharing(read: Read) -> tuple[Read, Read]:
    """Make two readers that read once: the second returns what the first has just read."""
    held: list[np.ndarray] = []

    def first(batch: ForecastBatch, lead: int) -> np.ndarray:
        held[:] = [read(batch, lead)]
        return held[0]

    return first, lambda batch, lead: held.pop()


class UsersHook(Intervention):
    """Calls the user's `intervene` function on the state after each step.

    Nothing can show that a function is unchanged, so a rollout with one cannot resume.
    """

    def __init__(self, hook: Intervene) -> None:
        if not callable(hook):
            raise WeatherZooError("intervene must be a function of the state and the time.")
        self._hook = hook
        name = getattr(hook, "__qualname__", type(hook).__qualname__)
        text = f"The function {name} was called on the state after every step."
        self.record = Provenance(interventions=text)

    def after_step(self, state: Tensor, batch: ForecastBatch, lead: int, hours: int) -> Tensor:
        times, known = batch.each_time + lead * HOUR, state.isfinite()
        changed = hooked(self._hook, state, times)
        if (spoilt := (known & ~changed.isfinite()).flatten(1).any(1).cpu().numpy()).any():
            raise WeatherZooError(
                f"intervene gave NaN or infinity at {format_time(times[spoilt][0])}."
            )
        # A masked point stays without a value, and the user's own tensor stays as it is.
        return changed.masked_fill(~known, math.nan)


def _read(
    kind: str, source: Source, model: Forecaster, regrid: bool, frames: int = 1
) -> tuple[np.ndarray, str]:
    """Read and check an increment or a tendency.

    Returns its maps, as (1 or frames, channel, latitude, longitude), and a description for the
    forecast's record, such as "The increment a.nc (t850 by up to 2 K)".
    """
    name = "" if isinstance(source, xr.Dataset | xr.DataArray) else f" {public_name(str(source))}"
    try:
        with_axes = difference_maps(
            open_difference(source), model.task, model.grid, regrid, kind == "tendency"
        )
        for axis, size in list(with_axes.sizes.items())[:-3]:
            if size != 1 and (axis, size) != ("frame", frames):
                for_members = " For members, add it to the data." if axis == "number" else ""
                raise WeatherZooError(
                    f"It has {size} maps along {axis}. Choose one, as with .isel({axis}=0)."
                    + for_members
                )
        maps = with_axes.values.reshape(-1, *with_axes.shape[-3:])
        _check(maps, model)
    except ValueError as error:  # ours, and xarray's when it cannot decode
        raise WeatherZooError(f"The {kind}{name} cannot be used. {error}") from error
    channels = model.task.channels
    peaks = zip(channel_names(channels), abs(maps).max((0, 2, 3)), channels, strict=True)
    sizes = [
        f"{word} by up to {peak:.3g} {channel.units}".strip()
        for word, peak, channel in peaks
        if peak
    ]
    return maps, f"The {kind}{name} ({abridged(sizes) or 'zero'})"


def _check(maps: np.ndarray, model: Forecaster) -> None:
    """Refuse differences that have gaps, or that are so large that they must be absolute values.

    Masked points are set to 0 in place.
    """
    problems, mask, statistics = Problems(), model.mask, model.statistics
    for index, channel in enumerate(model.task.channels):
        values, known = maps[:, index], lookup(channel.variable)
        if channel in mask:
            values[:, mask[channel]] = 0
        with problems:
            if channel.role == Role.DIAGNOSTIC:
                if np.nan_to_num(values, copy=False).any():
                    raise WeatherZooError(f"The model never reads {channel}. Drop it.")
            elif not np.isfinite(values).all():
                raise WeatherZooError(f"{channel} has NaN or infinity. For no change, give 0.")
            least = known.limits[0] if known else 0
            is_weather = least > 0 and to_era5(channel).convert(values).max() > least
            size = np.sqrt(np.square(values, dtype=float).mean())
            if is_weather or (statistics and size > MAX_DEVIATIONS * statistics.std[index]):
                raise WeatherZooError(
                    f"{channel} runs from {values.min():.6g} to {values.max():.6g}, which is too "
                    f"much for a change in {channel.units or 'it'}. Give a difference."
                )
    problems.refuse("Its values do not fit")
