import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.forecasting.fakes import HOUR, MSL, START, Fake
from weatherzoo import WeatherZooError, open_era5, rollout, track_errors
from weatherzoo.cyclones.tracking import track
from weatherzoo.data.summary import holdings
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.sphere import cells_near, kilometres, to_vectors

BAND = Grid(tuple(np.arange(50.0, -51, -1)), tuple(np.arange(360.0)))


def storm(path, hours=None, spin=1.0, core=1, gust=1.0):
    """A Gaussian low at each position, with winds that circle it cyclonically."""
    latitude, longitude = np.array(BAND.latitude)[:, None], np.array(BAND.longitude)
    north, east = np.array(path, float).T[..., None, None]
    y, x = latitude - north, (longitude - east + 180) % 360 - 180
    bump = np.exp(-(x**2 + y**2) / 8)
    u, v = -20 * np.sign(north) * y * bump, 20 * np.sign(north) * x * bump
    flat, deep = ("time", "latitude", "longitude"), ("time", "level", "latitude", "longitude")
    return xr.Dataset(
        {
            "msl": (flat, 101_000 - 3000 * bump),
            "u10": (flat, gust * u),
            "v10": (flat, gust * v),
            "u": (deep, np.stack([0 * u, spin * u], 1)),
            "v": (deep, np.stack([0 * v, spin * v], 1)),
            "z": (deep, np.stack([118_000 + core * 500 * bump - 10 * y, 14_000 + 0 * bump], 1)),
        },
        {
            "time": START + HOUR * np.array(hours or range(0, 6 * len(path), 6)),
            "level": [200, 850],
            "latitude": latitude[:, 0],
            "longitude": longitude,
        },
    )


def positions(data, start):
    """By the paper's rules."""
    found = track(data, start, rules="paper")
    return list(zip(found.latitude, found.longitude, strict=True))


def distances(grid, latitude, longitude):
    """Each cell's distance from a point, by the spherical law of cosines."""
    rows, point = np.deg2rad(grid.latitude)[:, None], np.deg2rad(latitude)
    apart = np.deg2rad(np.subtract(grid.longitude, longitude))
    cosine = np.sin(rows) * np.sin(point) + np.cos(rows) * np.cos(point) * np.cos(apart)
    return 6371 * np.arccos(cosine.clip(-1, 1))


def test_distances():
    found = kilometres(to_vectors(0, [0, 90, 180, 270]), to_vectors(0, -90))
    assert found == pytest.approx([10_008, 20_015, 10_008, 0], abs=1)


@pytest.mark.parametrize(
    "path", [[(15, 2), (16, 0), (17, 358)], [(-35, 178), (-36, 180), (-38, 182)]]
)
def test_both_hemispheres_and_both_seams(path):
    assert positions(storm(path), (path[0][0] + 1, path[0][1] - 361)) == path


def test_a_track_ends_at_a_jump_unless_the_step_is_long_too():
    path = [(15, 100), (15, 103), (15, 109), (15, 103)]
    assert positions(storm(path), path[0]) == path[:2]
    assert positions(storm(path, [0, 6, 18, 30]), path[0]) == path
    assert track(storm(path), path[0], rules="paper").end[1] == "no minimum within 445 km"


@pytest.mark.parametrize(
    ("latitude", "change", "land", "found"),
    [
        (15, {"spin": -0.3}, 0, False),
        (-15, {"spin": 0.1}, 0, False),
        (40, {"core": -0.01}, 0, False),
        (15, {"core": -0.01}, 0, True),
        (15, {"gust": 0.2}, 1, False),
        (15, {"gust": 0.2}, 0, True),
        (15, {}, 1, True),
    ],
)
def test_each_rule(latitude, change, land, found):
    data = storm([(latitude, 100)], **change)
    data["lsm"] = xr.full_like(data.msl[0], land).drop_vars("time")
    if found:
        assert positions(data, (latitude, 100)) == [(latitude, 100)]
    else:
        with pytest.raises(WeatherZooError, match="No cyclone"):
            positions(data, (latitude, 100))


