"""Time everyday jobs in CPU seconds, each beside the plain way in xarray, NumPy or pandas.

    python -m scripts.benchmarks.everyday FOLDER [--against CHECKOUT] [--only JOB]...

The weather is synthetic, at 1° with 69 channels unless a job says otherwise. Its files take 1 GB,
and are kept in FOLDER for the next run. Start-up is not counted unless a job says so.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import weatherzoo

ROOT = Path(__file__).resolve().parents[2]
START, STEP = np.datetime64("2020-01-01", "ns"), np.timedelta64(6, "h").astype("m8[ns]")
LEAD, STEPS = "prediction_timedelta", 21
PLACE = 50.3, 3.3
SPLIT_LEADS = 20
MOST_RUNS, ENOUGH_SECONDS = 3, 3.5  # A quick job is repeated, and its least time counts.
HINDCAST_TIMES = 4  # At 1°, these are two batches.


def prepare(folder: Path) -> None:
    """Write the jobs' input files."""
    from scripts.benchmarks.writing import noisy_atmosphere

    era5 = noisy_atmosphere(181, 360, STEPS)
    era5.to_netcdf(folder / "era5.nc")
    _as_forecast(era5, folder / "forecast.nc")

    axes = {"time": START + STEP * np.arange(STEPS)}
    axes |= {"latitude": np.linspace(90, -90, 721), "longitude": np.arange(1440) / 4}
    values = 101_000 + np.random.default_rng(0).integers(0, 64, (STEPS, 721, 1440)).astype("f4")
    msl = xr.Dataset({"msl": (list(axes), values, {"units": "Pa"})}, axes)
    # netCDF itself chooses such chunks for a month, so the CDS delivers them.
    packing = {"zlib": True, "complevel": 1, "chunksizes": (STEPS, 241, 480)}
    msl.to_netcdf(folder / "cds.nc", encoding={"msl": packing})
    _as_forecast(msl, folder / "msl.nc")
    (folder / "prepared").touch()


def _as_forecast(analyses: xr.Dataset, path: Path) -> None:
    """Write analyses as if they were one forecast, with each map in a chunk as `rollout` has it."""
    forecast = analyses.rename(time=LEAD).assign_coords({LEAD: STEP * np.arange(STEPS)})
    forecast = forecast.expand_dims(time=[START])
    chunks = {name: (1,) * (maps.ndim - 2) + maps.shape[-2:] for name, maps in forecast.items()}
    forecast.to_netcdf(path, encoding={name: {"chunksizes": chunks[name]} for name in chunks})


def _open(path: Path) -> xr.Dataset:
    return xr.open_dataset(path, engine="netcdf4", decode_timedelta=True)


def _plain_point(path: Path) -> None:
    """Read the four cells round the place, and average them."""
    with _open(path) as data:
        row, column = (
            abs(data[axis].values - degrees).argmin()
            for axis, degrees in zip(("latitude", "longitude"), PLACE, strict=True)
        )
        cells = data.isel(latitude=slice(row, row + 2), longitude=slice(column, column + 2))
        cells.load().mean(["latitude", "longitude"])


def _plain_score(folder: Path) -> None:
    """Load both files whole, and take the four weighted scores that `score` gives."""
    forecast, truth = _open(folder / "msl.nc").msl[0].values, _open(folder / "cds.nc").msl
    weights, maps = np.cos(np.deg2rad(truth.latitude.values)), truth.values
    for predicted, true in zip(forecast, maps, strict=True):
        error, change = np.subtract(predicted, true, dtype=float), maps[0] - true
        for term in (error**2, error, abs(error), change**2):
            np.average(term.mean(1, dtype=float), weights=weights)


def _places() -> list[tuple[float, float]]:
    """Return so many places that a forecast has a million rows at them."""
    random, count = np.random.default_rng(0), 10**6 // STEPS
    return random.uniform((-89, 0), (89, 360), (count, 2)).round(2).tolist()


def _point_to_csv(folder: Path, out: Path) -> None:
    import pandas as pd

    places = pd.DataFrame(_places(), columns=["latitude", "longitude"])
    weatherzoo.point(folder / "forecast.nc", places, variables="msl,t2m,u10,v10", out=out / "p.csv")


