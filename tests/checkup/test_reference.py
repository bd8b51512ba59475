"""The comparison with Google's run, on local stores of its layout and a narrow stand-in model.

The reference comes from an independent NumPy implementation of the published network.
"""

import shutil
from dataclasses import replace

import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import weatherzoo
from tests.loading import graphs, published_pangu
from tests.loading.graphs import LONG, PANGU_ORDER
from tests.servers import serve
from weatherzoo import WeatherZooError
from weatherzoo.checkup import reference
from weatherzoo.domain.grid import Grid
from weatherzoo.forecaster.card import PanguConfig
from weatherzoo.loading.onnx.file import OnnxFile
from weatherzoo.loading.published import pangu_weights
from weatherzoo.loading.published.catalogue import MODELS

pytestmark = pytest.mark.usefixtures("without_device_checks")

SHAPE, DIM = (25, 96), 8
START = np.datetime64("2018-01-01T00", "ns")
LEADS = pd.timedelta_range("6h", periods=40, freq="6h")  # with no lead 0


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """The imported model, a state in the published order, and the published network's result."""
    tensors = published_pangu.make_tensors(SHAPE, DIM)
    path = tmp_path_factory.mktemp("published") / "pangu_weather_24.onnx"
    graphs.write_graph(path, *graphs.pangu_ports(SHAPE), tensors=tensors)
    with pytest.MonkeyPatch.context() as patch:
        sizes = PanguConfig(dim=DIM, heads=(2, 4, 4, 2), built_in_maps=True)
        patch.setattr(pangu_weights, "SIZES", sizes)
        model = pangu_weights.import_pangu(OnnxFile(path))
    state = graphs.stack(graphs.weather(shape=SHAPE).isel(time=0), PANGU_ORDER)
    return model, state, published_pangu.forward(tensors, state)


def write_store(path, axes, at, state, levels):
    """Write a Zarr 2 store with the real one's long axes, in which only the chunks `at` exist."""
    grid, sizes = Grid.globe(*SHAPE), [len(labels) for labels in axes.values()]
    fields = {}
    for name in dict.fromkeys(name for name, _ in PANGU_ORDER):
        if (name, None) in PANGU_ORDER:
            dims, values = (), state[PANGU_ORDER.index((name, None))]
        else:
            dims, values = ("level",), state[[PANGU_ORDER.index((name, hpa)) for hpa in levels]]
        fields[LONG[name]] = (*axes, *dims, "latitude", "longitude"), values
    blank = {
        name: (dims, dask.array.empty((*sizes, *values.shape), dtype="f4", chunks=-1))
        for name, (dims, values) in fields.items()
    }
    coordinates = axes | {"level": levels, "latitude": np.float32(grid.latitude)}
    coordinates["longitude"] = np.float32(grid.longitude)
    chunks = {name: {"chunks": (1,) * len(axes) + maps.shape} for name, (_, maps) in fields.items()}
    xr.Dataset(blank, coordinates).to_zarr(path, zarr_format=2, compute=False, encoding=chunks)
    one_step = {
        name: (dims, np.float32(values)[(None,) * len(axes)])
        for name, (dims, values) in fields.items()
    }
    region = {axis: slice(i := labels.get_loc(at[axis]), i + 1) for axis, labels in axes.items()}
    xr.Dataset(one_step).to_zarr(path, region=region)


@pytest.fixture
def publish(stand_in, tmp_path, monkeypatch):
    """Put the stand-in into the cache under a published name, and write the two stores."""
    model, state, _ = stand_in
    monkeypatch.setenv("WEATHERZOO_CACHE", str(tmp_path / "cache"))

    def write(hours, official):
        name = f"pangu-weather-{hours}h"
        monkeypatch.setitem(MODELS, name, replace(MODELS[name], grid=model.grid))
        model.card = model.card.model_copy(update={"task": MODELS[name].task})
        model.save(MODELS[name].checkpoint)
        era5 = {"time": pd.date_range("1959-01-01", "2023-01-10T18", freq="6h")}
        write_store(reference.ERA5, era5, {"time": START}, state, graphs.FROM_THE_GROUND[::-1])
        axes = {"time": pd.date_range(START, "2022-12-31T12", freq="12h")}
        axes["prediction_timedelta"] = LEADS
        at = {"time": START, "prediction_timedelta": f"{hours}h"}
        write_store(reference.OFFICIAL_RUN, axes, at, official, list(graphs.FROM_THE_GROUND))
        return name

    return write