def test_each_member_of_a_forecast_gets_a_track(cli, tmp_path, caplog):
    paths = [[(15, 100), (15, 102), (15, 104)], [(15, 100), (17, 100), (19, 100)]]
    members = xr.concat([storm(path)[["msl"]] for path in paths], "number")
    members = members.assign_coords(time=members.time - START, number=[0, 1])
    members.rename(time="prediction_timedelta", msl=MSL).expand_dims(time=[START]).to_netcdf(
        tmp_path / "f.nc"
    )
    with caplog.at_level(logging.INFO):
        result = cli(
            *("track", tmp_path / "f.nc", "--start", "16,101", "--time", "2020-01-01T06"),
            *("--rules", "paper", "--out", tmp_path / "t.csv"),
        )
    assert "vorticity rule is skipped" in result.err and "the data ends (2)" in result.err
    assert (tmp_path / "t.csv").read_text().splitlines() == [
        "init,number,time,latitude,longitude,msl,wind,lead_hours,end",
        "2020-01-01T00:00:00,0,2020-01-01T06:00:00,15.0,102.0,98000.0,,6,",
        "2020-01-01T00:00:00,0,2020-01-01T12:00:00,15.0,104.0,98000.0,,12,the data ends",
        "2020-01-01T00:00:00,1,2020-01-01T06:00:00,17.0,100.0,98000.0,,6,",
        "2020-01-01T00:00:00,1,2020-01-01T12:00:00,19.0,100.0,98000.0,,12,the data ends",
    ]


def test_the_land_that_a_rollout_writes_ends_a_weak_storms_track(tmp_path):
    data = storm([(15, 100)], gust=0.2)[["msl", "u10", "v10"]]
    model = Fake(holdings(open_era5(data)), grid=BAND, rule=lambda x, _: x[:, 0].roll(2, -1))
    model.task = replace(model.task, step_hours=6)
    coast = xr.ones_like(data.msl[0]).drop_vars("time") * (data.longitude > 103)
    for name, given, count in (("sea.nc", data, 4), ("land.nc", data.assign(lsm=coast), 2)):
        rollout(model, given, lead="18h", out=tmp_path / name).close()
        assert len(positions(tmp_path / name, (15, 100))) == count
    assert track(tmp_path / "land.nc", (15, 100), rules="paper").end[1] == "the land rule"


@pytest.mark.parametrize("rules", ["anomaly", "paper"])
def test_a_real_cyclone(samples, rules):
    week = xr.open_dataset(samples / "cyclone_week.zarr", consolidated=False)
    times = np.datetime64("1940-01-01", "ns") + week.time_index.values * HOUR
    week = week.assign_coords(time_index=times)[["msl", "u10", "v10"]].load()
    found = track(week, (-17, 120), "2026-03-25", rules=rules)[:11]
    assert list(found.latitude.round()) == [-17, -18, -18, -19, -19, -20, -21, -23, -25, -27, -30]
    assert list(found.longitude.round()) == [120, 119, 118, 117, 116, 115, 114, 114, 114, 115, 117]
    assert found.time.iloc[-1] == pd.Timestamp("2026-03-28T00")
    assert found.msl.min() == pytest.approx(96_300, abs=10)
    if rules == "anomaly":
        daily = track(week.isel(time_index=[0, 3, 6, 9]), (-17, 120))
        assert list(daily.msl) == list(found.msl[::3])


def test_a_months_strong_storms_are_found(samples):
    """The reference is another tracker's. These storms had no part in choosing our constants."""
    reference = pd.read_csv(samples / "winter_storms.csv", parse_dates=["time"])
    reference = reference[reference.groupby("track").time.transform("min") >= "2026-02-01"]
    every = track(open_era5(samples / "winter_msl.zarr").sel(time="2026-02").load())
    both = reference.merge(every, on="time", suffixes=("", "_ours"))
    apart = km(both.latitude, both.longitude, both.latitude_ours, both.longitude_ours)
    counts = both[apart < 500].groupby(["track", "track_ours"]).size()
    assert counts.groupby("track").max().sum() > 0.9 * len(reference)
    assert len(every) < 70 * every.time.nunique()


