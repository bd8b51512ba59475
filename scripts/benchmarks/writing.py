"""Time what a forecast costs outside the network, which is what a fast GPU waits for.

The network is replaced by a sleep, and the weather is synthetic. Earth2Studio's Python runs this
file too.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from scripts.benchmarks.jobs import peak_bytes, seconds
from scripts.benchmarks.processes import run_apart

SLEEP, STEPS = 0.25, 8  # about a fast GPU's step at 0.25°
SMALL_GRID, SMALL_TIMES = (33, 64), 100
START, STEP = np.datetime64("2020-01-01", "ns"), np.timedelta64(6, "h").astype("m8[ns]")

# Each row's job. A hindcast has two initial times, so it reads meanwhile and marks its parts.
ROWS: dict[str, tuple] = {
    "plain write": ("plain",),
    **{f"weatherzoo .{suffix}": ("ours", suffix, 1) for suffix in ("nc", "zarr", "grib2")},
    "weatherzoo .zarr, a hindcast": ("ours", "zarr", 2),
}
PEERS = {
    "Earth2Studio NetCDF4Backend": ("earth2studio", "netcdf", ""),
    **{
        f"Earth2Studio {name}{', as ours' if codec else ''}": ("earth2studio", kind, codec)
        for name, kind in (("ZarrBackend", "zarr"), ("AsyncZarrBackend", "async"))
        for codec in ("", "lz4")
    },
}


def noisy_atmosphere(*size: Any) -> xr.Dataset:
    """Make synthetic fields with a little noise, so that they compress as badly as real ones."""
    from weatherzoo.data.synthetic import synthetic_atmosphere

    random, data = np.random.default_rng(0), synthetic_atmosphere(*size)
    data = data[[key for key, field in data.items() if "time" in field.dims]].load()
    for field in data.values():
        field.values *= 1 + 1e-3 * random.standard_normal(field.shape, np.float32)
    return data


def write_states(folder: str) -> dict[str, float]:
    from weatherzoo.data.frames import Frames

    sizes = {"large": (721, 1440, 2), "small": (*SMALL_GRID, SMALL_TIMES, (500, 850))}
    for name, size in sizes.items():
        data = noisy_atmosphere(*size)
        data.to_netcdf(f"{folder}/{name}.nc")
        if name == "large":
            np.save(f"{folder}/state.npy", Frames(data, _task(data)).read(data.time.values[:1]))
    return {}


def _task(data: xr.Dataset) -> Any:
    from weatherzoo.domain.task import Task

    surface, upper = ([str(name) for name in data if data[name].ndim == n] for n in (3, 4))
    return Task.of(6, surface=surface, upper=upper, levels=data.level.values.tolist())


def _rollout(data: str, out: Path, times: int, sleep: float, resume: bool = False) -> list[float]:
    """Roll out a model that only sleeps, and return the clock's time at each of its steps."""
    import weatherzoo
    from weatherzoo.domain.grid import Grid

    calls = []

    class Sleeping(weatherzoo.Forecaster):
        checkpoint = "sleeping 0"  # as if it had a file, so that it can resume

        def step(self, state: Any, *_: Any) -> Any:
            calls.append(time.perf_counter())
            time.sleep(sleep)
            return state[:, -1]

    model = Sleeping()
    with xr.open_dataset(data) as opened:
        model.task, model.grid, init = _task(opened), Grid.of(opened), opened.time.values[:times]
    weatherzoo.rollout(
        model, data, list(init), lead=f"{6 * STEPS}h", out=out, resume=resume
    ).close()
    return calls


def _result(steps: int, start: float, scratch: str) -> dict[str, float]:
    """Return the seconds per step until the writer returned, and until the disk had it all."""
    returned = time.perf_counter() - start
    os.sync()
    return {
        "returned": returned / steps,
        "flushed": (time.perf_counter() - start) / steps,
        "stored": sum(file.stat().st_size for file in Path(scratch).rglob("*")),
        "bytes": peak_bytes(),
    }