def _plain_csv(folder: Path, out: Path) -> None:
    """Take the nearest cells, which is less work than interpolating."""
    latitude, longitude = (xr.DataArray(degrees, dims="place") for degrees in np.array(_places()).T)
    with _open(folder / "forecast.nc") as data:
        surface = data.drop_dims("level").load()
    table = surface.sel(latitude=latitude, longitude=longitude, method="nearest").to_dataframe()
    table.to_csv(out / "p.csv")


def _plain_climatology(folder: Path, out: Path) -> None:
    with _open(folder / "era5.nc") as data:
        data.load().groupby("time.hour").mean(skipna=False).to_netcdf(out / "c.nc")


def _plain_spectra(folder: Path, _: Path) -> None:
    """Average the power of each row from 30° to 60°, in the forecast and in the truth."""
    for name in ("forecast.nc", "era5.nc"):
        with _open(folder / name) as data:
            latitude = data.latitude.values
            rows = (abs(latitude) >= 30) & (abs(latitude) <= 60)
            for field in data.values():
                waves = np.fft.rfft(field.values[..., rows, :].astype(float))
                np.cos(np.deg2rad(latitude[rows])) @ abs(waves) ** 2


def _persistence(data: Path | str) -> Any:
    """Make a model that costs nothing, so that only the reading and the writing are timed."""
    from weatherzoo.domain.grid import Grid
    from weatherzoo.domain.task import Task

    class Persistence(weatherzoo.Forecaster):
        checkpoint = "persistence 0"  # With a file, its rollouts can resume.

        def step(self, state: Any, *_: Any) -> Any:
            return state[:, -1]

    model, era5 = Persistence(), weatherzoo.open_era5(data)
    surface, upper = ([str(name) for name in era5 if era5[name].ndim == rank] for rank in (3, 4))
    model.task = Task.of(6, surface=surface, upper=upper, levels=era5.level.values.tolist())
    model.grid = Grid.of(era5)
    return model


def _split(suffix: str) -> Callable[[Path, Path], object]:
    def write(_: Path, out: Path) -> None:
        name, lead = out / f"f{{lead}}{suffix}", f"{6 * (SPLIT_LEADS - 1)}h"
        weatherzoo.rollout(_persistence("sample"), "sample", lead=lead, out=name).close()

    return write


def _hindcast(folder: Path, out: Path | None) -> xr.Dataset:
    era5, init = folder / "era5.nc", list(START + STEP * np.arange(HINDCAST_TIMES))
    return weatherzoo.rollout(_persistence(era5), era5, init, lead="24h", out=out)


def _bad_lead(_: Path, out: Path) -> None:
    command = f"-m weatherzoo rollout sample --model sample --lead soon --out {out / 'f.nc'}"
    refusal = subprocess.run([sys.executable, *command.split()], capture_output=True, cwd=out)
    assert b"not a duration" in refusal.stderr, refusal.stderr


class Job(NamedTuple):
    """Each function is given the folder of the inputs, and an empty one for its output."""

    title: str
    ours: Callable[[Path, Path], object]
    plain: Callable[[Path, Path], object] | None = None
    parts: int = 1  # The time is given for each of these.


JOBS = {
    "point-cds": Job(
        "point, 21 compressed steps at 0.25° in one chunk",
        lambda folder, _: weatherzoo.point(folder / "cds.nc", PLACE),
        lambda folder, _: _plain_point(folder / "cds.nc"),
    ),
    "score-cds": Job(
        "score against that file",
        lambda folder, _: weatherzoo.score(folder / "msl.nc", folder / "cds.nc"),
        lambda folder, _: _plain_score(folder),
    ),
    "point": Job(
        "point",
        lambda folder, _: weatherzoo.point(folder / "forecast.nc", PLACE),
        lambda folder, _: _plain_point(folder / "forecast.nc"),
    ),
    "point-csv": Job("point to CSV, a million rows", _point_to_csv, _plain_csv),
    "climatology": Job(
        "climatology",
        lambda folder, out: weatherzoo.climatology(folder / "era5.nc", out / "c.nc").close(),
        _plain_climatology,
    ),
    "spectra": Job(
        "spectra",
        lambda folder, _: weatherzoo.spectra(folder / "forecast.nc", folder / "era5.nc"),
        _plain_spectra,
    ),
    "split-nc": Job("a split file of .nc, at 5°", _split(".nc"), parts=SPLIT_LEADS),
    "split-zarr": Job("a split file of .zarr, at 5°", _split(".zarr"), parts=SPLIT_LEADS),
    "hindcast-nc": Job(
        "writing a rollout of two batches to .nc",
        lambda folder, out: _hindcast(folder, out / "f.nc").close(),
        lambda folder, out: _hindcast(folder, None).to_netcdf(out / "f.nc"),
    ),
    "hindcast-grib": Job(
        "the same to .grib2", lambda folder, out: _hindcast(folder, out / "f.grib2").close()
    ),
    "bad-lead": Job("refusing a bad --lead, with start-up", _bad_lead),
}


