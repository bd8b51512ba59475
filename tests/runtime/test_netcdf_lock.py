import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr

import weatherzoo
from tests.forecasting.fakes import Fake, make_data
from weatherzoo import rollout, score
from weatherzoo.runtime import netcdf
from weatherzoo.runtime.netcdf_lock import NETCDF, XARRAYS_LOCK


def written_and_scored(name):
    def job(data, folder):
        forecast = rollout(Fake(), data, "2020-01-01", lead="6h", out=folder / name)
        assert not score(forecast, data).rmse.any()

    return job


@pytest.mark.parametrize(
    "job",
    [
        written_and_scored("f.nc"),
        written_and_scored("f{lead}.nc"),
        lambda data, folder: weatherzoo.climatology(data, folder / "c.nc").load(),
        lambda data, folder: netcdf.save(netcdf.load(data), folder / "copy.nc"),
    ],
)
def test_no_file_is_opened_while_xarray_could_read_another(tmp_path, monkeypatch, job):
    make_data().to_netcdf(data := tmp_path / "era5.nc")
    with xr.backends.NetCDF4DataStore.open(data) as store:
        xarrays_lock = store.lock
    held, real = [], netCDF4.Dataset

    class Watching(type):
        def __call__(cls, *given, **options):
            held.append(xarrays_lock.locked())
            return real(*given, **options)

        def __instancecheck__(cls, instance):
            return isinstance(instance, real)

    monkeypatch.setattr(netCDF4, "Dataset", Watching("Dataset", (), {}))
    job(data, tmp_path)
    assert len(held) > 1 and all(held)


def test_only_one_module_reaches_the_library():
    calls = re.compile(r"import netCDF4|\.to_netcdf\(|xr\.load_dataset|engine=.netcdf4")
    files = Path(weatherzoo.__file__).parent.rglob("*.py")
    assert [file.name for file in files if calls.search(file.read_text())] == ["netcdf.py"]


def test_ctrl_c_waits_for_the_lock_to_be_free():
    with pytest.raises(KeyboardInterrupt), NETCDF:
        with suppress(BaseException):  # as the library does
            signal.raise_signal(signal.SIGINT)
        assert XARRAYS_LOCK.locked()
    assert not XARRAYS_LOCK.locked()


def test_nothing_is_read_or_written_while_a_forward_hook_runs(tmp_path):
    """The hook may open a file without the lock."""
    model, begun = Fake(), []
    model.register_forward_hook(lambda *_: begun.append(len(list(tmp_path.rglob("f*.nc")))))
    rollout(model, make_data(), "2020-01-01", lead="24h", out=tmp_path / "x{lead}/f.nc").close()
    assert np.diff(begun).tolist() == [1, 1, 1]


def test_other_programs_keep_the_locking_of_hdf5():
    code = "import os, weatherzoo.runtime.netcdf; assert 'HDF5_USE_FILE_LOCKING' not in os.environ"
    environment = {name: value for name, value in os.environ.items() if "HDF5" not in name}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