def ours(folder: str, suffix: str, times: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        calls = _rollout(f"{folder}/large.nc", Path(scratch, f"f.{suffix}"), int(times), SLEEP)
        return _result(len(calls), calls[0], scratch)


def plain(folder: str) -> dict[str, float]:
    """Time writing the same bytes with no format and no sleep, to show what the disk can take."""
    state = np.load(f"{folder}/state.npy")
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        start = time.perf_counter()
        with Path(scratch, "bytes").open("wb") as file:
            for _ in range(STEPS + 1):
                file.write(state.data)
        return _result(STEPS, start, scratch)


def earth2studio(folder: str, kind: str, codec: str) -> dict[str, float]:
    from earth2studio import io
    from zarr.codecs import BloscCodec

    state, leads = np.load(f"{folder}/state.npy")[None], STEP * np.arange(STEPS + 1)
    coords: dict[str, Any] = {
        "time": np.array([START]),
        "lead_time": leads,
        "variable": [f"v{index}" for index in range(state.shape[2])],
        "lat": np.linspace(90, -90, 721),
        "lon": np.arange(1440) / 4,
    }
    whole = xr.DataArray(np.broadcast_to(state, [*map(len, coords.values())]), coords)
    codecs: Any = (
        BloscCodec(cname="lz4", clevel=5, shuffle="shuffle", typesize=4) if codec else None
    )
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        if kind == "netcdf":
            writer = io.NetCDF4Backend(f"{scratch}/f.nc", {"mode": "w"})
        elif kind == "zarr":
            writer = io.ZarrBackend(f"{scratch}/f.zarr", zarr_codecs=codecs)
        else:
            along = {dim: coords[dim] for dim in ("time", "lead_time")}
            writer = io.AsyncZarrBackend(
                f"{scratch}/f.zarr", along, blocking=False, zarr_codecs=codecs
            )
        writer.add_array(whole)
        for position in range(STEPS + 1):
            time.sleep(SLEEP if position else 0)
            writer.write(xr.DataArray(state, coords | {"lead_time": leads[[position]]}))
            if not position:
                start = time.perf_counter()
        writer.close()
        return _result(STEPS, start, scratch)


def small_grid(folder: str) -> dict[str, float]:
    """Time whole rollouts on a small grid with a network that takes no time, as the best of 3."""

    def once(name: str) -> float:
        file, _, resume = name.partition(" ")
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            job = f"{folder}/small.nc", Path(scratch, f"f{file}"), SMALL_TIMES, 0, bool(resume)
            return seconds(lambda: _rollout(*job))

    names = ".nc", ".zarr", ".grib2", ".nc --resume", ".grib2 --resume"
    return {name: min(once(name) for _ in range(3)) for name in names}


def writing(folder: Path, rounds: int, peer: str | None) -> Iterator[str]:
    """Yield the table of writing times. `peer` is the Python of an Earth2Studio environment."""
    run_apart("writing", "write_states", folder)
    jobs = ROWS | (PEERS if peer else {})
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, (function, *arguments) in jobs.items():
            os.sync()
            python = peer if peer and name in PEERS else sys.executable
            runs[name].append(run_apart("writing", function, folder, *arguments, python=python))
    title = f"a step at 0.25°, of {SLEEP} s"
    yield f"{title:42}{'returned':>10}{'range':>12}{'flushed':>10}{'file GB':>9}{'peak GB':>9}"
    for name, results in runs.items():
        if not results:
            continue
        medians = {key: statistics.median(result[key] for result in results) for key in results[0]}
        times = [result["returned"] for result in results]
        yield (
            f"{name:42}{medians['returned']:10.2f}{f'{min(times):.2f}-{max(times):.2f}':>12}"
            f"{medians['flushed']:10.2f}{medians['stored'] / 1e9:9.2f}{medians['bytes'] / 1e9:9.2f}"
        )
    times_of = run_apart("writing", "small_grid", folder)
    listed = ", ".join(f"{name} {spent:.2f} s" for name, spent in times_of.items())
    yield f"{SMALL_TIMES} initial times at {SMALL_GRID[0]} × {SMALL_GRID[1]}: {listed}"


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
