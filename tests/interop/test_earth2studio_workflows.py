"""Earth2Studio's own workflows, on a local file. `make check-earth2studio` runs these."""

import numpy as np
import pytest
import torch
import xarray as xr

import weatherzoo
from tests.interop.prognostics import (
    DATA,
    NAMES,
    TIMES,
    assert_is_rollout,
    data_of_every_kind,
    make_model,
    stacked,
    stacked_kinds,
    with_every_kind,
)
from tests.tasks import task_of
from weatherzoo.domain.task import Channel
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.interop.onnx_export import export_onnx

run = pytest.importorskip("earth2studio.run")


def local_source(data, folder):
    """With the variables and both axes in another order than the model's."""
    from earth2studio.data import DataArrayFile

    stacked(data).sortby(["variable", "lat", "lon"]).to_netcdf(folder / "source.nc")
    return DataArrayFile(str(folder / "source.nc"))


def forecast(workflow, model, folder, *counts, data=DATA, **options):
    from earth2studio.io import ZarrBackend

    prognostic, io = weatherzoo.to_earth2studio(model), ZarrBackend(str(folder / "out.zarr"))
    workflow(TIMES, *counts, prognostic, local_source(data, folder), io, device="cpu", **options)
    return xr.open_zarr(folder / "out.zarr", consolidated=False, decode_timedelta=True)


def values(result):
    return np.stack([result[name].values for name in NAMES], -3)


@pytest.mark.parametrize(("name", "frames", "onnx"), [("pangu", 1, False), ("fengwu", 2, True)])
def test_deterministic(tmp_path, name, frames, onnx):
    model = make_model(name, frames)
    if onnx:
        export_onnx(model, tmp_path / "model.onnx")
        model = weatherzoo.load(tmp_path / "model.onnx")
    result = forecast(run.deterministic, model, tmp_path, 3)
    assert (result.lead_time / np.timedelta64(1, "h")).values.tolist() == [0, 6, 12, 18]
    assert_is_rollout(values(result), model, 3)


def test_a_box_across_the_meridian(tmp_path):
    data = DATA.assign_coords(longitude=350.0 + np.arange(22))
    model = make_model(data=data)
    result = forecast(run.deterministic, model, tmp_path, 2, data=data)
    assert_is_rollout(values(result), model, 2, data)


def test_ensemble(tmp_path):
    from earth2studio.perturbation import Zero

    model = make_model()
    members = values(forecast(run.ensemble, model, tmp_path, 2, 3, perturbation=Zero()))
    assert len(members) == 3
    for member in members:
        assert_is_rollout(member, model, 2)


def test_every_kind_of_variable(tmp_path):
    from earth2studio.data import DataArrayFile
    from earth2studio.io import ZarrBackend

    model, data, init = with_every_kind(), data_of_every_kind(), DATA.time.values[1:2]
    stacked_kinds(data).sortby("lat").to_netcdf(tmp_path / "source.nc")
    source, io = DataArrayFile(str(tmp_path / "source.nc")), ZarrBackend()
    run.deterministic(init, 2, weatherzoo.to_earth2studio(model, data), source, io, device="cpu")
    expected = stacked_kinds(weatherzoo.rollout(model, data, init, lead="12h"))
    actual = np.stack([io[name][:] for name in expected["variable"].values.tolist()], -3)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-8)


def test_a_source_with_negative_longitudes_is_refused(tmp_path):
    from earth2studio.io import ZarrBackend

    source, prognostic = local_source(DATA, tmp_path), weatherzoo.to_earth2studio(make_model())
    source.da = source.da.assign_coords(lon=(source.da.lon + 180) % 360 - 180).sortby("lon")
    with pytest.raises(ValueError, match="-180"):
        run.deterministic(TIMES, 1, prognostic, source, ZarrBackend(), device="cpu")


def test_other_units_are_refused(tmp_path):
    data = DATA.assign(geopotential=DATA.geopotential / 9.80665)
    with pytest.raises(weatherzoo.WeatherZooError, match="in place of geopotential"):
        forecast(run.deterministic, make_model(), tmp_path, 1, data=data)


@pytest.mark.parametrize(("frames", "noise"), [(1, 0), (2, 4)])
def test_earth2studios_own_contract(frames, noise):
    conformance = pytest.importorskip("earth2studio.models.conformance")
    if not hasattr(conformance.PrognosticModel, "initialize"):
        pytest.skip("the contract is that of Earth2Studio 1")
    # It feeds unit noise, which only variables without physical limits pass.
    card, diagnostic = with_every_kind(noise).card, (Channel("b"),) if noise else ()
    task = task_of(6, ("a", "b"), ("c",), (500.0,), frames=frames, diagnostic=diagnostic)
    torch.manual_seed(0)
    model = TorchForecaster(card.model_copy(update={"task": task})).eval()
    conformance.check_prognostic_contract(weatherzoo.to_earth2studio(model))
