"""Single channels, diagnostics, sums, masked fields, forcings and cut-outs."""

import pickle

import numpy as np
import pytest
import xarray as xr

from tests.data.weather import HOUR, MSL, T2M, save, weather, write_grib
from tests.tasks import changed, task_of
from weatherzoo import WeatherZooError
from weatherzoo.data.assembly.era5 import open_era5
from weatherzoo.data.forcings import Forcings
from weatherzoo.data.frames import Frames, with_masks
from weatherzoo.data.physics.solar import solar_radiation
from weatherzoo.data.plausibility import check_range
from weatherzoo.data.supply import holds
from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.domain.area import cut
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel

TRUE = weather()
TIMES = TRUE.time.values
SST, TISR, TP06 = (
    Channel("sea_surface_temperature"),
    Channel("tisr"),
    Channel("total_precipitation_6hr"),
)

HOURLY = weather(13, hours=1)[[MSL]]
HOURS = HOURLY.time.values
RAIN = HOURLY[MSL].copy(data=np.random.default_rng(0).uniform(0, 1e-3, (13, 5, 8))).rename("tp")
RAIN = RAIN.where(RAIN > 5e-4, 0).assign_attrs(units="m")
SIX_HOURS = RAIN.values[1:].reshape(2, 6, 5, 8).sum(1)  # up to 06 and 12 UTC
RAINY = task_of(6, (MSL, TP06.variable), diagnostic=(TP06,))

LAND = TRUE.longitude < 100
SEA = TRUE[[MSL]].assign(sst=TRUE[T2M].where(~LAND))
OCEAN = task_of(6, (MSL, "sst"), masked=(SST,))


def test_single_channels():
    z, t = "geopotential", "temperature"
    task = task_of(6, (), (z, t), (500.0, 850.0), omitted=(Channel(z, 850.0), Channel(t, 500.0)))
    fields = TRUE[z].sel(level=500), TRUE[t].sel(level=850)
    np.testing.assert_array_equal(Frames(open_era5(*fields), task).read(TIMES), np.stack(fields, 1))


def test_an_initial_state_needs_no_diagnostics():
    state = Frames(open_era5(TRUE), RAINY, diagnostics=False).read(TIMES)
    np.testing.assert_array_equal(state[:, 0], TRUE[MSL])
    assert np.isnan(state[:, 1]).all()
    check_range(state, RAINY.channels, np.array([1e5, 0]), np.array([1e3, 1e-3]))
    with pytest.raises(WeatherZooError, match="Missing surface variables: total_precipitation_6hr"):
        Frames(open_era5(TRUE), RAINY)


def grib_sums(path, spans, edition=2):
    """A message of rain for each (start, end), in hours from the first time."""
    for start, end in spans:
        total = RAIN[start + 1 : end + 1].sum("time").assign_coords(time=HOURS[end])
        keys = {"typeOfLevel": "surface", "stepType": "accum", "stepRange": f"{start}-{end}"}
        write_grib(total.expand_dims("time").to_dataset(), path, edition, end, **keys)
    return path


def with_bounds(hours):
    sums = RAIN[1:].coarsen(time=hours, coord_func="max").sum().to_dataset()
    sums["time_bnds"] = ("time", "bnds"), sums.time.values[:, None] - np.array([hours, 0]) * HOUR
    sums.time.attrs["bounds"] = "time_bnds"
    sums.time.encoding["units"] = "hours since 2020-01-01"
    return sums


def as_forecast(field, start):
    steps = field.assign_coords(time=HOURS - HOURS[0]).rename(time="step")
    return steps.assign_coords(time=np.datetime64(start, "ns"))