def km(*degrees):
    """By the haversine formula."""
    north, east, other_north, other_east = map(np.deg2rad, degrees)
    across = np.cos(north) * np.cos(other_north) * np.sin((east - other_east) / 2) ** 2
    return 2 * 6371 * np.arcsin(np.sqrt(np.sin((north - other_north) / 2) ** 2 + across))


GLOBE = Grid.globe(73, 144)


def lows(*storms, grid=GLOBE, hours=6):
    """Each storm is a list of (latitude, longitude, depth in hPa) by time, with None for absent."""
    latitude, longitude = np.array(grid.latitude), np.array(grid.longitude)
    msl = np.full((len(storms[0]), *grid.shape), 101_000.0)
    for one in storms:
        for maps, at in zip(msl, one, strict=True):
            if at:
                away = km(latitude[:, None], longitude, *at[:2])
                maps -= 100 * at[2] * np.exp(-((away / 350) ** 2) / 2)
    times = START + HOUR * (hours * np.arange(len(msl)) if np.ndim(hours) == 0 else np.array(hours))
    axes = {"time": times, "latitude": latitude, "longitude": longitude}
    return xr.Dataset({MSL: (list(axes), msl)}, axes)


def line(first, last, count):
    return [tuple(at) for at in np.linspace(first, last, count)]


def assert_follows(found, path, within):
    north, east, _ = np.array(path).T
    assert len(found) == len(path)
    assert km(found.latitude, found.longitude, north, east).max() < within


def as_forecast(*members):
    data = xr.concat(members, "number").assign_coords(number=range(len(members)))
    data = data.assign_coords(time=data.time - START).rename(time="prediction_timedelta")
    return data.expand_dims(time=[START])


def box(spacing, north, west, south, east):
    rows, columns = np.arange(north, south, -spacing), np.arange(west, east, spacing)
    return Grid(tuple(rows.tolist()), tuple(columns.tolist()))


