"""A name with placeholders stands for one forecast, whatever was there before."""

import signal

import pytest
import xarray as xr

from tests.forecasting.fakes import HOUR, START, T2M, Fake, make_data
from weatherzoo import WeatherZooError, climatology, rollout, score
from weatherzoo.runtime import output
from weatherzoo.runtime.output import locked_output

DATA = make_data()
BOTH = [START, START + 12 * HOUR]
WARMER = xr.ones_like(DATA[[T2M]].isel(time=0, drop=True))


def write(name, init=START, lead="12h", data=DATA, **options):
    rollout(Fake(), data, init, lead=lead, out=name, **options).close()


def names(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.nc"))


@pytest.mark.parametrize(
    "name", ["f{lead}.nc", "{init:%Y/%m%d%H}/f{lead:d}.nc", "[a]{init}{lead}.nc"]
)
def test_overwriting_takes_away_the_later_leads_and_nothing_else(tmp_path, name):
    write(tmp_path / "short" / name, lead="6h")
    write(tmp_path / "long" / name, lead="18h")
    DATA.to_netcdf(tmp_path / "long/f999.nc"), DATA.to_netcdf(tmp_path / "short/f999.nc")
    write(tmp_path / "long" / name, lead="6h", increment=WARMER, overwrite=True)
    assert names(tmp_path / "long") == names(tmp_path / "short")


def test_other_initial_times_stay_if_they_are_of_the_same_hindcast(tmp_path):
    write(tmp_path / "{init}_{lead}.nc", BOTH)
    write(tmp_path / "{init}_{lead}.nc", lead="6h", overwrite=True)
    assert score(tmp_path, DATA, variables="t2m").cases.tolist() == [2, 2, 1]


def test_and_otherwise_nothing_is_replaced(tmp_path):
    write(tmp_path / "{init}.nc", BOTH)
    with pytest.raises(WeatherZooError, match=r"only a part .* interventions.* .*2020010112\.nc"):
        write(tmp_path / "{init}.nc", increment=WARMER, overwrite=True)
    assert not score(tmp_path, DATA).rmse.any()


def test_no_signal_comes_between_the_names(tmp_path, monkeypatch):
    write(name := tmp_path / "f{lead}.nc")
    move = output.move_into_place

    def interrupted(*paths):
        signal.raise_signal(signal.SIGINT)
        move(*paths)

    monkeypatch.setattr(output, "move_into_place", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(name, increment=WARMER, overwrite=True)
    assert score(tmp_path, DATA, variables="t2m").bias.round(3).tolist() == [1, 1, 1]


@pytest.mark.parametrize("beside", [None, "static.nc"])
def test_a_folder_that_is_read_is_not_overwritten(tmp_path, beside):
    write(name := tmp_path / "f{lead}.nc")
    if beside:
        (WARMER[T2M] * 0).to_dataset(name="lsm").to_netcdf(tmp_path / beside)
    with pytest.raises(WeatherZooError, match="also an input"):
        write(name, data=tmp_path, overwrite=True)
    with pytest.raises(WeatherZooError, match="also an input"):
        climatology(tmp_path / "*.nc", tmp_path / "f006.nc", overwrite=True)


@pytest.mark.parametrize("name", ["f{member}.nc", "{time}/f{lead}.nc", "{}.nc"])
def test_an_unknown_placeholder_is_refused(tmp_path, name):
    with pytest.raises(WeatherZooError, match="unknown placeholder"):
        write(tmp_path / name)
    with pytest.raises(WeatherZooError, match="unknown placeholder"):
        climatology(DATA, tmp_path / "{init}.nc")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("theirs", "name"),
    [
        (["2020010112/f006.nc"], "{init}/f{lead}.nc"),
        (["2019123100/f000.nc", "2020010112/f006.nc"], "{init}/f{lead}.nc"),
        (["2019123100/f000.nc", "2020010112/f006.nc"], "2020010112/f006.nc"),
    ],
)
def test_a_job_whose_files_overlap_those_of_a_running_one_is_refused(tmp_path, theirs, name):
    (first, *others), model = [tmp_path / path for path in theirs], Fake()
    with locked_output(first, False, others=others):
        with pytest.raises(WeatherZooError, match=r"Another run is writing .*f006\.nc"):
            rollout(model, DATA, BOTH, lead="6h", out=tmp_path / name)
        write(tmp_path / "{init}/f{lead}.nc")
    assert not model.calls and not list(tmp_path.rglob(".*"))
