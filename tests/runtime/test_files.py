import pytest

from weatherzoo import WeatherZooError
from weatherzoo.runtime.files import atomic_output, check_output


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.nc"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_output(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("out.nc", "old")]


def test_a_store_replaces_a_store(tmp_path):
    for name in ("first", "second"):
        with atomic_output(tmp_path / "new/out.zarr") as draft:
            (draft / name).mkdir(parents=True)
    assert sorted(p.name for p in tmp_path.rglob("*")) == ["new", "out.zarr", "second"]


def test_nothing_is_replaced_by_accident(tmp_path):
    path = tmp_path / "out.nc"
    path.touch()
    check_output(path, overwrite=True)
    for arguments, message in [
        ((path, False), "--overwrite"),
        ((path, True, [str(path)]), "also an input"),
        ((tmp_path, True), "is a folder"),
        ((path / "inside.nc", True), "not a writable folder"),
    ]:
        with pytest.raises(WeatherZooError, match=message):
            check_output(*arguments)