SUMS = {
    "hourly": lambda path: RAIN,
    "hourly in mm": lambda path: (RAIN * 1000).assign_attrs(units="kg m**-2"),
    "two files": lambda path: [save(RAIN[:4], path / "a.nc"), save(RAIN[4:], path / "b.nc")],
    "WeatherBench 2": lambda path: xr.merge(
        [RAIN[6::6], RAIN[6::6].copy(data=SIX_HOURS).rename(TP06.variable)]
    ),
    "named tp03": lambda path: with_bounds(3).tp.drop_attrs().rename("tp03"),
    "CF bounds": lambda path: save(with_bounds(6), path / "a.nc"),
    "CF bounds in memory": lambda path: with_bounds(2),
    "GRIB 1, hourly": lambda path: grib_sums(path / "a", [(n, n + 1) for n in range(12)], 1),
    "IFS totals": lambda path: grib_sums(path / "a", [(0, 3), (0, 6), (0, 9), (0, 12)]),
    "GFS buckets": lambda path: grib_sums(path / "a", [(0, 3), (0, 6), (6, 9), (6, 12), (0, 12)]),
    "opened twice": lambda path: open_era5(grib_sums(path / "a", [(0, 6), (0, 12)])),
}


@pytest.mark.parametrize("form", SUMS)
def test_rain_is_summed_to_the_period_in_its_name(tmp_path, form):
    frames = Frames(open_era5(HOURLY, SUMS[form](tmp_path)), RAINY)
    frames = pickle.loads(pickle.dumps(frames))
    np.testing.assert_allclose(frames.read(HOURS[[6, 12]])[:, 1], SIX_HOURS, atol=2e-7)
    assert frames.times[0] >= HOURS[5] and frames.units[TP06.variable] == "m"


NO_SUMS = {
    "over 1 h, at 3 times.*every 6 h.*rename it tp06": lambda path: RAIN[::6],
    "over 1 h, at 2 times": lambda path: grib_sums(path / "a", [(5, 6), (11, 12)]),
    "over 12 h": lambda path: grib_sums(path / "a", [(0, 12)]),
    "does not say over what period": lambda path: as_forecast(RAIN, "2020-01-01T00"),
    "running total": lambda path: RAIN.cumsum("time"),
    "cannot be converted": lambda path: RAIN.assign_attrs(units="kg m-2 s-1"),
}


@pytest.mark.parametrize("cause", NO_SUMS)
def test_rain_that_cannot_be_summed(tmp_path, cause):
    with pytest.raises(WeatherZooError, match=cause):
        Frames(open_era5(HOURLY, NO_SUMS[cause](tmp_path)), RAINY).read(HOURS[[12]])


def test_era5s_own_forecasts_are_hourly():
    data = open_era5(as_forecast(RAIN, "2019-12-31T18"))
    frames = Frames(data, task_of(6, (TP06.variable,)))
    np.testing.assert_allclose(frames.read(HOURS[[0, 6]])[:, 0], SIX_HOURS, rtol=1e-6)


def test_no_sum_spans_a_gap_for_any_member():
    members = [RAIN.assign_coords(number=0), RAIN.drop_isel(time=8).assign_coords(number=1)]
    frames = Frames(open_era5(*members), task_of(6, (TP06.variable,)))
    np.testing.assert_array_equal(frames.times, HOURS[5:8])
    np.testing.assert_allclose(frames.read(HOURS[[6]], 1)[0, 0], SIX_HOURS[0], rtol=1e-6)


def test_a_channel_named_tp_is_one_hours_rain_in_metres():
    data = open_era5((1000 * RAIN[::6]).assign_attrs(units="mm"))
    np.testing.assert_allclose(
        Frames(data, task_of(6, ("tp",))).read(data.time)[:, 0], RAIN[::6], 1e-6
    )
    assert not holds(data, TP06)


def test_masked_fields_are_found_and_pass():
    data = open_era5(SEA.assign({MSL: SEA[MSL].where(~LAND)}))
    assert with_masks(data, changed(OCEAN, masked=())).masked == [SST]
    frames = Frames(open_era5(SEA), OCEAN)
    np.testing.assert_array_equal(state := frames.read(TIMES), np.stack([SEA[MSL], SEA.sst], 1))
    np.testing.assert_array_equal(frames.mask[SST], np.broadcast_to(LAND, (5, 8)))
    statistics = np.array([1e5, 280]), np.array([1e3, 5])
    check_range(state, OCEAN.channels, *statistics)
    with pytest.raises(WeatherZooError, match=r"sst .* runs from.*°C"):
        check_range(state - np.array([0, 273.15])[:, None, None], OCEAN.channels, *statistics)


