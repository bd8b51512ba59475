import numpy as np
import pandas as pd
import pytest

from weatherzoo import WeatherZooError
from weatherzoo.tables.tracks import read_best_tracks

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
    np.testing.assert_allclose(best.wind, [35 * KNOT, np.nan, 25 * KNOT])


def test_ibtracs_netcdf(samples):
    best = read_best_tracks(samples / "ibtracs_two_storms.nc").set_index(["name", "time"])
    imogen = best.loc["IMOGEN", pd.Timestamp("2021-01-03")]
    assert (imogen.latitude, imogen.longitude) == pytest.approx((-16.2, 139.15), abs=0.01)
    assert (imogen.track, imogen.msl, best.track.nunique()) == ("2021001S14136", 99_400, 2)


def test_units_are_the_headers_and_storms_may_differ_by_their_start():
    best = read_best_tracks(OURS.assign(init=OURS.time, **{"msl [hPa]": 980, "wind (km/h)": 72}))
    assert best[["track", "msl", "wind"]].values.round(6).tolist() == [[1, 98e3, 20], [2, 98e3, 20]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"msl": 980}, r"row 1, msl: '980' cannot be in Pa.*msl \[hPa\]"),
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
