"""The demo, cut short, and the commands that follow it, on the files that it leaves."""

import csv
import io
import json

import numpy as np
import pytest
import torch
import xarray as xr

import weatherzoo
from weatherzoo.cli import demonstration as demo
from weatherzoo.domain.task import Channel


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "GRID", (7, 12))
        patch.setattr(demo, "STEPS", 3)
        patch.setattr(demo, "LEAD", "24h")
        patch.setattr(demo, "plot_scores", lambda *_, **__: None)  # slow, and tested on its own
        (folder / "summary.txt").write_text("".join(demo.run_demo(folder)))
    return folder


def test_the_summary_holds_the_scores_of_the_files(cli, folder):
    result = cli(
        "score", folder / "fengwu.nc", folder / "synthetic.nc", "--variables=msl", "--json"
    )
    day = json.loads(result.out)[-1]
    assert (day["variable"], day["level"], day["lead_hours"]) == (
        "mean_sea_level_pressure",
        None,
        24,
    )
    summary = (folder / "summary.txt").read_text()
    line = next(line for line in summary.splitlines() if line.startswith("msl")).split()
    assert line[2:] == [f"{day['rmse']:.2f}", f"{day['persistence_rmse']:.2f}", "Pa"]
    assert "synthetic" in summary
    assert (folder / "pangu.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_begins_with_a_skilful_real_forecast(folder):
    summary = (folder / "summary.txt").read_text()
    *_, rmse, persistence = next(line for line in summary.splitlines() if "24 h" in line).split()
    assert float(rmse) < 0.6 * float(persistence)
    assert (folder / "real.png").exists()


def test_a_second_demo_needs_overwrite(cli, folder):
    result = cli("demo", "--out", folder)
    assert result.status == 2
    assert "--overwrite" in result.err


def test_rollout_calls_the_model_and_score_reads_the_result(cli, folder, tmp_path):
    data, out = folder / "synthetic.nc", tmp_path / "f.zarr"
    result = cli(
        *("rollout", data, "--model", folder / "pangu", "--lead", "6h", "--init", "2020-01-01"),
        *("--variables", "z,msl", "--levels", "500", "--area", "60,-30,0,30", "--members", "2"),
        *("--out", out, "--device", "cpu"),
    )
    assert (result.status, result.out) == (0, "")
    assert "cpu in float32" in result.err

    model = weatherzoo.load(folder / "pangu")
    with xr.open_dataset(data) as truth, xr.open_dataset(out) as forecast, torch.no_grad():
        maps = [
            truth[one.variable][0].sel({"level": one.level} if one.level else {})
            for one in model.task.channels
        ]
        step = model(torch.tensor(np.stack(maps))[None, None], torch.tensor([1577836800]))
        z500 = step[0, model.task.channels.index(Channel("geopotential", 500))]
        np.testing.assert_allclose(forecast.geopotential[0, 1, 0, 0], z500[1:4, [11, 0, 1]], 1e-6)
        assert "synthetic" in forecast.attrs

    climate = tmp_path / "c.nc"
    later = "2020-01-03/2020-01"
    cli("climatology", data, "--time", later, "--variables", "z,msl", "--out", climate)
    rows = list(csv.DictReader(io.StringIO(cli("score", out, data, "--csv").out)))
    table = cli("score", out, data, "--climatology", climate, "--plot", tmp_path / "s.png").out
    head, *_, last = (line.split() for line in table.splitlines())
    assert " ".join(head[3:]) == (
        "trained on rmse persistence climatology bias mae acc crps spread spread/skill cases"
    )
    assert last[:6] == ["z500", "m2", "s-2", "6", "h", "yes"]
    assert float(last[6]) == pytest.approx(float(rows[-1]["rmse"]), rel=1e-3)
    assert (tmp_path / "s.png").exists()


def test_a_mistake_gets_one_message_and_no_file(cli, folder, tmp_path):
    result = cli(
        *("rollout", folder / "synthetic.nc", "--model", folder / "pangu", "--lead", "7h"),
        *("--out", tmp_path / "f.nc"),
    )
    assert result.status == 2
    assert "cannot reach a lead of 7 h" in result.err
    assert not list(tmp_path.iterdir())


def test_plot(cli, folder, tmp_path):
    assert cli("plot", "training", folder / "pangu", "--out", tmp_path / "a.svg").status == 0
    assert cli("plot", "map", folder / "pangu.nc", "--out", tmp_path / "b.png").status == 0
    assert cli("plot", "map", folder / "pangu.nc", "--out", tmp_path / "b.png").status == 2
    assert cli("plot", "map", folder / "pangu.nc", "--out", tmp_path / "c.doc").status == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.svg", "b.png"]


def test_inspect_tells_the_kinds_of_file_apart(cli, folder):
    out = cli("inspect", folder / "synthetic.nc", folder / "fengwu", folder / "pangu.nc").out
    model, forecast, data = out.split("\n\n")
    count = sum(one.numel() for one in weatherzoo.load(folder / "fengwu").parameters())
    assert f"{count:,}" in model
    assert "5, from 0 h to 24 h" in forecast
    assert "pangu, 6 h step" in forecast
    assert "244 times" in data


def test_inspect_says_what_a_model_lacks(cli, folder, tmp_path):
    def verdict(path):
        return cli("inspect", path, "--for", folder / "pangu").out.split("\n\n")[-1]

    assert "Nothing is missing" in verdict(folder / "synthetic.nc")
    with xr.open_dataset(folder / "synthetic.nc") as data:
        data.drop_vars("specific_humidity").isel(time=[0]).to_netcdf(tmp_path / "dry.nc")
    assert "Missing upper-air variables: specific_humidity" in verdict(tmp_path / "dry.nc")
