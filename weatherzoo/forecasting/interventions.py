"""What is done to a forecast while it runs: increments, tendencies, nudging and users' hooks."""

import math
import zlib
from collections.abc import Sequence

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from weatherzoo.arguments import Source
from weatherzoo.data.assembly.annotations import INTERVENTIONS, NUDGED
from weatherzoo.data.differences import difference_maps, open_difference
from weatherzoo.data.plausibility import MAX_DEVIATIONS, to_era5
from weatherzoo.domain.area import cells_in, format_area, interior, rim
from weatherzoo.domain.task import Role, channel_names
from weatherzoo.domain.times import HOUR, format_time, parse_hours
from weatherzoo.domain.variables import lookup
from weatherzoo.errors import Problems, WeatherZooError, abridged
from weatherzoo.forecaster.base import Forecaster
from weatherzoo.forecaster.conversion import Intervene, hooked
from weatherzoo.forecasting.batches import ForecastBatch
from weatherzoo.forecasting.inputs import Inputs, send
from weatherzoo.forecasting.options import Options
from weatherzoo.runtime.inputs import public_name


class Intervention:
    """States are (batch, channel, latitude, longitude), in physical units, on the device."""

    attrs: dict[str, str]  # what the forecast records of it
    deciding: object = None  # stands for its values in a recipe, unless no recipe could

    def at_start(self, frames: Sequence[Tensor]) -> None:
        """Change the initial frames in place. The oldest comes first."""

    def after_step(self, state: Tensor, batch: ForecastBatch, lead: int, hours: int) -> Tensor:
        """The state to keep, after a step of `hours` that ends at `lead`."""
        return state

    def deviation_after(self, std: Tensor, hours: int) -> Tensor:
        """What is left of that step's predicted standard deviation."""
        return std


def interventions_of(options: Options, inputs: Inputs, frames: int) -> list[Intervention]:
    """In the order in which they act. The rollout starts from so many `frames`."""
    model, found, problems = inputs.models.first, list[Intervention](), Problems()
    if options.increment is not None:
        with problems:
            found.append(Increment(options.increment, model, options.regrid, frames))
    if options.tendency is not None:
        with problems:
            found.append(Tendency(options.tendency, model, options.regrid))
    with problems:
        found += _nudging(options, inputs)
    if options.intervene is not None:
        with problems:
            found.append(UsersHook(options.intervene))
    problems.refuse("The rollout cannot start")
    return found


def attributes_of(interventions: Sequence[Intervention]) -> dict[str, str]:
    attrs = {name: text for one in interventions for name, text in one.attrs.items()}
    return attrs | {
        INTERVENTIONS: " ".join(
            filter(None, (one.attrs.get(INTERVENTIONS) for one in interventions))
        )
    }


class Increment(Intervention):
    """Added to each initial frame, or along an axis `frame`, a map for each."""

    def __init__(self, source: Source, model: Forecaster, regrid: bool, frames: int) -> None:
        maps, words = _read("increment", source, model, regrid, frames)
        self.attrs = {INTERVENTIONS: f"{words} was added to the initial frames."}
        self.deciding = ["increment", zlib.crc32(maps.data)]
        self._maps = torch.from_numpy(maps).to(model.device).expand(frames, -1, -1, -1)

    def at_start(self, frames: Sequence[Tensor]) -> None:
        for frame, maps in zip(frames, self._maps, strict=True):
            frame.add_(maps)


class Tendency(Intervention):
    """A change for each day, of which a step adds its share."""

    def __init__(self, source: Source, model: Forecaster, regrid: bool) -> None:
        maps, words = _read("tendency", source, model, regrid)
        self.attrs = {INTERVENTIONS: f"{words} was added for each day."}
        self.deciding = ["tendency", zlib.crc32(maps.data)]
        self._maps = torch.from_numpy(maps).to(model.device)

    def after_step(self, state: Tensor, batch: ForecastBatch, lead: int, hours: int) -> Tensor:
        return state + self._maps * (hours / 24)