@pytest.mark.parametrize("hours", [24, 6])
def test_the_published_network_agrees_and_one_step_is_downloaded(
    publish, stand_in, tmp_path, monkeypatch, hours
):
    name = publish(hours, stand_in[2])
    with serve(tmp_path) as http:
        monkeypatch.setattr(reference, "ERA5", f"{http.url}/era5.zarr")
        monkeypatch.setattr(reference, "OFFICIAL_RUN", f"{http.url}/pangu.zarr")
        report = weatherzoo.doctor("cpu", model=name)
    summary = report.rows["forecast"]
    assert report.passed and summary.error < 1e-4, summary
    assert f"{hours} h from 2018-01-01T00" in summary.note and "69 of 69" in summary.note
    assert "provisional" in summary.note
    assert sum(check.startswith("forecast: ") for check in report.rows) == 69
    chunks = [path for path in http.requests if path.split("/")[2] in LONG.values()]
    assert len(chunks) <= 2 * 9


def test_each_channel_that_differs_is_named(cli, publish, stand_in):
    _, state, official = stand_in
    official, change = official.copy(), official - state
    t850, msl, u10, q50 = map(
        PANGU_ORDER.index, [("t", 850), ("msl", None), ("u10", None), ("q", 50)]
    )
    official[t850] += 0.03 * np.sqrt(np.mean(change[t850] ** 2))
    official[u10] += 0.01 * np.sqrt(np.mean(change[u10] ** 2))  # within the tolerance
    official[msl, :, 0] = state[msl, :, 0]  # a seam at the first longitude
    official[q50, 3, 4] = np.nan
    result = cli("doctor", "--device", "cpu", "--model", publish(24, official))
    failed = {line.split("|")[1].strip() for line in result.out.splitlines() if "FAILED" in line}
    assert result.status == 1
    assert failed == {"forecast", "forecast: t850", "forecast: msl", "forecast: q50"}
    assert "error 3.0e-02" in result.out and "error 1.0e-02" in result.out


def test_a_reference_without_values_fails(publish, stand_in):
    name = publish(24, np.full_like(stand_in[2], np.nan))
    assert len(weatherzoo.doctor("cpu", model=name).failed) == 70


@pytest.mark.parametrize(
    ("model", "suffix"), [("sample", "grib2"), ("sample-ensemble", "nc"), ("sample", "zarr")]
)
def test_a_model_agrees_with_its_own_forecast(cli, tmp_path, model, suffix):
    out, init = tmp_path / f"f.{suffix}", weatherzoo.open_era5("sample").time.values[3]
    weatherzoo.rollout(model, "sample", init, lead="1d", every="12h", out=out)
    result = cli("doctor", "--model", model, "--data", "sample", "--reference", out)
    assert result.status == 0 and "12 h from" in result.out, result.out


def test_another_model_does_not_agree():
    forecast = weatherzoo.rollout("sample-ensemble", "sample", lead="6h")
    assert "forecast" in weatherzoo.doctor(model="sample", data="sample", reference=forecast).failed


def test_a_reference_that_does_not_fit_is_refused_before_any_work(publish, stand_in):
    forecast = weatherzoo.rollout("sample", "sample", lead="6h")
    for unfit, cause in [
        (forecast.isel(latitude=slice(None, None, 2)), "on the model's grid"),
        (forecast.isel(prediction_timedelta=[0]), "no lead that"),
        (forecast.assign_coords(time=[START]), "none of the reference's initial times"),
    ]:
        with pytest.raises(WeatherZooError, match=cause):
            weatherzoo.doctor(model="sample", data="sample", reference=unfit)
    name = publish(24, stand_in[2])
    shutil.rmtree(reference.OFFICIAL_RUN)
    with pytest.raises(WeatherZooError, match=r"pangu\.zarr"):
        weatherzoo.doctor(model=name)
