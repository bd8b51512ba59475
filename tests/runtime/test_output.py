"""The shared output by itself, and then under each job that writes through it."""

import json
import os
from contextlib import contextmanager

import pytest
import xarray as xr

import weatherzoo
from tests.data.weather import MSL, save, weather
from tests.forecaster.tiny import make
from weatherzoo import WeatherZooError
from weatherzoo.data.fetch.request import Request, fetch_request
from weatherzoo.forecasting import batches
from weatherzoo.runtime.output import ALONE, Output, exclusive, locked_output, recipe_of
from weatherzoo.training import statistics_job

DATA = weather(24)[[MSL]]


def test_only_a_live_holder_blocks_and_nothing_is_left(tmp_path):
    def lock():
        return exclusive(tmp_path / ".lock", ALONE, "Taken.")

    (tmp_path / ".lock").touch()  # as a killed run leaves it
    with lock():
        for _ in range(2):
            with pytest.raises(WeatherZooError, match="Taken"), lock():
                pass
    assert not list(tmp_path.iterdir())


@pytest.fixture
def flushed(monkeypatch):
    """The inode of everything that has been put on the disk."""
    inodes, fsync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: inodes.add(os.fstat(file).st_ino) or fsync(file))
    return inodes


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_a_result_is_on_the_disk_before_it_has_its_name(tmp_path, flushed, suffix):
    weatherzoo.climatology(DATA, out := tmp_path / f"c{suffix}").close()
    assert {one.stat().st_ino for one in [out, *out.rglob("*")] if one.is_file()} <= flushed


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path):
    with locked_output(out := tmp_path / "f.nc", overwrite=False) as output:
        output.begin(recipe_of({}))
        output.draft.write_text("ours")
        out.write_text("theirs")
        with pytest.raises(WeatherZooError, match="exists"):
            output.publish(output.draft)
    assert out.read_text() == "theirs"


def rollout(folder, out, other=False, **flags):
    init = "2020-01-01/2020-01-02T06/6h"
    lead = "12h" if other else "6h"
    weatherzoo.rollout(folder / "model", folder / "data.zarr", init, lead=lead, out=out, **flags)


def fetch(folder, out, other=False, resume=True, overwrite=False):
    """It has no option `resume`, since it always goes on."""
    time = "2020-01-01/2020-01-05" if other else "2020-01-01/2020-01-06"
    source = str(folder / "data.zarr")
    fetch_request(
        Request(), time, out, source=source, resolution=None, skip_gaps=False, overwrite=overwrite
    )


def statistics(folder, out, other=False, **flags):
    config = {"task": {"step": "12h" if other else "6h"}}
    weatherzoo.statistics(config, folder / "data.zarr", out=out, **flags)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    save(DATA.chunk(time=8), folder / "data.zarr", zarr_format=2)
    make().save(folder / "model")
    return folder


class Job:
    """One of the jobs, cut into at least three parts."""

    def __init__(self, function, inputs, out):
        self.function, self.inputs, self.out = function, inputs, out
        self.folder = out.with_name(f".{out.name}.resumable")

    def __call__(self, **options):
        self.function(self.inputs, self.out, **options)

    @contextmanager
    def after_each_part(self, action):
        finish = Output.finish_part
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Output, "finish_part", lambda *given: finish(*given) or action())
            yield

    def interrupt(self):
        """Stop after the second part."""
        parts = []

        def count():
            if parts.append(1) or len(parts) == 2:
                raise KeyboardInterrupt

        with self.after_each_part(count), pytest.raises(KeyboardInterrupt):
            self(resume=True)
        assert not self.out.exists()

    def marks(self):
        return sorted((self.folder / "finished").glob("[!.]*"))

    def work(self):
        return {one: one.read_bytes() for one in self.folder.rglob("*") if one.is_file()}

    def assert_whole(self, **options):
        """The result is that of an unbroken run, and nothing lies beside it."""
        assert list(self.out.parent.iterdir()) == [self.out]
        self.function(self.inputs, unbroken := self.out.with_stem("unbroken"), **options)
        ours, theirs = xr.load_dataset(self.out), xr.load_dataset(unbroken)
        xr.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=0)
        assert ours.attrs == theirs.attrs and json.loads(ours.recipe)


@pytest.fixture(
    params=[(rollout, ".zarr"), (rollout, ".nc"), (fetch, ".zarr"), (statistics, ".nc")],
    ids=lambda job: job[0].__name__ + job[1],
)
def job(request, inputs, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "MAX_BATCH", 2)
    monkeypatch.setattr(statistics_job, "SAVE_EVERY_SECONDS", -1)
    function, suffix = request.param
    return Job(function, inputs, tmp_path / f"result{suffix}")


def test_a_second_writer_is_refused_and_disturbs_nothing(job):
    refusals = []

    def second():
        if not refusals:
            with pytest.raises(WeatherZooError, match="Another run is writing") as refusal:
                job(other=True, overwrite=True)
            refusals.append(refusal)

    with job.after_each_part(second):
        job(resume=True)
    assert refusals
    job.assert_whole()


def test_a_part_is_on_the_disk_before_it_is_marked(job, flushed, monkeypatch):
    replace, checked = os.replace, []

    def marking(source, target):
        if job.folder / "finished" in getattr(target, "parents", ()):
            files = [job.folder / name for name in json.loads(source.read_text())["files"]]
            needed = [source, *files, *(file.parent for file in files)]
            assert files and {one.stat().st_ino for one in needed} <= flushed
            checked.append(flushed.clear())
        replace(source, target)

    monkeypatch.setattr(os, "replace", marking)
    job(resume=True)
    assert len(checked) >= 3


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


DAMAGE = {
    "lost": lambda file, _: file.unlink(),
    "cut short": lambda file, _: os.truncate(file, file.stat().st_size // 2),
    "altered": lambda file, _: flip_a_bit(file),
    "empty mark": lambda _, mark: mark.write_bytes(b""),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_part_is_redone(job, damage, caplog):
    job.interrupt()
    mark = job.marks()[0]
    DAMAGE[damage](job.folder / [*json.loads(mark.read_text())["files"]][-1], mark)
    job(resume=True)
    assert caplog.text.count("is redone") == 1
    job.assert_whole()


def test_finished_parts_are_given_up_only_with_overwrite(job):
    job.interrupt()
    work = job.work()
    for flags in ({"resume": True, "other": True}, {"resume": False, "other": True}):
        with pytest.raises(WeatherZooError, match="overwrite=True"):
            job(**flags)
        assert job.work() == work
    job(other=True, overwrite=True)
    job.assert_whole(other=True)


@pytest.mark.parametrize("job", [(rollout, ".zarr"), (statistics, ".nc")], indirect=True)
def test_parts_are_not_taken_over_from_other_data(job, tmp_path_factory):
    """As when a file has been downloaded again, and mended."""
    job.inputs = tmp_path_factory.mktemp("changing")
    make().save(job.inputs / "model")
    save(DATA.chunk(time=8), job.inputs / "data.zarr", zarr_format=2)
    job.interrupt()
    save((DATA + 50).chunk(time=8), job.inputs / "data.zarr", zarr_format=2, mode="w")
    with pytest.raises(WeatherZooError, match="differs in the data's values"):
        job(resume=True)


def test_what_a_killed_run_leaves_goes_with_the_next(job):
    (job.folder / "finished").mkdir(parents=True)
    for name in (job.out.name, "finished/.half-a-mark", "record.json"):
        (job.folder / name).write_text("half")
    job.out.with_name(f".{job.out.name}.lock").touch()
    job(resume=False)
    job.assert_whole()
