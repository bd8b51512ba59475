"""The formats of the third release, frozen with the results that the release gave for them.

The weather is synthetic. Each training folder was stopped after step 4 of 6, and its `whole.csv`
is the log of the unbroken run.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import weatherzoo
from tests.training.helpers import assert_ends_as_unbroken

FROZEN = Path(__file__).parent / "fixtures/release_3"
ERA5, MODEL, INIT = FROZEN / "era5.nc", FROZEN / "model.safetensors", "2020-01-05"
SCORES = pd.read_csv(FROZEN / "scores.csv")


def assert_same_fields(forecast, name):
    for variable, field in xr.load_dataset(FROZEN / name, decode_timedelta=True).items():
        tolerance = 1e-4 * float(field.std())
        np.testing.assert_allclose(forecast[variable], field, rtol=1e-6, atol=tolerance)


@pytest.mark.parametrize("model", ["model.safetensors", "export.onnx"])
def test_a_model_forecasts_as_it_did(model):
    assert_same_fields(weatherzoo.rollout(FROZEN / model, ERA5, INIT, lead="12h"), "forecast.nc")


def test_analyses_start_the_forecast_that_they_did():
    forecast = weatherzoo.rollout(MODEL, FROZEN / "analyses.nc", "2020-01-04T18", lead="6h")
    assert_same_fields(forecast, "from_analyses.nc")
    assert "assimilated observations" in forecast.future_inputs


@pytest.mark.parametrize("name", SCORES.file.unique())
def test_a_forecast_scores_as_it_did(name):
    """A nudged box and a rim are left out of the scores, so their records must have been read."""
    rows = weatherzoo.score(
        FROZEN / name, ERA5, climatology=FROZEN / "climatology.nc", variables="msl"
    )
    released = SCORES[SCORES.file == name].dropna(axis=1, how="all")
    numbers = released.select_dtypes("number").columns
    np.testing.assert_allclose(rows[numbers], released[numbers], rtol=1e-6, atol=1e-6)
    for column in released.filter(["trained_on", "future_inputs"]):
        assert rows[column].tolist() == released[column].tolist()


@pytest.mark.parametrize("name", ["training", "replaying"])
def test_a_run_ends_as_it_would_have(tmp_path, name):
    run = shutil.copytree(FROZEN / name, tmp_path / name)
    model = weatherzoo.train(run / "config.yaml", ERA5, out=run, resume=True, device="cpu")
    assert_ends_as_unbroken(run)
    if name == "training":
        assert_same_fields(weatherzoo.rollout(model, ERA5, INIT, lead="12h"), "forecast.nc")


def test_statistics_give_the_model_that_they_did(tmp_path):
    settings = {"training.steps": 0, "data.statistics": FROZEN / "statistics.nc"}
    config = FROZEN / "training/config.yaml"
    model = weatherzoo.train(config, ERA5, out=tmp_path / "run", settings=settings)
    released = weatherzoo.load(MODEL)
    for name in ("mean", "std", "change_std", "mean_state"):
        np.testing.assert_allclose(getattr(model, name), getattr(released, name), rtol=1e-6)
