"""The commands of docs/weatherbench.md, shortened, on local stores laid out like the bucket's.

The weather is synthetic. No command is given the bucket's address.
"""

import re
from pathlib import Path
from string import Template

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.image import imread

from tests.cli.test_tutorial import run_commands
from weatherzoo.data.fetch import archive
from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.domain.grid import Grid
from weatherzoo.forecaster.card import Card
from weatherzoo.forecaster.checkpoint import read_card
from weatherzoo.forecaster.sizing import meta_model
from weatherzoo.training.config.reading import load_config
from weatherzoo.training.config.tasks import resolve_task

PAGE = (Path(__file__).parents[2] / "docs" / "weatherbench.md").read_text(encoding="utf-8")
GRID = re.findall(r"^GRID=(.*)", PAGE, re.MULTILINE)[0]
HOUR = np.timedelta64(1, "h")
# The stored forecasts are the truth with this much added to the geopotential.
ERRORS = {"hres/2016-2022-0012-": 40, "pangu/2018-2022_0012_": -30}
SHORT = """\
extends: pangu-base
model: {dim: 8, heads: [1, 1, 1, 1], depths: [2, 1, 1, 1]}
data: {train: 2019-12-22/2019-12-29, valid: 2019-12-30/2019-12-31}
training: {steps: 4, batch_size: 2, multi_step: {0.5: 2, 0.75: 4}, compile: false}
"""


def write_bucket(folder, rows, columns):
    """Write ERA5, a climatology and two forecasts as WeatherBench 2 does at 1.5°.

    Longitude comes before latitude, which ascends. Leads are every 6 h, and Pangu's lack 0.
    """
    era5 = synthetic_atmosphere(rows, columns, steps=56)
    era5["time"] = era5.time - 10 * 24 * HOUR
    era5 = era5.sortby("latitude").transpose(..., "longitude", "latitude")

    def write(data, name):
        data.to_zarr(folder / f"{name}{GRID}.zarr", zarr_format=2, consolidated=True)

    write(era5.chunk(time=8), "era5/1959-2023_01_10-6h-")
    weather = era5[[name for name in era5 if "time" in era5[name].dims]].sel(level=[500, 700, 850])
    starts = xr.DataArray(weather.time.values[36:46:2], dims="start")
    for first, (name, error) in zip((0, 6), ERRORS.items(), strict=True):
        leads = xr.DataArray(np.arange(first, 49, 6) * HOUR, dims="prediction_timedelta")
        forecast = weather.sel(time=starts + leads).drop_vars("time").rename(start="time")
        forecast = forecast.assign_coords(time=starts.values, prediction_timedelta=leads.values)
        forecast["geopotential"] += error
        write(forecast.chunk(time=1), name)
    usual = weather.mean("time", keep_attrs=True).chunk()
    climate = usual.expand_dims(hour=[0, 6, 12, 18], dayofyear=np.arange(1, 367))
    write(climate.chunk(dayofyear=61), "era5-hourly-climatology/1990-2019_6h_")


def shortened(bucket):
    """The page, with local stores, two weeks of weather and a narrow model."""
    page = re.sub(r"^(WB|GRID)=.*\n", "", PAGE, flags=re.MULTILINE)
    page = Template(page).safe_substitute(WB=bucket, GRID=GRID)
    source = f"--source {bucket}/era5/1959-2023_01_10-6h-{GRID}.zarr"
    for whole, short in {
        "1979-01-01/2021-01-10": f"2019-12-22/2020-01-04 {source}",
        "pangu-base era5.zarr": "short.yaml era5.zarr",
        "--sample 4000": "--sample 8",
        "2020-12-31T12/12h --lead 10d": "2020-01-02T00/12h --lead 2d",
    }.items():
        assert whole in page
        page = page.replace(whole, short)
    assert "gs://" not in "".join(re.findall(r"```sh.*?```", page, re.DOTALL))
    return page


def test_from_the_download_to_the_scores(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(archive, "choose_store", lambda *_: pytest.fail("a public store"))
    write_bucket(tmp_path / "bucket", rows=7, columns=12)
    Path("short.yaml").write_text(SHORT)
    printed = run_commands(cli, shortened("bucket"))

    task = read_card("base").task
    assert (len(task.channels), len(task.static), task.step_hours) == (69, 3, 24)
    assert pd.read_csv("base/validation.csv").channel.nunique() == 69
    scores = pd.read_csv("scores.csv").query("variable == 'geopotential' and lead_hours > 0")
    assert list(scores.lead_hours.unique()) == [24, 48] and set(scores.cases) == {3}
    for name, error in ERRORS.items():
        rows = scores[scores.forecast.str.contains(name.partition("/")[2])]
        np.testing.assert_allclose(rows[["rmse", "bias"]], [[abs(error), error]] * 2, rtol=1e-3)
    assert scores.forecast.nunique() == 3 and scores.acc.notna().all()
    assert "z500" in printed["score"]
    assert all(imread(name).std() > 0 for name in ("curves.png", "scores.png", "card.png"))


def test_the_page_states_the_presets_size():
    """A change to pangu-small, which it extends, must not falsify the page's arithmetic."""
    config = load_config("pangu-base")
    task = resolve_task(config.task, archive.USUAL)
    model = meta_model(Card(model=config.model, task=task, grid=Grid.globe(121, 240)))
    millions = sum(weight.numel() for weight in model.parameters()) / 1e6
    training = config.training
    assert f"{millions:.0f} million parameters" in PAGE
    assert f"{training.steps:,} steps of {training.batch_size} samples" in PAGE
    assert (training.precision, training.compile) == ("bfloat16", True)