class Nudging(Intervention):
    """Relaxes some cells to the data with an e-folding time in hours, or else replaces them."""

    def __init__(
        self, inputs: Inputs, cells: np.ndarray, hours: int | None, attrs: dict[str, str]
    ) -> None:
        model = inputs.models.first
        is_read = np.array([one.role == Role.PROGNOSTIC for one in model.task.channels])
        self._inputs, self._hours, self.attrs = inputs, hours, attrs
        self._cells = is_read[:, None, None] & cells
        self._on_device = torch.from_numpy(self._cells).to(model.device)
        self.deciding = ["nudging", zlib.crc32(cells.data), hours]

    def after_step(self, state: Tensor, batch: ForecastBatch, lead: int, hours: int) -> Tensor:
        values = self._inputs.read_later(batch, lead)[:, self._cells]
        target = state.masked_scatter(self._on_device, send(values, batch, state.device))
        return target if self._hours is None else target.lerp(state, self._kept(hours))

    def deviation_after(self, std: Tensor, hours: int) -> Tensor:
        return torch.where(self._on_device, std * self._kept(hours), std)

    def _kept(self, hours: int) -> float:
        """The forecast's share. An exponential gives steps of any length the same pull."""
        return math.exp(-hours / self._hours) if self._hours else 0


def _nudging(options: Options, inputs: Inputs) -> list[Nudging]:
    grid, source, found = inputs.models.first.grid, inputs.later_source, []
    if options.nudge is not None:
        hours = None if options.nudge_time is None else parse_hours(options.nudge_time)
        cells, box = cells_in(grid, options.nudge), format_area(options.nudge)
        if not cells.any():
            raise WeatherZooError(f"--nudge {box} (N,W,S,E) holds no point of the grid {grid}.")
        how = f"relaxed over {hours} h to" if hours else "replaced at every step by"
        attrs = {INTERVENTIONS: f"The box {box} was {how} {source}.", NUDGED: box}
        found.append(Nudging(inputs, cells, hours, attrs))
    elif options.nudge_time is not None:
        raise WeatherZooError("--nudge-time needs the box to relax. Pass --nudge N,W,S,E too.")
    if options.boundary:
        text = f"The rim of the grid was taken from {source} at every step."
        attrs = {"boundary": text, "boundary_interior": interior(grid)}
        found.append(Nudging(inputs, rim(grid), None, attrs))
    return found


class UsersHook(Intervention):
    """No recipe can tell what a function does, so its rollout cannot resume."""

    def __init__(self, hook: Intervene) -> None:
        if not callable(hook):
            raise WeatherZooError("intervene must be a function of the state and the time.")
        self._hook = hook
        name = getattr(hook, "__qualname__", type(hook).__qualname__)
        self.attrs = {
            INTERVENTIONS: f"The function {name} was called on the state after every step."
        }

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
    """(1 or frames, channel, latitude, longitude), and the words that begin its record."""
    name = "" if isinstance(source, xr.Dataset | xr.DataArray) else f" {public_name(str(source))}"
    try:
        with_axes = difference_maps(
            open_difference(source), model.task, model.grid, regrid, kind == "tendency"
        )
        for axis, size in list(with_axes.sizes.items())[:-3]:
            if size != 1 and (axis, size) != ("frame", frames):
                raise WeatherZooError(
                    f"It has {size} maps along {axis}. Choose one, as with .isel({axis}=0)."
                )
        maps = with_axes.values.reshape(-1, *with_axes.shape[-3:])
        _check(maps, model)
    except ValueError as error:  # ours, and xarray's when it cannot decode
        raise WeatherZooError(f"The {kind}{name} cannot be used. {error}") from error
    channels = model.task.channels
    peaks = zip(channel_names(channels), abs(maps).max((0, 2, 3)), channels, strict=True)
    sizes = [f"{word} by up to {peak:.3g} {one.units}".strip() for word, peak, one in peaks if peak]
    return maps, f"The {kind}{name} ({abridged(sizes) or 'zero'})"


def _check(maps: np.ndarray, model: Forecaster) -> None:
    """Refuse gaps, and weather in the place of a difference. Masked points become 0."""
    problems, mask, statistics = Problems(), model.mask, model.statistics
    for at, channel in enumerate(model.task.channels):
        values, known = maps[:, at], lookup(channel.variable)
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
            if is_weather or (statistics and size > MAX_DEVIATIONS * statistics.std[at]):
                raise WeatherZooError(
                    f"{channel} runs from {values.min():.6g} to {values.max():.6g}, which is too "
                    f"much for a change in {channel.units or 'it'}. Give a difference."
                )
    problems.refuse("Its values do not fit")
