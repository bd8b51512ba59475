"""One file for each initial time or lead."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from tests.forecasting.fakes import HOUR, START, T2M, Fake, failing_at, make_data
from weatherzoo import WeatherZooError, rollout
from weatherzoo.forecasting import batches
from weatherzoo.forecasting.output import formats
from weatherzoo.forecasting.output.names import file_names
from weatherzoo.runtime import output

DATA = make_data()
OPTIONS = {"init": "2020-01-01/2020-01-01T12/6h", "lead": "6h", "members": 2, "variables": "t2m,z"}
INITS, LEADS = ("2020010100", "2020010106", "2020010112"), ("000", "006")
LEAD = "prediction_timedelta"


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "MAX_BATCH", 4)  # two initial times, and then one


def saved(**given):
    model = Fake(**given)
    model.checkpoint = "model.safetensors sha256:1"
    return model


def names_in(folder):
    found = (path for path in folder.rglob("*") if path.suffix in (".nc", ".zarr", ".grib2"))
    return sorted(path.relative_to(folder).as_posix() for path in found)


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".grib2"])
@pytest.mark.parametrize(
    ("stem", "resume"), [("f{lead}", False), ("{init}", True), ("{init}/f{lead}", False)]
)
def test_each_file_is_its_part_of_the_forecast(tmp_path, stem, resume, suffix):
    expected = rollout(saved(), DATA, **OPTIONS)
    with rollout(saved(), DATA, out=tmp_path / (stem + suffix), resume=resume, **OPTIONS) as whole:
        xr.testing.assert_allclose(pickle.loads(pickle.dumps(whole)), expected, rtol=1e-6)
        assert whole.attrs == expected.attrs
    parts = {
        stem.format(init=init, lead=lead) + suffix: {"time": [row], LEAD: [column]}
        for row, init in enumerate(INITS)
        for column, lead in enumerate(LEADS)
    }
    assert names_in(tmp_path) == sorted(parts) and not list(tmp_path.rglob(".*.resumable"))
    for name, place in parts.items():
        place = {dim: place[dim] for dim, key in (("time", "init"), (LEAD, "lead")) if key in stem}
        with formats.open_written(tmp_path / name) as part:
            xr.testing.assert_allclose(part, expected.isel(place), rtol=1e-6)
            assert part.attrs == expected.attrs


def test_names_sort_in_order_or_follow_their_format():
    def names(name, minutes, hours):
        times = START + np.array(minutes) * np.timedelta64(1, "m")
        blank = xr.Dataset(coords={"time": times, LEAD: np.array(hours) * HOUR})
        return [str(path) for path in file_names(blank, Path(name)).flat]

    assert names("{lead}", [0], [0, 1200]) == ["0000", "1200"]
    assert names("{init}", [0, 90], [0]) == ["202001010000", "202001010130"]
    assert names("{init:%d.%H}+{lead:d}{x}", [60], [0, 6]) == ["01.01+0{x}", "01.01+6{x}"]
    with pytest.raises(WeatherZooError, match="several files one name"):
        names("{init:%Y}", [0, 60], [0])
    with pytest.raises(WeatherZooError, match="cannot be filled in"):
        names("{lead:%H}", [0], [0])
    with pytest.raises(WeatherZooError, match="251,000 files"):
        names("{init}{lead}", range(1000), range(251))


def test_no_file_is_replaced_unasked_and_no_input_at_all(tmp_path):
    DATA.to_netcdf(data := tmp_path / "f006.nc")
    model = Fake()
    with pytest.raises(WeatherZooError, match=r"f006\.nc exists"):
        rollout(model, DATA, lead="6h", out=tmp_path / "f{lead}.nc")
    with pytest.raises(WeatherZooError, match=r"f006\.nc is also an input"):
        rollout(model, data, lead="6h", out=tmp_path / "f{lead}.nc", overwrite=True)
    with pytest.raises(WeatherZooError, match=r"f006\.nc exists, and does not record"):
        rollout(saved(), DATA, lead="6h", out=tmp_path / "f{lead}.nc", resume=True)
    assert not model.calls and list(tmp_path.iterdir()) == [data]


def test_only_a_job_for_other_initial_times_may_run_meanwhile(tmp_path):
    def rule(state, _):
        with pytest.raises(WeatherZooError, match="Another run is writing"):
            rollout(Fake(), DATA, START, lead="12h", out=out)
        rollout(Fake(), DATA, START + 6 * HOUR, lead="6h", out=out).close()
        return state[:, 0]

    rollout(Fake(rule=rule), DATA, START, lead="6h", out=(out := tmp_path / "{init}_{lead}.nc"))
    assert names_in(tmp_path) == [f"{init}_{lead}.nc" for init in INITS[:2] for lead in LEADS]


def test_a_job_that_was_stopped_between_two_names_resumes(tmp_path, monkeypatch):
    move, out = output.move_into_place, tmp_path / "{init}.grib2"

    def move_one(*given):
        move(*given)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(output, "move_into_place", move_one)
        rollout(saved(), DATA, out=out, resume=True, **OPTIONS)
    with pytest.raises(WeatherZooError, match="differs in the data's values"):
        rollout(saved(), DATA + 1, out=out, resume=True, **OPTIONS)
    for _ in range(2):
        with rollout(model := saved(), DATA, out=out, resume=True, **OPTIONS) as forecast:
            xr.testing.assert_allclose(forecast, rollout(saved(), DATA, **OPTIONS))
        assert not model.calls and len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    ("stem", "kept"),
    [
        ("{lead}", {"000": [280, 284], "006": [281, 285], "012": [282, np.nan]}),
        ("{init:%d}", {"01": [280, 281, 282], "02": [284, 285, np.nan]}),
        (
            "{init:%d}{lead:d}",
            {"010": [280], "016": [281], "0112": [282], "020": [284], "026": [285]},
        ),
    ],
)
def test_a_blow_up_keeps_the_earlier_steps(tmp_path, monkeypatch, stem, kept):
    monkeypatch.setattr(batches, "MAX_BATCH", 1)
    with pytest.raises(WeatherZooError, match=r"non-finite.*\.incomplete\.nc and so on"):
        when = "2020-01-01/2020-01-03/24h"
        rollout(failing_at(30), DATA, when, lead="12h", out=tmp_path / f"{stem}.nc")
    assert len(list(tmp_path.iterdir())) == len(kept)
    for name, values in kept.items():
        part = xr.load_dataset(tmp_path / f"{name}.incomplete.nc")
        np.testing.assert_array_equal(part[T2M][..., 0, 0].values.ravel(), values)
        assert "non-finite" in part.incomplete and "recipe" not in part.attrs
