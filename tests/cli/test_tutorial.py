"""The commands of docs/tutorial.md, as they stand there but for a shorter training."""

import re
import shlex
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.image import imread

from weatherzoo.forecaster.checkpoint import read_card

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8")


def test_the_tutorial(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = {}
    script = "".join(re.findall(r"^```sh\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))
    for line in script.replace("\\\n", " ").replace("steps=300", "steps=3").splitlines():
        program, command, *arguments = shlex.split(line, comments=True)
        assert program == "weatherzoo"
        result = cli(command, *arguments)
        assert result.status == 0, f"{line}\n{result.err}"
        printed[command] = result.out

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
