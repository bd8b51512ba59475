import numpy as np
import pytest

from tests.runtime.disks import disk_of
from weatherzoo import WeatherZooError
from weatherzoo.runtime import storage

AXES = {"hour": [0, 12], "level": [500.0], "latitude": np.arange(200.0), "longitude": range(300)}


def test_each_kind_of_field_has_its_own_axes():
    fields = {"z": {"units": "m"}, "msl": {}, "lsm": {}}
    blank = storage.blank_dataset(AXES, fields, {"title": "t"}, upper=["z"], static=["lsm"])
    assert [field.shape for field in blank.values()] == [
        *((2, 1, 200, 300), (2, 200, 300), (200, 300))
    ]
    assert (blank.z.units, blank.title, blank.z.dtype) == ("m", "t", np.float32)
    assert "level" not in storage.blank_dataset(AXES, {"msl": {}}, {}).dims


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
@pytest.mark.parametrize("size", [100, 100_000])
def test_a_full_disk_gives_a_message_that_names_the_file(tmp_path, suffix, size):
    blank = storage.blank_dataset(AXES, {"msl": {}}, {})
    with (
        pytest.raises(WeatherZooError, match=rf"Cannot write f\{suffix}.*disk"),
        disk_of(size),
        storage.create(blank, tmp_path / f"f{suffix}") as arrays,
    ):
        arrays["msl"][:] = np.random.default_rng(0).random(blank.msl.shape)


def test_other_errors_are_not_blamed_on_the_disk(tmp_path):
    blank = storage.blank_dataset(AXES, {"msl": {}}, {})
    with pytest.raises(RuntimeError, match="the model"), storage.create(blank, tmp_path / "f.nc"):
        raise RuntimeError("the model failed")


@pytest.mark.parametrize(
    ("name", "suffix"),
    [("=1+1", ".nc"), ("rain ", ".nc"), ("u/v", ".nc"), ("u/v", ".zarr"), (".zattrs", ".zarr")],
)
def test_a_name_that_the_format_cannot_hold_is_refused(tmp_path, name, suffix):
    blank = storage.blank_dataset(AXES, {name: {}, "température 2 m": {}}, {})
    with pytest.raises(WeatherZooError) as refusal, storage.create(blank, tmp_path / f"f{suffix}"):
        pass
    assert repr(name) in str(refusal.value) and "température" not in str(refusal.value)
    assert not list(tmp_path.iterdir())
