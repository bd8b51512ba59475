import netCDF4
import pytest
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from tests.forecasting.fakes import Fake, make_data
from weatherzoo import rollout, score


@pytest.mark.parametrize("name", ["f.nc", "f{lead}.nc"])
def test_no_file_is_opened_while_xarray_could_read_another(tmp_path, monkeypatch, name):
    make_data().to_netcdf(data := tmp_path / "era5.nc")
    held, real = [], netCDF4.Dataset

    class Watching(type):
        def __call__(cls, *given, **options):
            held.append(NETCDF4_PYTHON_LOCK.locked())
            return real(*given, **options)

        def __instancecheck__(cls, instance):
            return isinstance(instance, real)

    monkeypatch.setattr(netCDF4, "Dataset", Watching("Dataset", (), {}))
    forecast = rollout(Fake(), data, "2020-01-01", lead="6h", out=tmp_path / name)
    assert not score(forecast, data).rmse.any()
    assert len(held) > 4 and all(held)
