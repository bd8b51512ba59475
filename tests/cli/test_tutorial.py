"""The commands of docs/tutorial.md, as they stand there, on a synthetic atmosphere."""

import re
import shlex
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.image import imread

from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.forecaster.checkpoint import read_card

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8")
ADDED = {
    "fetch": ["--source", "store.zarr"],
    "train": ["--set", "training.steps=3"],
}


def test_the_tutorial(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    synthetic_atmosphere(9, 16, 250, (500, 850)).to_zarr("store.zarr", zarr_format=2)
    printed = {}
    script = "".join(re.findall(r"^```sh\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))
    for line in script.replace("\\\n", " ").splitlines():
        program, command, *arguments = shlex.split(line, comments=True)
        assert program == "weatherzoo"
        result = cli(command, *arguments, *ADDED.get(command, ()))
        assert result.status == 0, f"{line}\n{result.err}"
        printed[command] = result.out

    assert all(word in printed["score"].lower() for word in ("z500", "persistence", "bias", "acc"))
    for picture in ("curves.png", "scores.png", "z500.png"):
        assert imread(picture).std() > 0
    # The page promises seven forecasts, of days that the model has not seen.
    origin = read_card("run/model.safetensors").origin
    seen = max(np.datetime64(origin[period].split("/")[1]) for period in ("train", "valid"))
    with xr.open_dataset("forecast.nc", decode_timedelta=True) as forecast:
        assert forecast.sizes["time"] == 7
        assert (forecast.time > seen).all()
