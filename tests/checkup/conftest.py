import pytest

from weatherzoo.checkup import job, reference


@pytest.fixture(autouse=True)
def no_public_stores(monkeypatch, tmp_path):
    """The stores of WeatherBench 2 are replaced by local paths, so that no test can reach them."""
    monkeypatch.setattr(reference, "ERA5", str(tmp_path / "era5.zarr"))
    monkeypatch.setattr(reference, "OFFICIAL_RUN", str(tmp_path / "pangu.zarr"))


@pytest.fixture
def without_device_checks(monkeypatch):
    monkeypatch.setattr(job, "run_isolated", lambda checks, deadline: {})
