from pathlib import Path

import xarray as xr

RUN = Path(__file__).parents[1] / "fixtures/training_v1"


def test_check_fails_unless_the_model_can_start(cli, tmp_path):
    assert cli("inspect", RUN / "era5.nc", "--for", RUN, "--check").status == 0
    with xr.open_dataset(RUN / "era5.nc") as data:
        name = next(iter(data))
        data.rename({name: "other"}).to_netcdf(short := tmp_path / "short.nc")
    told, checked = (cli("inspect", short, "--for", RUN, *flag) for flag in ([], ["--check"]))
    assert (told.status, checked.status) == (0, 2)
    assert "Missing" in told.out and "Missing" in checked.err and name in checked.err
    assert "--check needs --for" in cli("inspect", short, "--check").err
