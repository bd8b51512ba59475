"""`weatherzoo inspect`: describes data, forecasts and models, and whether data suits a model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from weatherzoo.data.assembly.era5 import open_era5
from weatherzoo.data.forcings import Forcings
from weatherzoo.data.forecasts.forecast import Forecast
from weatherzoo.data.forecasts.opening import find_forecast
from weatherzoo.data.frames import Frames, variables_of
from weatherzoo.data.summary import describe_data, describe_times
from weatherzoo.domain.times import HOUR, format_time
from weatherzoo.domain.variable_table import CARRIED
from weatherzoo.domain.variables import DEVIATION, short_name
from weatherzoo.errors import Problems, WeatherZooError
from weatherzoo.forecaster.summary import summarise
from weatherzoo.loading.naming import is_model
from weatherzoo.runtime.inputs import public_url
from weatherzoo.text import describe_levels, fact_table

if TYPE_CHECKING:
    from weatherzoo.forecaster.base import Forecaster


def describe(
    paths: Sequence[str], model: str | None = None, check: bool = False, regrid: bool = False
) -> str:
    """Describe files in a paragraph for each model and forecast, and one for all data together.

    With `model`, a last paragraph says whether that model can start from the data. With `check`,
    it is an error if it cannot.
    """
    if check and not model:
        raise WeatherZooError("--check needs --for MODEL, the model to check the data against.")
    paragraphs, data = [], []
    for path in paths:
        if path != "sample" and is_model(path):  # `sample` names data too
            paragraphs.append(f"Model {path}\n{_describe_model(path)}")
        elif not model and (forecast := _forecast(path)):
            paragraphs.append(f"Forecast {public_url(path)}\n{_describe_forecast(forecast)}")
        else:
            data.append(path)
    if model and not data:
        raise WeatherZooError("--for checks data against a model, but no data was given.")
    if data:
        forecaster = _load(model) if model else None
        needed = variables_of(forecaster.task) if forecaster else None
        grid = forecaster.grid if forecaster and regrid else None
        era5 = open_era5(*data, grid=grid, needed=needed, regrid=regrid)
        where = public_url(data[0]) if len(data) == 1 else f"{len(data)} paths"
        paragraphs.append(f"Data in {where}\n{describe_data(era5)}")
        if forecaster:
            paragraphs.append(f"For {model}\n{_describe_fit(era5, forecaster, check)}")
    return "\n\n".join(paragraphs)


def _load(model: str) -> "Forecaster":
    """Load a model. For a published one that is not downloaded, give only its task and grid."""
    # Imported here, since they import torch, which describing data does not need.
    from weatherzoo.forecaster.base import Forecaster
    from weatherzoo.loading.opening import load, model_file, task_and_grid

    if model_file(model).exists():
        return load(model)
    described = Forecaster()
    described.task, described.grid = task_and_grid(model)
    return described


def _forecast(path: str) -> Forecast | None:
    """Open a path as a forecast, or return None if it holds other data or cannot be read."""
    try:
        return find_forecast(path)
    except WeatherZooError:
        return None  # opened as data, it is reported together with the other faulty files


def _names(names: Sequence[str]) -> str:
    return ", ".join(map(short_name, names))


def _describe_model(path: str) -> str:
    model = _load(path)
    if model.file:
        return summarise(model, model.description)
    return summarise(model, f"not downloaded, {model.task.step_hours} h step")


def _describe_forecast(forecast: Forecast) -> str:
    """List a forecast's grid, times, members and fields, and the record of how it was made."""
    task, hours, deviations = forecast.task, forecast.leads / HOUR, forecast.deviations
    facts = {
        "grid": forecast.grid,
        "initial": describe_times(forecast.times),
        "leads": f"{len(hours)}, from {hours[0]:g} h to {hours[-1]:g} h",
        "members": forecast.members is not None and len(forecast.members),
        "surface": _names([name for name in task.surface if name not in deviations]),
        "upper air": _names([name for name in task.upper if name not in deviations]),
        "deviations": _names([name.removesuffix(DEVIATION) for name in sorted(deviations)]),
        "levels": task.upper and describe_levels(task.levels),
        "static": ", ".join(short_name(name) for name in CARRIED if name in forecast.first),
    }
    return fact_table(facts | forecast.provenance.facts())


def _describe_fit(data: xr.Dataset, model: "Forecaster", check: bool) -> str:
    """Say whether the model can start from the data. With `check`, raise an error if it cannot."""
    try:
        return _read_last_start(data, model)
    except WeatherZooError as error:
        if check:
            raise
        return str(error)


def _read_last_start(data: xr.Dataset, model: "Forecaster") -> str:
    """Read the last state that the model could start from, as a rollout would, and report on it."""
    task, problems = model.task, Problems()
    with problems:
        frames = Frames(data, task, model.grid, diagnostics=False, mask=model.mask)
    with problems:
        forcings = Forcings(data, task, model.grid, mask=model.mask)
    problems.refuse("The model cannot start")

    step = task.step_hours * HOUR
    offsets = step * np.arange(1 - task.frames, 1)
    needed = frames.times[:, None] + offsets
    times = frames.times[
        (frames.covers(needed) & forcings.covers(needed)).reshape(needed.shape).all(1)
    ]
    if not len(times):
        forcings.require(needed[-1])
        raise WeatherZooError(
            f"The model needs {task.frames} times {task.step_hours} h apart. There are none."
        )
    member = None if frames.members is None else frames.members[0]
    state = frames.read(times[-1] + offsets, member)
    model.check_state(state)
    model.check_forcing(forcings.read(times[-1] + offsets, member))
    lines = [
        f"Nothing is missing. The model can start from {describe_times(times)}.",
        f"The values at {format_time(times[-1])} were read, and are plausible.",
    ]
    return "\n".join(lines + forcings.describe())
