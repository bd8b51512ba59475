"""No output destroys an input, by whatever route the input is found."""

from pathlib import Path

import pytest
import xarray as xr

import weatherzoo
from weatherzoo import WeatherZooError
from weatherzoo.runtime.files import check_output

FIXTURES = Path(__file__).parents[1] / "fixtures"
RUN = FIXTURES / "training_v1"


@pytest.fixture
def disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [
        *("era5/t.nc", "era5/2020/u.grib2", "era5/msl.zarr/.zgroup", "era5/map.png"),
        *("era [2020]/t.nc", "far/real.nc", "far/deep/z.nc", "far/arrays.zarr/.zgroup"),
        *("far/arrays.zarr/t/.zarray", "run/model.safetensors", "run/m.onnx"),
        *("all.zarr/zarr.json", "all.zarr/part.zarr/zarr.json", "all.zarr/run/model.safetensors"),
    ]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("{}")
    for link, target in {
        "era5/link.nc": "far/real.nc",
        "era5/more": "far/deep",
        "era5/loop": "era5",
        "era5/msl.zarr/t": "far/arrays.zarr/t",
        "all.zarr/outside": "far/deep",
        "alias": "era5",
        "alias.png": "era5/t.nc",
        "inner": "all.zarr/part.zarr",
    }.items():
        Path(link).symlink_to(tmp_path / target)
    return tmp_path


@pytest.mark.parametrize(
    ("out", "given"),
    [
        ("era5/msl.zarr", "era5"),
        ("era5/t.nc", "era5"),
        ("era5/t.nc", "~/era5"),
        ("era5/2020/u.grib2", "era5"),
        ("era5/msl.zarr", "era5/*.zarr"),
        ("era5/2020/u.grib2", "era5/20*"),
        ("era [2020]/t.nc", "era [2020]/*.nc"),
        ("all.zarr", "all.zarr/part.zarr"),
        ("all.zarr", "all.zarr/*.zarr"),
        ("all.zarr", "all.zarr/run"),
        ("all.zarr", "all.zarr/run/model.safetensors"),
        ("all.zarr", "all.zarr/outside/z.nc"),
        ("all.zarr", "inner"),
        ("all.zarr/part.zarr", "all.zarr"),
        ("all.zarr/new/f.nc", "all.zarr"),
        ("inner/f.nc", "all.zarr"),
        ("era5/msl.zarr/f.nc", "era5"),
        ("era5/msl.zarr", "file://{disk}/era5/msl.zarr"),
        ("far/real.nc", "era5"),
        ("far/deep/z.nc", "era5"),
        ("far/arrays.zarr", "era5/msl.zarr"),
        ("alias/t.nc", "era5"),
        ("era5/t.nc", "alias"),
        ("alias.png", "era5"),
        ("new/../era5/t.nc", "era5"),
    ],
)
def test_an_output_may_not_touch_an_input(disk, out, given):
    with pytest.raises(WeatherZooError, match="input"):
        check_output(Path(out), True, [given.format(disk=disk)])


@pytest.mark.parametrize(
    ("out", "given"),
    [
        ("era5/new.nc", "era5"),
        ("era5/map.png", "era5"),
        ("era5/t.nc", "era5/*.zarr"),
        ("run/m.onnx", "run"),
        ("all.zarr/new.zarr", "all.zarr/part.zarr"),
        ("all.zarr", "all.zarr/../era5"),
        ("era5/t.nc", "gs://bucket/era5.zarr"),
    ],
)
def test_an_output_may_lie_beside_the_inputs(disk, out, given):
    check_output(Path(out), True, [given, None])


@pytest.mark.parametrize("opener", [weatherzoo.open_era5, xr.open_dataset])
def test_an_open_dataset_protects_its_file(opener):
    with opener(RUN / "era5.nc") as data, pytest.raises(WeatherZooError, match="input"):
        check_output(RUN / "era5.nc", True, [data.isel(time=slice(2))])


@pytest.mark.parametrize("name", ["forecast.nc", "forecast.zarr"])
def test_a_rollout_replaces_its_forecast_beside_the_data_but_never_the_data(cli, tmp_path, name):
    store = tmp_path / "era5.zarr"
    xr.load_dataset(RUN / "era5.nc").drop_encoding().to_zarr(store, zarr_format=2)
    before = {file: file.read_bytes() for file in store.rglob("*") if file.is_file()}

    def rollout(data, out):
        return cli("rollout", data, "--model", RUN, "--lead", "6h", "--out", out, "--overwrite")

    assert rollout(tmp_path, tmp_path / name).status == 0
    check_output(tmp_path / name, True, [tmp_path])
    for data, out in [(tmp_path, store), (tmp_path / name, tmp_path / name)]:
        refusal = rollout(data, out)
        assert refusal.status == 2 and "input" in refusal.err
    assert {file: file.read_bytes() for file in before} == before
