"""GRIB output, read back by cfgrib, which shares no code with our reader."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import torch
import xarray as xr

from tests.forecasting.fakes import (
    HOUR,
    MSL,
    REGION,
    START,
    T2M,
    Fake,
    failing_at,
    make_data,
    make_task,
)
from tests.forecasting.kinds import DATA, LAND, SST, Rainy, every_kind
from tests.forecasting.networks import fengwu
from tests.tasks import changed, task_of
from weatherzoo import WeatherZooError, open_era5, rollout
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.limits import limits_of
from weatherzoo.domain.variable_table import VARIABLES
from weatherzoo.forecasting import batches
from weatherzoo.forecasting.output import formats
from weatherzoo.runtime.inputs import grib_attributes

cfgrib = pytest.importorskip("cfgrib")
eccodes = pytest.importorskip("eccodes")

GAUSSIAN = Grid(
    tuple(np.rad2deg(np.arcsin(np.polynomial.legendre.leggauss(4)[0]))[::-1].tolist()),
    tuple(np.arange(0.0, 360, 45).tolist()),
)


def read(path, short_name):
    options = {"filter_by_keys": {"shortName": short_name}, "indexpath": ""}
    (field,) = xr.load_dataset(path, engine="cfgrib", decode_timedelta=True, **options).values()
    return field


def messages(path, *keys):
    stream = cfgrib.FileStream(str(path), errors="raise")
    return [tuple(message[key] for key in keys) for _, message in stream.items()]


@pytest.mark.parametrize("grid", [Grid.globe(5, 8), REGION, GAUSSIAN])
def test_cfgrib_reads_the_values_on_their_coordinates(tmp_path, grid):
    given = Fake(grid=grid, gain=0.25), make_data(grid), "2020-01-01/2020-01-01T18/18h"
    options = {"lead": "600h", "every": "300h", "members": 2}
    expected = rollout(*given, **options)
    with rollout(*given, out=tmp_path / "f.grib2", **options) as ours:
        xr.testing.assert_allclose(ours, expected, rtol=1e-6)
        assert ours.attrs == formats.open_written(tmp_path / "f.grib2").attrs == expected.attrs
    for short_name, name in {"msl": MSL, "2t": T2M, "z": "geopotential"}.items():
        field = read(tmp_path / "f.grib2", short_name).transpose("time", "step", "number", ...)
        if short_name == "z":
            field = field.sel(isobaricInhPa=[500, 850])
        np.testing.assert_allclose(field, expected[name], rtol=1e-6)
        assert list(field.time.values) == [START, START + 18 * HOUR]
        assert list(field.step.values / HOUR) == [0, 300, 600]
        assert list(field.number.values) == [0, 1]
        np.testing.assert_allclose(field.latitude, grid.latitude, atol=1e-5)
        np.testing.assert_allclose(field.longitude % 360, np.array(grid.longitude) % 360)


def test_parameters_and_levels_are_those_of_wmos_tables(tmp_path):
    rollout(Fake(), DATA, lead="6h", out=tmp_path / "f.grib2").close()
    keys = "discipline", "parameterCategory", "parameterNumber", "typeOfLevel", "level"
    assert set(messages(tmp_path / "f.grib2", *keys)) == {
        (0, 3, 0, "meanSea", 0),
        (0, 0, 0, "heightAboveGround", 2),
        *((0, 3, 4, "isobaricInhPa", level) for level in (500, 850)),
        *((0, 0, 0, "isobaricInhPa", level) for level in (500, 850)),
    }
    kinds = messages(tmp_path / "f.grib2", "productDefinitionTemplateNumber", "dataType")
    assert set(kinds) == {(0, "fc")}


def test_every_variable_of_the_table_keeps_its_name_and_values(tmp_path):
    known = [one for one in VARIABLES if one.kind != "static" and one.fits_grib]
    names = {
        kind: tuple(one.name + "_6hr" * one.is_accumulated for one in known if one.kind == kind)
        for kind in ("surface", "upper")
    }
    task = task_of(6, names["surface"], names["upper"], (1000.0,))
    data = xr.Dataset(coords=make_data(steps=1).coords).assign_coords(level=[1000.0])
    for one in known:
        like = data.level * 0 if one.kind == "upper" else 0
        field = (data.time.dt.hour + like + data.latitude + data.longitude) * 0 + np.mean(
            limits_of(one.name, 1000)
        )
        data[one.name + "_6hr" * one.is_accumulated] = field.assign_attrs(units=one.units)
    with rollout(Fake(task, gain=0), data, lead="6h", out=tmp_path / "f.grib2") as ours:
        xr.testing.assert_allclose(ours, rollout(Fake(task, gain=0), data, lead="6h"), rtol=1e-6)
    short_names = {name for (name,) in messages(tmp_path / "f.grib2", "shortName")}
    assert len(short_names - {"unknown"}) >= len(known) - 3  # the 100 m winds may be u, v and ws


@pytest.mark.parametrize("members", [None, 2])
def test_rain_is_in_millimetres_over_its_range_of_steps(tmp_path, members):
    options = {"lead": "24h", "every": "12h", "members": members, "variables": "tp"}
    rollout(Rainy(), DATA, START, out=tmp_path / "f.grib2", **options).close()
    keys = "shortName", "units", "stepType", "stepRange", "validityDate", "validityTime", "max"
    assert set(messages(tmp_path / "f.grib2", *keys[:-1])) == {
        ("tp", "kg m**-2", "accum", "-12-0", 20200101, 0),
        ("tp", "kg m**-2", "accum", "0-12", 20200101, 1200),
        ("tp", "kg m**-2", "accum", "12-24", 20200102, 0),
    }
    found = messages(tmp_path / "f.grib2", "endStep", "numberOfMissing", "max")
    assert {(lead, gaps) for lead, gaps, _ in found} == {(0, 40), (12, 0), (24, 0)}
    totals = np.unique([most for lead, _, most in found if lead])
    np.testing.assert_allclose(totals, [sum(range(13)), sum(range(13, 25))], rtol=1e-6)


def test_a_masked_field_has_a_bitmap(tmp_path):
    rollout(every_kind(), DATA, lead="6h", out=tmp_path / "f.grib2").close()
    assert (read(tmp_path / "f.grib2", "sst").isnull() == LAND).all()


def test_a_later_rollout_can_start_from_it_but_a_folder_leaves_it_out(tmp_path):
    DATA.isel(time=[0]).to_netcdf(tmp_path / "data.nc")
    rollout(Fake(gain=7), tmp_path, lead="6h", out=tmp_path / "f.grib2").close()
    assert open_era5(tmp_path).time.size == 1
    later = rollout(Fake(), tmp_path / "f.grib2", lead="6h")
    assert later[T2M][0, :, 0, 0].values.tolist() == [287, 288]


def test_it_scores_as_the_same_forecast_in_netcdf_does(cli, tmp_path):
    DATA.to_netcdf(truth := tmp_path / "data.nc")
    scores = []
    for path in (tmp_path / "f.nc", tmp_path / "f.grib2"):
        rollout(Fake(gain=3), DATA, START, lead="12h", variables="t2m,z500", out=path).close()
        rows = json.loads(cli("score", path, truth, "--json").out)
        scores.append({(row["variable"], row["lead_hours"]): row["rmse"] for row in rows})
    assert scores[1] == pytest.approx(scores[0]) and scores[1][T2M, 12] == pytest.approx(4)


def test_a_rollout_that_blows_up_keeps_its_earlier_steps(tmp_path):
    with pytest.raises(WeatherZooError, match=r"f\.incomplete\.grib2"):
        rollout(failing_at(6), DATA, START, lead="1d", out=tmp_path / "f.grib2")
    kept = formats.open_written(tmp_path / "f.incomplete.grib2")
    xr.testing.assert_allclose(kept, rollout(Fake(), DATA, START, lead="6h"))
    assert "non-finite" in kept.incomplete


def test_what_grib_cannot_hold_is_refused_before_the_first_call(tmp_path):
    uneven = Grid((60.0, 50.0, 45.0), (0.0, 1.0))
    data = make_data(uneven).rename({MSL: "ozone"})
    data[SST] = (data[T2M] - 273).assign_attrs(units="degC")
    model = Fake(changed(make_task(), surface=("ozone", SST, T2M)), grid=uneven)
    with pytest.raises(WeatherZooError, match=r"(?s)for ozone\. .*evenly.*254 members"):
        rollout(model, data, lead="6h", members=255, out=tmp_path / "f.grib2")
    with pytest.raises(WeatherZooError, match="deviation=True"):
        rollout(fengwu(), DATA, lead="6h", deviation=True, out=tmp_path / "f.grib2")
    assert not model.calls and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("centre", "spread"), [(0, 1), (1e5, 900), (-3e-9, 1e-9), (7, 0), (0, 0), (2, 1e-7), (0, 1e30)]
)
def test_the_values_are_those_that_eccodes_would_pack(tmp_path, centre, spread):
    """More points than are packed at once. Rain is also scaled, in float64."""
    grid = Grid.globe(181, 364)
    maps = np.float32(centre + spread * np.random.default_rng(0).normal(size=(2, *grid.shape)))
    model = Rainy(grid=grid)
    model.step = lambda *_: torch.from_numpy(maps)[None]
    data = make_data(grid, 1).clip(max=300)
    rollout(model, data, lead="6h", out=tmp_path / "f.grib2", allow_unphysical=True).close()
    found = messages(tmp_path / "f.grib2", "values")[2:]
    for (ours,), values in zip(found, np.float64(maps) * [[[1000]], [[1]]], strict=True):
        handle = eccodes.codes_grib_new_from_samples("GRIB2")
        eccodes.codes_set_key_vals(handle, {"Nj": 181, "Ni": 364, "bitsPerValue": 24})
        eccodes.codes_set_values(handle, values.ravel())
        np.testing.assert_array_equal(ours, eccodes.codes_get_values(handle))
        eccodes.codes_release(handle)


def test_a_level_that_only_other_variables_have_gets_no_message(tmp_path):
    rollout(every_kind(), DATA, lead="6h", out=tmp_path / "f.grib2", variables="z,t").close()
    assert messages(tmp_path / "f.grib2", "shortName", "level") == [("z", 500), ("t", 850)] * 2


def test_attributes_are_never_taken_for_a_message(tmp_path):
    model = Fake()
    model.description = 'GRIB\\BUFR "é"'
    rollout(model, DATA, lead="6h", out=(path := tmp_path / "f.grib2")).close()
    assert path.read_bytes().count(b"GRIB") == len(messages(path, "level")) == 12
    assert b"BUFR" not in path.read_bytes() and grib_attributes(path)["model"] == model.description


@pytest.fixture
def cdo():
    """Runs CDO, which must have nothing to complain of, and gives the lines of its output."""
    if not shutil.which("cdo"):
        pytest.skip("CDO is not installed")

    def run(*words):
        done = subprocess.run(["cdo", "-s", *map(str, words)], capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return [line.split() for line in done.stdout.splitlines() if not line.startswith("#")]

    return run


@pytest.mark.parametrize(("batch", "resume"), [(32, False), (2, False), (4, True)])
def test_cdo_reads_rain_members_and_initial_times(tmp_path, monkeypatch, cdo, batch, resume):
    """Batches give several initial times at once, or only some of the members."""
    monkeypatch.setattr(batches, "MAX_BATCH", batch)
    model, path = Rainy(), tmp_path / "f.grib2"
    model.checkpoint = "m sha256:1"
    options = {"init": "2020-01-01/2020-01-01T12/6h", "lead": "12h", "members": 3}
    rollout(model, DATA, out=path, resume=resume, **options).close()
    order = messages(path, "dataTime", "endStep")
    assert order == sorted(order) and len(order) == 3 * 3 * 3 * 2
    assert cdo("ntime", path) == [["9"]] and cdo("npar", path) == [["6"]]

    cdo("sellonlatbox,0,90,-50,50", path, box := tmp_path / "box.grib2")
    cdo("fldmax", "-selname,tp", box, most := tmp_path / "most.grib2")
    rain = np.reshape(np.float64(cdo("outputtab,value", "-setmisstoc,-1", most)), (3, 3, 3))
    sums = [sum(range(hour + 1, hour + 7)) for hour in (0, 6, 12, 18)]
    expected = [[[total] * 3 for total in (-1, *sums[at : at + 2])] for at in range(3)]
    np.testing.assert_allclose(rain, expected, rtol=1e-6)


def test_cdos_operators_keep_levels_masks_and_precision(tmp_path, cdo):
    rollout(every_kind(), DATA, lead="12h", out=(path := tmp_path / "f.grib2")).close()
    cdo("mulc,1", path, again := tmp_path / "again.grib2")
    for name in ("2t", "sst", "tp", "z", "t"):
        xr.testing.assert_allclose(read(again, name).variable, read(path, name).variable, 1e-6)


def test_messages_that_cdo_has_copied_are_still_not_taken_for_weather(tmp_path, cdo):
    DATA.isel(time=[0]).to_netcdf(tmp_path / "data.nc")
    rollout(Fake(gain=7), tmp_path, lead="6h", out=tmp_path / "f.grib2").close()
    cdo("selname,2t", tmp_path / "f.grib2", tmp_path / "copy.grib2")
    assert open_era5(tmp_path).time.size == 1
