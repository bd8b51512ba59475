import numpy as np
import pytest
import xarray as xr
from matplotlib.quiver import Quiver

from tests.forecasting.fakes import MSL, make_data
from tests.scoring.cases import perfect
from weatherzoo import WeatherZooError, plot_map
from weatherzoo.domain.grid import Grid

DATA = make_data(Grid.globe(19, 36), 3)[[MSL]]
DATA = DATA.assign(u10=DATA[MSL] * 0 + 3, v10=DATA[MSL] * 0 + 4)


def arrows(figure):
    return [one for axes in figure.axes for one in axes.collections if isinstance(one, Quiver)]


def drawn_directions(quiver):
    """Degrees from the right, on the screen, of each arrow's outline."""
    quiver.figure.draw_without_rendering()
    tips = np.array([path.vertices[3] for path in quiver.get_paths()])
    return np.rad2deg(np.arctan2(tips[:, 1], tips[:, 0]))


def expected_directions(projection, x, y):
    if projection == "flat":  # a degree of longitude is shorter than one of latitude
        return np.rad2deg(np.arctan2(4, 3 / np.cos(np.deg2rad(y))))
    # Stereographic maps keep angles. North is towards the north pole, or away from the south pole.
    north = np.arctan2(y, x) + np.pi * (projection == "north-polar")
    return np.rad2deg(north - np.arctan2(3, 4))


@pytest.mark.parametrize("projection", ["flat", "north-polar", "south-polar"])
def test_an_arrow_points_where_the_air_goes_and_its_length_is_the_speed(projection):
    [quiver] = arrows(plot_map(DATA, wind=True, projection=projection))
    off = drawn_directions(quiver) - expected_directions(projection, quiver.X, quiver.Y)
    assert quiver.N > 100 and abs((off + 180) % 360 - 180).max() < 0.1
    np.testing.assert_allclose(np.hypot(quiver.U, quiver.V), 5, 1e-6)


def test_on_robinsons_map_a_south_wind_follows_the_curved_meridians():
    [quiver] = arrows(plot_map(DATA.assign(u10=DATA.u10 * 0), wind=True))
    is_clear = (abs(quiver.X) > 20) & (abs(quiver.Y) > 20)
    leans = np.sign(drawn_directions(quiver) - 90)  # to the left
    assert (leans == np.sign(quiver.X * quiver.Y))[is_clear].all() and is_clear.any()


def test_each_panel_has_its_own_mean_wind_in_each_frame(tmp_path):
    truth = DATA.assign(v10=DATA.v10 * xr.DataArray([1, 1, 0], dims="time"))
    forecast = perfect(DATA, 1) * 1
    forecast = xr.concat([forecast, forecast.assign(u10=-forecast.u10)], "number")
    options = {"variable": "ws10", "wind": True, "area": "60,0,30,60", "dpi": 30}
    figure = plot_map(
        forecast.assign_coords(number=[0, 1]), truth, out=tmp_path / "a.gif", **options
    )
    ours, theirs = arrows(figure)
    np.testing.assert_allclose([ours.U, ours.V - 4, theirs.U - 3, theirs.V], 0, atol=1e-5)


def test_a_level_without_winds_is_refused():
    with pytest.raises(WeatherZooError, match="needs u500 and v500 beside z500"):
        plot_map(make_data(), variable="z500", wind=True)