def _cpu_seconds() -> float:
    """Return the CPU time of this process and of its finished children."""
    spent = os.times()
    return time.process_time() + spent.children_user + spent.children_system


def _warm_up(out: Path, names: Sequence[str]) -> None:
    """Import all that the jobs need, by running small ones."""
    weatherzoo.point("sample", PLACE, out=out / "p.csv")
    weatherzoo.climatology("sample", out / "c.nc").close()
    _open(out / "c.nc").close()
    _ = weatherzoo.score
    if any(name.startswith(("split", "hindcast")) for name in names):
        for suffix in (".nc", ".zarr", ".grib2"):
            path = out / f"f{suffix}"
            weatherzoo.rollout("sample", "sample", "2026-02-01", lead="6h", out=path).close()


def measure(folder: Path, side: str, names: Sequence[str]) -> dict[str, float]:
    """Time each job in this process. `side` is `ours` or `plain`."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        _warm_up(Path(scratch), names)
    seconds = {}
    for name in names:
        if work := getattr(JOBS[name], side):
            runs = [_seconds_of(work, folder)]
            while sum(runs) < ENOUGH_SECONDS and len(runs) < MOST_RUNS:
                runs.append(_seconds_of(work, folder))
            seconds[name] = min(runs) / JOBS[name].parts
    return seconds


def _seconds_of(work: Callable[[Path, Path], object], folder: Path) -> float:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        began = _cpu_seconds()
        work(folder, Path(scratch))
        return _cpu_seconds() - began


def _apart(folder: Path, side: str, names: Sequence[str], checkout: Path) -> dict[str, float]:
    """Run `measure` in a fresh process, which imports weatherzoo from the checkout."""
    only = [f"--only={name}" for name in names]
    command = [sys.executable, "-P", __file__, str(folder), f"--side={side}", *only]
    environment = os.environ | {"PYTHONPATH": str(checkout.absolute())}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed with status {done.returncode}:\n{done.stderr}")
    return json.loads(done.stdout)


def everyday(folder: Path, against: Path | None = None, names: Sequence[str] = ()) -> Iterator[str]:
    """Yield the lines of the table. `against` is the checkout of an earlier version."""
    folder, names = folder / "everyday", names or list(JOBS)
    if not (folder / "prepared").exists():
        folder.mkdir(parents=True, exist_ok=True)
        prepare(folder)
    columns = {"ours": _apart(folder, "ours", names, ROOT)}
    if against:
        columns["earlier"] = _apart(folder, "ours", names, against)
    columns["plain way"] = _apart(folder, "plain", names, ROOT)
    yield f"{'CPU seconds':52}" + "".join(f"{title:>11}" for title in columns)
    for name in names:
        cells = (f"{own[name]:11.3f}" if name in own else 11 * " " for own in columns.values())
        yield f"{JOBS[name].title:52}{''.join(cells)}".rstrip()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--against", metavar="CHECKOUT", type=Path, help="an earlier version")
    parser.add_argument("--only", action="append", choices=JOBS, help="a job; may be repeated")
    parser.add_argument("--side", choices=("ours", "plain"), help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.side:
        print(json.dumps(measure(given.folder, given.side, given.only)))
    else:
        print(*everyday(given.folder.absolute(), given.against, given.only), sep="\n")


if __name__ == "__main__":
    main()
