"""Time whole commands on synthetic data, inside and outside the network, and note their memory."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from scripts.benchmarks.processes import run_apart


def timed(function: Callable[..., Any], spent: list[float]) -> Callable[..., Any]:
    """Wrap a function so that the seconds of each call are appended to `spent`."""

    def wrapper(*arguments: Any, **options: Any) -> Any:
        start = time.perf_counter()
        result = function(*arguments, **options)
        spent.append(time.perf_counter() - start)
        return result

    return wrapper


def run_command(*arguments: str) -> dict[str, float]:
    """Run a command. Return its seconds in the network and making batches, and its peak memory."""
    from unittest.mock import patch

    from scripts.benchmarks.jobs import peak_bytes
    from weatherzoo.cli import main
    from weatherzoo.models import Network

    network: list[float] = []
    data: list[float] = []
    patch.object(Network, "forward", timed(Network.forward, network)).start()
    if arguments[0] == "train":
        from weatherzoo.training.loader import Loader

        passes = Loader.passes
        patch.object(Loader, "passes", timed(lambda *given: list(passes(*given)), data)).start()
    try:
        main(list(arguments))
    except SystemExit as end:
        if end.code:
            raise
    return {"network": sum(network), "data": sum(data), "bytes": peak_bytes()}


def write_quarter_degree(folder: str) -> dict[str, float]:
    """Write a synthetic state at 0.25°, and untrained 6 h and 24 h models with its statistics."""
    import torch

    from scripts.benchmarks.cases import CASES
    from scripts.benchmarks.jobs import build_native
    from weatherzoo.data.frames import Frames
    from weatherzoo.data.synthetic import synthetic_atmosphere
    from weatherzoo.forecaster.checkpoint import save_checkpoint

    case = CASES["pangu-721"]
    data = synthetic_atmosphere(*case.grid, steps=1)
    data.to_netcdf(f"{folder}/state.nc")
    for hours in (6, 24):
        model = build_native(case, hours)
        state = torch.from_numpy(Frames(data, model.task).read(data.time.values))
        model.std, model.mean = torch.std_mean(state, (0, 2, 3))
        save_checkpoint(model, Path(f"{folder}/{hours}h.safetensors"))
    return {}


def write_series(folder: str) -> dict[str, float]:
    """Write two synthetic fields at 2.5° for two months, the size of the winter benchmark."""
    from weatherzoo.data.synthetic import synthetic_atmosphere

    data = synthetic_atmosphere(73, 144, steps=248, levels=(850,))
    data[["mean_sea_level_pressure", "temperature"]].to_netcdf(f"{folder}/series.nc")
    return {}


def _measure(title: str, *arguments: object) -> str:
    start = time.perf_counter()
    result = run_apart("commands", "run_command", *arguments, "--overwrite")
    total = time.perf_counter() - start
    if arguments[0] == "train":
        share = f"{result['data'] / total:.1%} of it making batches"
    else:
        share = f"{total - result['network']:.1f} s of it outside the network"
    return f"{title:44}{total:8.1f} s{result['bytes'] / 1e9:7.2f} GB   {share}"


def tiny_commands(folder: Path) -> Iterator[str]:
    run_apart("commands", "write_series", folder)
    data, run = folder / "series.nc", folder / "run"
    settings = ["--set", "training.steps=100", "--set", "training.multi_step={}"]
    yield _measure(
        "train pangu-tiny, 100 steps", "train", "pangu-tiny", data, "--out", run, *settings
    )
    for steps in (1, 40, 400):
        options = ["--model", run, "--lead", f"{6 * steps}h", "--out", folder / "forecast.nc"]
        yield _measure(f"rollout of pangu-tiny to step {steps}", "rollout", data, *options)


def full_size_commands(folder: Path) -> Iterator[str]:
    run_apart("commands", "write_quarter_degree", folder)
    six, day = (["--model", folder / f"{hours}h.safetensors"] for hours in (6, 24))
    command = ["rollout", folder / "state.nc", "--out", folder / "forecast.nc", *six]
    yield _measure("rollout at 0.25° to 6 h", *command, "--lead", "6h")
    yield _measure("the same to 24 h, with a 24 h model too", *command, *day, "--lead", "24h")


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
