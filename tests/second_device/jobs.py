"""Small but whole jobs. The tests run each on the CPU, and in the worker on the second device."""

import threading
from itertools import count
from unittest.mock import patch

import pytest
import torch
import xarray as xr

import weatherzoo
from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.forecasting.output.files import ForecastFiles
from weatherzoo.forecasting.output.writer import FileWriter, _Downloader
from weatherzoo.runtime import devices
from weatherzoo.training.run import Run

# The grid needs padding, and the second block of each first stage shifts its windows.
GRID = 9, 16
STATE_BYTES = 4 * 3 * GRID[0] * GRID[1]  # msl, t500 and t850 in float32
_SHARED = {"dim": 8, "mlp_ratio": 1, "residual": True, "clock": ["day"], "drop_path": 0.1}
MODELS = {
    "pangu": _SHARED | {"patch": [2, 2, 2], "depths": [2, 1, 1, 1], "heads": [1, 1, 1, 1]},
    "fengwu": _SHARED | {"patch": [2, 2], "depths": [2, 1, 1], "heads": [1, 1]},
}


def atmosphere():
    return synthetic_atmosphere(*GRID, steps=16, levels=(500, 850), extra=["sst", "tp06"])


def train(name, out, settings=None, **options):
    config = {
        "model": MODELS[name] | {"name": name, "window": [2, 2, 4]},
        "task": {"frames": 2, "surface": ["msl"], "upper": ["t"], "static": ["lsm"]},
        "optimizer": {"learning_rate": 1e-3, "clip": 1},
        "training": {"steps": 2, "batch_size": 2, "roll": True, "mirror": True},
    }
    if "start_from" in options:
        del config["model"], config["task"]
    weatherzoo.train(config, atmosphere(), out=out, settings=settings or {}, **options)


def train_with_one_validation(*args, **options):
    """A short run would otherwise validate more often, the more steps it has."""
    with patch("weatherzoo.training.validation_schedule.CURVE_POINTS", 1):
        train(*args, **options)


def train_in_two_sittings(*args, **options):
    """Interrupted right after its first save, and resumed."""
    save = Run.save

    def save_and_stop(run):
        save(run)
        raise KeyboardInterrupt

    with patch.object(Run, "save", save_and_stop), pytest.raises(KeyboardInterrupt):
        train(*args, **options)
    train(*args, resume=True, **options)


def rollout(folders, device, precision="float32", init="2020-01-01T12", **options):
    models = [weatherzoo.load(folder, device, precision) for folder in folders]
    return weatherzoo.rollout(models, atmosphere(), init, **options).load()


def experiment(folder, device):
    """An analysis from stations and one from maps, and a steered forecast from the second."""
    data, init, model = atmosphere(), "2020-01-01T12", weatherzoo.load(folder, device)
    options = {"window": "12h", "iterations": 2, "boundary": True}
    seen = weatherzoo.point(data, [(20, 40), (-10, 100)], variables="msl,sst,z500")
    found = [
        weatherzoo.assimilate(model, data, init, observations=one, **options)
        for one in (seen, data)
    ]
    bump = xr.Dataset({"msl": data.latitude + 0 * data.longitude})
    shift = model.to_tensor(bump)
    steered = {"increment": bump, "tendency": bump, "nudge": "30,0,0,90", "nudge_time": "6h"}
    steered["intervene"] = lambda state, _: state + shift
    return [*found, weatherzoo.rollout(model, found[1], init, lead="12h", **steered)]


def evaluate(folder, device, stations=(), **options):
    data = atmosphere()
    if stations:
        options["truth"] = weatherzoo.point(data, stations, variables=options["variables"])
    elif not options.get("spectra"):
        options["climatology"] = data.groupby("time.hour").mean().drop_vars("land_sea_mask")
    init = "2020-01-01T12/2020-01-01T18/6h"
    return weatherzoo.evaluate(folder, data, init, device=device, members=3, **options)


def to_a_slow_disk(folder, out, device, steps=4, reuses_early=False):
    """A step is written only once the next has been taken. Each adds 1%, and spoils its input.

    Returns the forecast, and the number of buffers that were made for it.
    """
    model = weatherzoo.load(folder, device)
    step = model.step  # A hook in its place would make each netCDF write wait.
    model.step = lambda frames, *rest: 1.01 * step(frames, *rest) + frames.zero_()[:, 0]
    write, take, new_buffer = ForecastFiles._write, FileWriter.take, _Downloader.new_buffer
    buffers, writes, taken = [], count(), [threading.Event() for _ in range(steps + 1)]

    def noted(*given):
        buffers.append(new_buffer(*given))
        return buffers[-1]

    def take_and_say_so(self, step, batch, position):
        take(self, step, batch, position)
        for buffer in buffers if reuses_early else ():
            self._free[buffer.shape].append(buffer)
        taken[position].set()

    def write_late(*given):
        assert taken[min(steps, next(writes) // 2 + 1)].wait(60)  # a step has two variables
        return write(*given)

    with (
        patch.object(ForecastFiles, "_write", write_late),
        patch.object(_Downloader, "new_buffer", noted),
        patch.object(FileWriter, "take", take_and_say_so),
    ):
        options = {"init": "2020-01-01T12", "lead": f"{6 * steps}h", "out": out}
        return weatherzoo.rollout(model, atmosphere(), **options).load(), len(buffers)


def passes(folder, device, count, precision="float32"):
    """Forward and backward, as in a user's own loop, on the inputs that the model reads."""
    model = weatherzoo.load(folder, device, precision).requires_grad_()
    state, time = model.inputs(atmosphere(), "2020-01-01T12")
    for _ in range(count):
        model.train()(state, time).mean().backward()
        with torch.inference_mode():
            next(model.eval().unroll(state, time, steps=1))


def install_device():
    from tests.second_device import device  # noqa: F401

    devices._present_devices = lambda: {"second": 1, "cpu": 1}


def watched(job, *args, **kwargs):
    from tests.second_device.device import transfers

    transfers.clear()
    return job(*args, device="second:0", **kwargs), transfers


def statement(code, device):
    """One line of code, with a tensor `here` on the CPU and a tensor `there` on the device."""
    names = {"torch": torch, "here": torch.ones(2, 2), "there": torch.ones(2, 2, device=device)}
    exec(code, names)
