"""The manual's worked examples, as they stand there but for less work."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.image import imread

import weatherzoo
from weatherzoo.forecaster.checkpoint import read_card

DOCS = Path(__file__).parents[2] / "docs"


def run_commands(cli, page):
    """What each kind of command in a page's examples printed last."""
    printed = {}
    script = "".join(re.findall(r"^```sh\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    for line in script.replace("\\\n", " ").splitlines():
        program, command, *arguments = shlex.split(line, comments=True)
        assert program == "weatherzoo"
        result = cli(command, *arguments)
        assert result.status == 0, f"{line}\n{result.err}"
        printed[command] = result.out
    return printed


def test_the_tutorial(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    printed = run_commands(cli, page.replace("steps=300", "steps=3"))

    assert all(word in printed["score"].lower() for word in ("msl", "persistence", "bias"))
    for picture in ("curves.png", "scores.png", "atlantic.png", "london.png"):
        assert imread(picture).std() > 0
    # The page promises forecasts of days that the models have not seen.
    packaged = Path(__file__).parents[2] / "weatherzoo/assets/sample.safetensors"
    for model, file, count in ((packaged, "forecast.nc", 5), ("run", "mine.nc", 1)):
        (run,) = read_card(model).history
        seen = max(np.datetime64(period.split("/")[1], "D") for period in (run.train, run.valid))
        with xr.open_dataset(file, decode_timedelta=True) as forecast:
            assert forecast.sizes["time"] == count
            assert (forecast.time >= seen + np.timedelta64(1, "D")).all()


def test_the_case_study_of_a_storm(cli, tmp_path, monkeypatch):
    """The commands of docs/maps.md, with fewer members."""
    monkeypatch.chdir(tmp_path)
    page = (DOCS / "maps.md").read_text(encoding="utf-8").partition("## A storm")[2]
    printed = run_commands(cli, page.partition("\n## ")[0].replace("members 10", "members 2"))

    deepest = pd.read_csv("best.csv").sort_values("msl").iloc[0]
    assert deepest.time == "2026-02-07T18:00:00"
    assert (deepest.latitude, deepest.longitude - 360) == pytest.approx((45, -47.5), abs=1.25)
    errors = weatherzoo.track_errors(pd.read_csv("tracks.csv"))
    assert list(errors.cases) == [10] * 9 and len(printed["track"].splitlines()) > 9
    assert errors.error_km[0] == 0 < errors.error_km[1] < errors.error_km[8] < 1500
    assert all(imread(name).std() > 0 for name in ("strike.png", "meteogram.png"))
