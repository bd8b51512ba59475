import numpy as np
import pandas as pd
import pytest
import xarray as xr

from weatherzoo import WeatherZooError
from weatherzoo.tables.tracks import read_best_tracks, read_tracks

KNOT = 1852 / 3600
# Made-up storms in IBTrACS's layout.
IBTRACS = """SID,NUMBER,BASIN,NAME,ISO_TIME,LAT,LON,WMO_WIND,WMO_PRES,TRACK_TYPE,USA_WIND,USA_PRES
 , , , , ,degrees_north,degrees_east,kts,mb, ,kts,mb
2030001N14300,1,NA,ANA,2030-01-03 00:00:00,16.2,-60.5,35,994,main,45,990
2030001N14300,1,NA,ANA,2030-01-03 03:00:00,16.4,-61, , ,main,40,996
2030001N14301,2,NA,ANA,2030-01-03 03:00:00,17,-61, , ,spur-merge, , 
2030005S10101,3,SI,NOT_NAMED,2030-01-05 06:00:00,-10,181, , ,PROVISIONAL,25,1004
"""  # noqa: W291
OURS = pd.DataFrame({"time": ["2030-01-01", "2030-01-02"], "latitude": 10, "longitude": [20, 30]})


def test_ibtracs_csv_gives_each_storm_one_agencys_values(tmp_path):
    (tmp_path / "a.csv").write_text(IBTRACS)
    best = read_best_tracks(tmp_path / "a.csv")
    assert list(best.track) == ["2030001N14300"] * 2 + ["2030005S10101"]
    assert (list(best.name), list(best.longitude)) == (
        ["ANA", "ANA", "NOT_NAMED"],
        [-60.5, -61, 181],
    )
    np.testing.assert_allclose(best.msl, [99_400, np.nan, 100_400])
    np.testing.assert_allclose(best.wind, np.array([35, np.nan, 25]) * 0.88 * KNOT)


def test_ibtracs_netcdf(samples):
    best = read_best_tracks(samples / "ibtracs_two_storms.nc").set_index(["name", "time"])
    imogen = best.loc["IMOGEN", pd.Timestamp("2021-01-03")]
    assert (imogen.latitude, imogen.longitude) == pytest.approx((-16.2, 139.15), abs=0.01)
    assert (imogen.track, imogen.msl, best.track.nunique()) == ("2021001S14136", 99_400, 2)


def test_units_are_the_headers_and_storms_may_differ_by_their_start():
    best = read_best_tracks(OURS.assign(init=OURS.time, **{"msl [hPa]": 980, "wind (km/h)": 72}))
    assert best[["track", "msl", "wind"]].values.round(6).tolist() == [[1, 98e3, 20], [2, 98e3, 20]]


def test_winds_are_brought_to_ten_minutes_by_their_agency_or_else_by_their_basin():
    agencies = ["hurdat_atl", "tokyo", "newdelhi", "bom", None, None, None]
    places = {"lat": [20, 20, 15, -15, 20, 20, -15], "lon": [-60, 185, 90, 120, -110, 140, 60]}
    storms = pd.DataFrame(places).assign(sid=list("abcdefg"), time="2030-01-01", wmo_wind=100)
    best = read_best_tracks(storms.assign(wmo_agency=agencies))
    np.testing.assert_allclose(best.wind / KNOT, [88, 100, 88, 100, 88, 100, 100])


def test_a_fill_value_is_an_empty_cell_only_where_it_cannot_be_weather():
    times = pd.date_range("2030-01-01", periods=4, freq="6h")
    columns = {"slp [hPa]": [999, -999, 0, 9999], "wind10 [kt]": [99, -99, 999, -1]}
    best = read_best_tracks(pd.DataFrame(columns, times).assign(lat=10, lon=20))
    np.testing.assert_allclose(best[["msl", "wind"]].iloc[0], [99_900, 99 * KNOT])
    assert best[["msl", "wind"]][1:].isna().all(axis=None)


def test_a_netcdf_tracks_units_and_names_are_used(tmp_path):
    along = {
        "time": ("obs", pd.to_datetime(OURS.time)),
        "lat": ("obs", [10.0, 11]),
        "lon": ("obs", [60.0, 61], {"units": "degrees_west"}),
        "sid": ("obs", np.array(["Ana", "Bo"], object)),
        "wmo_pres": ("obs", [98e3, 97e3], {"units": "Pa"}),
        "wind": ("obs", [72.0, 36], {"units": "km/h"}),
    }
    xr.Dataset(along).to_netcdf(tmp_path / "a.nc")
    best = read_best_tracks(tmp_path / "a.nc")[["track", "longitude", "msl", "wind"]].round(6)
    assert best.values.tolist() == [["Ana", -60, 98e3, 20], ["Bo", -61, 97e3, 10]]


def test_others_members_are_told_apart_or_refused_and_unused_columns_are_named(caplog):
    members = pd.concat([OURS.assign(sample=n, latitude=n) for n in (0, 1)]).assign(rmw=30)
    members = members.rename(columns={"time": "valid_time"}).assign(init_time="2030-01-01")
    assert list(read_tracks(members).number) == [0, 1, 0, 1]
    assert "the columns rmw are not used" in caplog.text
    with pytest.raises(WeatherZooError, match=r"comes twice.*draw"):
        read_tracks(members.rename(columns={"sample": "draw"}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"msl": 980}, r"row 1, msl: '980' cannot be in Pa.*msl \[hPa\]"),
        ({"wind": 130}, r"wind: '130' cannot be in m s-1.*wind \[kt\]"),
        ({"msl [K]": 980}, "msl in 'K'"),
        ({"time": "2030-01-01"}, "row 2, time.*comes twice"),
        ({"time": ["2030-01-01", None]}, "an empty cell is no time"),
        ({"latitude": [10, 120]}, "not from -90 to 90"),
        ({"longitude": [10, None]}, "not from -360 to 360"),
        ({"track": ["Ana", None]}, "names no storm"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(WeatherZooError, match=message):
        read_best_tracks(OURS.assign(**changes))