@pytest.mark.parametrize("hours", [1, 6, 24])
@pytest.mark.parametrize(
    ("grid", "first", "last", "within"),
    [
        (GLOBE, (41.2, 343.6, 10), (52.3, 381.1, 30), 35),  # at 65 km/h, across longitude 0
        (GLOBE, (-12.3, 184.4, 15), (-17.6, 176.2, 30), 35),
        (box(0.25, 30, 120, 5, 150), (13.1, 141.1, 10), (20.4, 130.6, 50), 1),
    ],
)
def test_positions_are_finer_than_the_grid_at_any_step(grid, first, last, within, hours):
    path = line(first, last, 1 + 48 // hours)
    found = track(lows(path, grid=grid, hours=hours), first[:2])
    assert_follows(found, path, within)  # the nearest cell at 2.5° is up to 190 km away
    assert list(found.end.dropna().items()) == [(len(path) - 1, "the data ends")]


def test_a_storm_is_followed_up_to_a_regions_edge():
    path = line((50, 10, 30), (50, 19, 30), 4)
    assert_follows(track(lows(path, grid=box(0.5, 60, 0, 40, 20.5)), (50, 10)), path, 5)


def test_a_storm_crosses_the_pole():
    path = [(82, 30, 20), (86, 30, 20), (90, 0, 20), (86, 210, 20), (82, 210, 20)]
    assert_follows(track(lows(path), (82, 30)), path, 60)


def test_a_storm_is_left_neither_for_a_nearer_dip_nor_for_a_deeper_neighbour():
    path = line((-15, 120, 40), (-15, 97.5, 40), 4)
    dips = [None, None, (-15, 114, 6), None]
    assert_follows(track(lows(path, dips, hours=24), (-15, 120)), path, 35)
    path = line((45, 0, 15), (45, 40, 15), 5)
    assert_follows(track(lows(path, [(58, 25, 30)] * 5, hours=24), (45, 0)), path, 40)


def test_the_motion_tells_a_fast_storm_from_the_one_behind_it():
    ahead = [(50, east, 20) for east in (20, 30, 44, 62, 80)]
    behind = [None] * 3 + ahead[2:4]
    assert_follows(track(lows(ahead, behind, hours=12), (50, 20)), ahead, 40)


@pytest.mark.parametrize(
    ("storms", "options", "end"),
    [
        ([[(50, 10, 30), (50, 14, 30), (50, 18, 4)]], {}, "it filled"),
        ([[(50, 10, 30), (50, 14, 30), (50, 45, 30)]], {}, "it filled"),
        ([[(50, 10, 5), (50, 14, 5), (50, 20, 40)]], {}, "it merged with another low"),
        ([[(50, 10, 30), (50, 14, 30), (50, 18, 30)]], {"hours": [0, 6, 60]}, "a gap in the data"),
        (
            [line((50, 10, 30), (50, 22, 30), 3)],
            {"grid": box(1, 65, -10, 35, 21)},
            "it left the grid",
        ),
    ],
)
def test_a_track_says_why_it_ended(storms, options, end):
    assert list(track(lows(*storms, **options), (50, 10)).end.fillna("")) == ["", end]


def test_every_cyclone_is_numbered_once_and_passing_dips_are_not():
    deep, weak = line((50, 0, 30), (50, 28, 30), 8), line((50, 26, 22), (50, 26, 22), 8)
    late, brief = [None] * 2 + line((-20, 90, 20), (-22, 80, 20), 6), [None, (0, 200, 20)]
    data = lows(deep, weak, late, brief + [None] * 6, [(-60, 0, 2.5)] * 8)
    found = track(as_forecast(data, data))
    ends = found.dropna(subset="end")
    assert list(zip(ends.number, ends.track, strict=True)) == [(n // 3, n + 1) for n in range(6)]
    assert list(ends.end[:3]) == ["the data ends", "it merged with another low", "the data ends"]
    assert_follows(found[found.track == 1], deep, 200)
    assert_follows(found[found.track == 3], late[2:], 35)
    assert track(lows([None] * 2)).empty


TRUE = line((15, 140, 30), (15, 130, 30), 5)
BEST = pd.DataFrame(TRUE, columns=["latitude", "longitude", "msl"]).assign(
    msl=97_000, time=START + 6 * HOUR * np.arange(5), track="Ana"
)


def test_errors_by_lead_count_the_members_that_lost_the_storm(cli, tmp_path):
    """The second member is 2.5° too far north. The others lose the storm, or never have it."""
    north = [TRUE[0], *((17.5, east, 20) for _, east, _ in TRUE[1:])]
    members = TRUE, north, TRUE[:2] + [None] * 3, [None] * 5, [*TRUE[:4], None]
    as_forecast(*map(lows, members)).to_netcdf(tmp_path / "f.nc")
    elsewhere = BEST.assign(track="Bob", time=BEST.time + 900 * HOUR)
    pd.concat([BEST, elsewhere]).to_csv(tmp_path / "best.csv", index=False)
    out = tmp_path / "f.csv"
    result = cli("track", tmp_path / "f.nc", "--against", tmp_path / "best.csv", "--out", out)
    rows = pd.read_csv(out)
    assert set(rows.track) == {"Ana"} and rows.latitude.isna().equals(rows.lost)
    errors, off = track_errors(rows), 2.5 * 111.195
    assert (list(errors.cases), list(errors.lost)) == ([5] * 5, [1, 1, 2, 2, 3])
    assert list(errors.error_km) == pytest.approx([0, off / 4, off / 3, off / 3, off / 2], abs=1)
    assert list(errors.median_km) == pytest.approx([0, 0, off, off, np.inf], abs=1)
    assert list(errors.msl_bias) == pytest.approx([1000, 1250, 1333.3, 1333.3, 1500], abs=0.1)
    assert result.out.splitlines()[5].split() == [
        "24",
        "h",
        "1",
        "5",
        "3",
        "139",
        "lost",
        "15.0",
        "15.0",
    ]


def test_only_what_was_forecast_is_a_case():
    """Not a step that was never written, nor a rim that was copied. Learnt days stand apart."""
    forecast = as_forecast(lows(TRUE[:3] + [None] * 2))
    forecast[MSL][0, 0, 3] = np.nan
    forecast.attrs = {"boundary_interior": "40,100,0,137.5", "trained_on": "2019/2020-01-01T06"}
    errors = track_errors(track(forecast, against=BEST))
    assert errors[["lead_hours", "lost", "trained_on"]].values.tolist() == [
        *([12, 0, False], [24, 1, False], [6, 0, True])
    ]


def test_a_storm_is_followed_through_a_nudged_box_and_is_no_case_there():
    forecast = as_forecast(lows(TRUE))
    whole, (north, east) = track(forecast, against=BEST), BEST.loc[1, ["latitude", "longitude"]]
    forecast.attrs = {"nudged_area": f"{north + 1},{east - 1},{north - 1},{east + 1}"}
    expected = whole.drop(index=1).reset_index(drop=True)
    pd.testing.assert_frame_equal(track(forecast, against=BEST), expected)


def test_a_storm_that_forms_late_is_picked_up_between_the_best_tracks_times():
    path = line((15, 2.5, 30), (15, -7.5, 30), 9)
    best = BEST.assign(longitude=[2.5, 0, 357.5, 355, 352.5], msl=98_000 - 600 * np.arange(5))
    found = track(lows([None] * 2 + path[2:], hours=3), against=best.drop(index=3))
    assert list(found.lost) == [True] * 2 + [False] * 7 and not found.lead_hours.any()
    assert list(found.error_km < 30) == [False] * 2 + [True] * 3 + [False] * 3 + [True]
    assert found.msl[3] - found.msl_error[3] == pytest.approx(97_100)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (lows(TRUE), {"start": (15, 0)}, "No cyclone is near 15,0"),
        (lows(TRUE), {"start": (15, 140), "against": BEST}, "either"),
        (lows(TRUE), {"rules": "paper"}, "known storm"),
        (lows(TRUE), {"rules": "mine"}, "'anomaly' or 'paper'"),
        (lows(TRUE, hours=48), {}, "48 h apart"),
        (lows(TRUE), {"against": BEST.assign(time=BEST.time - 99 * HOUR)}, "They run over 2019"),
        (lows(TRUE).where(lambda one: one[MSL] > 98_500), {}, "NaN.*at 2020-01-01T00"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(WeatherZooError, match=message):
        track(data, **options)


def test_cells_near_a_path_are_those_near_many_points_along_it():
    grid, ends = Grid.globe(181, 360), to_vectors([70, 72, 72], [330, 60, 60])
    points = np.linspace(ends[0], ends[1], 300)
    north = np.rad2deg(np.arcsin(points[:, 2] / np.linalg.norm(points, axis=1)))
    east = np.rad2deg(np.arctan2(points[:, 1], points[:, 0]))
    away = np.min([distances(grid, *at) for at in zip(north, east, strict=True)], 0)
    near = cells_near(grid, ends, 300)
    assert near[away < 299].all() and not near[away > 301].any()


def test_storms_that_form_later_have_errors_of_their_own():
    """The first storm ends 4° of latitude off. The second forms at 12 h, in the right place."""
    first, second = storm([(20, 10), (22, 10), (24, 10)]), storm([(30, 100)] * 3)
    maps = first.msl + (second.msl - 101_000) * (second.time == second.time[-1])
    forecast = maps.to_dataset(name="msl").assign_coords(init_time=START)
    rows = [("A", time, 20, 10) for time in maps.time.values] + [
        ("B", maps.time.values[-1], 30, 100)
    ]
    best = pd.DataFrame(rows, columns=["track", "time", "latitude", "longitude"])
    tracks = track(forecast, against=best)
    for table in (tracks, tracks.drop(columns="from_start")):
        last = track_errors(table).query("lead_hours == 12")
        assert last.from_start.tolist() == [True, False]
        np.testing.assert_allclose(last.error_km, [4 * 111.2, 0], atol=15)