@pytest.mark.parametrize(
    ("value", "cause"), [(np.nan, "at 5 points outside"), (np.inf, "at 5 points"), (5, "limits")]
)
def test_a_mask_must_stay_nearly_the_same(value, cause):
    data = SEA.copy(deep=True)
    data.sst[2, :, 7] = value
    with pytest.raises(WeatherZooError, match=f"sst .* at 2020-01-01T12:00.*{cause}"):
        Frames(open_era5(data), OCEAN).read(TIMES)


def test_a_models_own_mask_decides():
    mask = Frames(open_era5(SEA), OCEAN).mask
    filled = open_era5(SEA.fillna(0).rename(sst="sea_surface_temperature"))
    np.testing.assert_array_equal(Frames(filled, OCEAN, mask=mask).read(TIMES)[:, 1], SEA.sst)
    with pytest.raises(WeatherZooError, match="at 5 points outside its mask"):
        Frames(
            open_era5(SEA.assign(sst=SEA.sst.where(SEA.longitude < 300))), OCEAN, mask=mask
        ).read(TIMES)


def test_a_forcing_that_runs_out_or_is_held():
    celsius = (SEA.sst[:3] - 273.15).assign_attrs(units="degC")
    task = task_of(6, (MSL,), forcing=(SST,), masked=(SST,))
    data = open_era5(TRUE[[MSL]].expand_dims(number=[0, 1]), celsius)
    forcings = Forcings(data, task)
    assert len(Frames(data, task).times) == 4 and forcings.covers(TIMES).tolist() == [1, 1, 1, 0]
    with pytest.raises(WeatherZooError, match=r'sst lacks 2020-01-01T18:00.*persist="sst"'):
        forcings.require(TIMES, held={})
    with pytest.raises(WeatherZooError, match=r"every 6 h\.$"):  # only a rollout can persist
        forcings.require(TIMES)
    held = forcings.read(TIMES, 1, held={SST.variable: TIMES[1]})
    np.testing.assert_allclose(held[:, 0], SEA.sst[[0, 1, 1, 1]], rtol=1e-6)
    with pytest.raises(WeatherZooError, match="Missing surface variables: sea_surface_temperature"):
        Forcings(open_era5(TRUE), task)


def test_sunlight_is_computed_where_the_data_lacks_it():
    task, grid = task_of(6, (MSL,), forcing=(TISR,)), Grid.of(TRUE)
    computed = solar_radiation(TIMES, grid)
    for data in (None, open_era5(TRUE)):
        np.testing.assert_array_equal(Forcings(data, task, grid).read(TIMES)[:, 0], computed)
    own = xr.full_like(TRUE[MSL][:2], 7).drop_attrs().rename("toa_incident_solar_radiation")
    mixed = Forcings(open_era5(TRUE, own), task).read(TIMES)[:, 0]
    assert (mixed[:2] == 7).all() and (mixed[2:] == computed[2:]).all()


def test_a_box_is_cut_out_without_interpolation():
    box = cut(Grid.of(TRUE), [50, -50, -10, 50]).grid
    task = changed(OCEAN, static=("land_sea_mask",))
    frames = Frames(open_era5(SEA, TRUE.land_sea_mask), task, box)
    where = {"latitude": [45, 0], "longitude": [315, 0, 45]}
    np.testing.assert_array_equal(frames.read(TIMES)[:, 1], SEA.sst.sel(where))
    np.testing.assert_array_equal(frames.static()[0], TRUE.land_sea_mask.sel(where))


def test_the_synthetic_atmosphere_offers_each_kind():
    plain = synthetic_atmosphere(9, 16, 13, [500], step_hours=1)
    data = synthetic_atmosphere(9, 16, 13, [500], 0, ["sst", "tp", "tp06", "tisr"], step_hours=1)
    xr.testing.assert_identical(data[list(plain)], plain)
    np.testing.assert_allclose(data.tp06[12], data.tp[7:].sum("time"), rtol=1e-6)
    assert (data.sst.isnull() == data.land_sea_mask).all() and 0 < (data.tp == 0).mean() < 1
