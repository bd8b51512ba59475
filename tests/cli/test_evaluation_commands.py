"""What the commands write keeps names as text, and harms no input."""

import csv
import io

import pandas as pd
import pytest

from tests.forecasting.fakes import T2M
from tests.scoring.cases import FORECAST, TRUTH


@pytest.mark.parametrize("name", ["=1+1", "+1+1", "-1+1", "@SUM(1)", " =1+1"])
def test_a_name_is_no_formula_in_a_csv(cli, tmp_path, name):
    forecast, truth = tmp_path / "f.zarr", tmp_path / "t.zarr"
    FORECAST[[T2M]].rename({T2M: name}).to_zarr(forecast, zarr_format=2)
    TRUTH[[T2M]].rename({T2M: name}).to_zarr(truth, zarr_format=2)
    (tmp_path / name).symlink_to(forecast)
    options = "--compare", tmp_path / name, "--region=-10,0,-50,90", "--csv"
    rows = list(csv.DictReader(io.StringIO(cli("score", forecast, truth, *options).out)))
    assert {row["variable"] for row in rows} == {f"'{name}"}
    assert {row["forecast"] for row in rows} == {"f.zarr", f"'{name}"}
    assert {row["region"] for row in rows} == {"-10,0,-50,90"}
    assert min(float(row["bias"]) for row in rows) < 0


@pytest.mark.parametrize(
    "command",
    [
        "climatology era5 --out era5/t.nc",
        "climatology era5/*.nc --out era5/t.nc",
        "score f.nc era5 --compare other.png --plot other.png",
        "score f.nc era5 --climatology other.png --plot other.png",
        "plot map f.nc --track tracks.svg --out tracks.svg",
        "track era5/*.nc --against best.csv --out best.csv",
    ],
)
def test_no_output_replaces_an_input(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "era5").mkdir()
    TRUTH.to_netcdf("era5/t.nc")
    FORECAST.to_netcdf("f.nc")
    FORECAST.to_netcdf("other.png")
    pd.DataFrame({"init": ["a"], "latitude": 0, "longitude": 0}).to_csv("tracks.svg")
    (tmp_path / "best.csv").write_text("time,latitude,longitude\n2020-01-01,0,0\n")
    target = tmp_path / command.split()[-1]
    before = target.read_bytes()
    result = cli(*command.split(), "--overwrite")
    assert (result.status, "is also an input" in result.err) == (2, True)
    assert target.read_bytes() == before
