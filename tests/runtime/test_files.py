import sys
from pathlib import Path

import pytest

from tests.runtime.disks import disk_of
from weatherzoo import WeatherZooError
from weatherzoo.arguments import local_path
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
        ((path, False), "overwrite=True"),
        ((path, True, [str(path)]), "also an input"),
        ((tmp_path, True), "is a folder"),
        ((path / "inside.nc", True), "not a writable folder"),
    ]:
        with pytest.raises(WeatherZooError, match=message):
            check_output(*arguments)


def test_a_detour_through_a_new_folder_does_not_hide_a_file(tmp_path):
    (tmp_path / "out.nc").touch()
    with pytest.raises(WeatherZooError, match="overwrite=True"):
        check_output(tmp_path / "new/../out.nc", overwrite=False)


def test_a_signal_between_two_stores_leaves_the_old_one(tmp_path, monkeypatch):
    (tmp_path / "out.zarr/old").mkdir(parents=True)
    monkeypatch.setattr(Path, "replace", lambda *_: sys.exit(143))
    with pytest.raises(SystemExit), atomic_output(tmp_path / "out.zarr") as draft:
        (draft / "new").mkdir(parents=True)
    assert sorted(p.name for p in tmp_path.rglob("*")) == ["old", "out.zarr"]


def test_a_full_disk_is_a_plain_message(tmp_path):
    with (
        pytest.raises(WeatherZooError, match=r"Cannot write s\.csv .* disk is not full"),
        disk_of(100),
        atomic_output(tmp_path / "s.csv") as draft,
    ):
        draft.write_bytes(bytes(1000))
    assert not list(tmp_path.iterdir())


def test_the_home_of_an_unknown_user_is_not_made():
    with pytest.raises(WeatherZooError, match="no user nobody-at-all"):
        check_output(local_path("~nobody-at-all/f.nc"), False)
