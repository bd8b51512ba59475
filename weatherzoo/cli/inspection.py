"""Files in words: data, forecasts and models, and whether the data suits a model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from weatherzoo.data.era5 import open_era5
from weatherzoo.data.frames import Frames
from weatherzoo.data.plausibility import check_range
from weatherzoo.data.summary import describe_data, describe_levels, describe_times
from weatherzoo.domain.times import HOUR, format_time
from weatherzoo.domain.variables import DEVIATION, LAND, short_name
from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.forecasts import Forecast, find_forecast

RECORDED = ("model", "checkpoint", "source", "perturbations", "boundary", "incomplete", "synthetic")


def describe(paths: Sequence[str], model: str | None = None, check: bool = False) -> str:
    """A paragraph for each model and forecast, and one for all the data together.

    With `check`, data from which `model` cannot start is an error.
    """
    if check and not model:
        raise WeatherZooError("--check needs --for MODEL, the model to check the data against.")
    paragraphs, data = [], []
    for path in paths:
        if _is_model(Path(path).expanduser()):
            paragraphs.append(f"Model {path}\n{_describe_model(path)}")
        elif not model and (forecast := _forecast(path)):
            paragraphs.append(f"Forecast {path}\n{_describe_forecast(forecast)}")
        else:
            data.append(path)
    if data:
        era5 = open_era5(*data)
        where = data[0] if len(data) == 1 else f"{len(data)} paths"
        paragraphs.append(f"Data in {where}\n{describe_data(era5)}")
        paragraphs += [f"For {model}\n{_describe_fit(era5, model, check)}"] if model else []
    elif model:
        raise WeatherZooError("--for checks data against a model, but no data was given.")
    return "\n\n".join(paragraphs)


def _is_model(path: Path) -> bool:
    in_folder = any((path / f"{name}.safetensors").exists() for name in ("model", "best"))
    return in_folder or path.suffix.lower() in (".safetensors", ".onnx")


def _forecast(path: str) -> Forecast | None:
    try:
        return find_forecast(path)
    except WeatherZooError:
        return None  # opened as data, it is reported together with the other faulty files


def _lines(facts: dict[str, object]) -> str:
    width = max(map(len, facts)) + 2
    return "\n".join(f"{name:{width}}{fact}" for name, fact in facts.items() if fact)


def _names(names: Sequence[str]) -> str:
    return ", ".join(map(short_name, names))


def _describe_model(path: str) -> str:
    from weatherzoo.forecaster.torch_forecaster import TorchForecaster
    from weatherzoo.loading.opening import load

    model = load(path)
    task = model.task
    facts: dict[str, object] = {
        "model": model.description,
        "grid": model.grid,
        "frames": task.frames,
        "surface": _names(task.surface),
        "upper air": _names(task.upper),
        "levels": task.upper and describe_levels(task.levels),
        "static": _names(task.static),
    }
    if isinstance(model, TorchForecaster):
        sizes = model.card.model.model_dump(mode="json", exclude={"name"})
        facts["parameters"] = f"{sum(one.numel() for one in model.parameters()):,}"
        facts["network"] = ", ".join(f"{name} {value}" for name, value in sizes.items())
        facts |= {name: text for name, text in model.card.origin.items() if name not in facts}
    return _lines(facts)


def _describe_forecast(forecast: Forecast) -> str:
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
        "static": LAND in forecast.first and short_name(LAND),
    }
    return _lines(facts | {name: forecast.attrs.get(name) for name in RECORDED})


def _describe_fit(data: xr.Dataset, path: str, check: bool) -> str:
    """Reads the last state that the model could start from, as a rollout would."""
    from weatherzoo.forecasting.starts import possible_times
    from weatherzoo.loading.opening import load

    model = load(path)
    task = model.task
    leads = -task.step_hours * np.arange(task.frames)
    try:
        frames = Frames(data, task, model.grid)
        if not len(times := possible_times(frames, leads.tolist())):
            raise WeatherZooError(
                f"The model needs {task.frames} times {task.step_hours} h apart. There are none."
            )
        state = frames.read(times[-1:], None if frames.members is None else frames.members[0])
        if (statistics := model.statistics) is not None:
            check_range(state, task, statistics.mean, statistics.std)
    except WeatherZooError as error:
        if check:
            raise
        return str(error)
    return (
        f"Nothing is missing. The model can start from {describe_times(times)}.\n"
        f"The values at {format_time(times[-1])} were read, and are plausible."
    )
