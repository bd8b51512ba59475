from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from PIL import Image

from tests.forecasting.fakes import HOUR, MSL, START, T2M
from tests.plotting.figures import headings
from tests.scoring.cases import ENSEMBLE, FORECAST, TRUTH, WEIGHTS
from weatherzoo import WeatherZooError
from weatherzoo.domain.grid import Grid
from weatherzoo.plotting.charts import typeset
from weatherzoo.plotting.maps import plot_map
from weatherzoo.plotting.maps.basemap import COASTLINE, coastline
from weatherzoo.plotting.maps.projections import View
from weatherzoo.plotting.maps.scenes import read_scenes, strike_scenes
from weatherzoo.plotting.maps.tracks import read_track_sets

GLOBE = Grid.globe(37, 72)


def drawn(axes, kind):
    return [artist for artist in axes.get_children() if artist.get_gid() == kind]


def patch(north, west, south, east):
    """1 within a box of the globe, and 0 elsewhere."""
    field = xr.DataArray(
        np.zeros(GLOBE.shape), {"latitude": [*GLOBE.latitude], "longitude": [*GLOBE.longitude]}
    )
    rows = (field.latitude >= south) & (field.latitude <= north)
    return field + (rows & ((field.longitude - west) % 360 <= east - west))


def test_a_map_shows_forecast_truth_and_error_at_the_valid_time():
    options = {"variable": "t", "level": 850, "init": "2020-01-01T06"}
    scenes = read_scenes(FORECAST, [TRUTH], **options)
    predicted, observed = FORECAST.temperature[1, 2, 1], TRUTH.temperature.values[3, 1]
    np.testing.assert_allclose(scenes.panels["Forecast"][0], predicted - 273.15, atol=1e-4)
    np.testing.assert_allclose(scenes.panels["Truth"][0], observed - 273.15, atol=1e-4)
    np.testing.assert_allclose(scenes.error[0], predicted - observed, atol=1e-4)

    figure = plot_map(FORECAST, TRUTH, **options)
    forecast, truth, error, *bars = figure.axes
    assert list(drawn(forecast, "field")[0].levels) == list(drawn(truth, "field")[0].levels)
    rmse = float(((predicted - observed) ** 2).weighted(WEIGHTS).mean() ** 0.5)
    assert error.get_title() == f"Forecast − truth (RMSE {rmse:.3g} °C)"
    assert [bar.get_xlabel() for bar in bars] == ["°C", "°C"]
    assert headings(figure) == (
        "Temperature at 850 hPa",
        "12 h forecast from 2020-01-01 06:00 UTC, valid 2020-01-01 18:00 UTC",
    )


def test_isobars_are_in_hpa_and_heights_in_dam():
    wave = 8 * (patch(60, -20, 30, 20) + patch(50, -10, 40, 10)).expand_dims(time=[START])
    data = xr.Dataset({"msl": 99_950 + 200 * wave, "z": 98.0665 * (539 + 3 * wave)})
    data["z"] = data.z.expand_dims(level=[500])
    for name, first, last, step in (("msl", 1000, 1028, 4), ("z", 540, 582, 6)):
        axes = plot_map(data, variable=name, area="70,-40,20,40").axes[0]
        assert list(drawn(axes, "isolines")[0].levels) == list(range(first, last + 1, step))


@pytest.mark.parametrize(
    ("options", "inside", "outside"),
    [
        # Shares of the panel's width and height, worked out by hand for 45°N 0°E.
        ({}, (0.505, 0.778), (0.505, 0.222)),
        ({"centre": 180}, (0.06, 0.778), (0.505, 0.778)),
        ({"centre": 180}, (0.94, 0.778), (0.7, 0.778)),
        ({"projection": "north-polar"}, (0.51, 0.21), (0.51, 0.79)),
        ({"projection": "north-polar", "centre": -90}, (0.79, 0.51), (0.21, 0.51)),
        ({"area": "70,-60,20,20"}, (0.73, 0.52), (0.27, 0.52)),
    ],
)
@pytest.mark.parametrize("has_time", [False, True])
def test_a_patch_across_longitude_0_lies_where_it_should(options, inside, outside, has_time):
    field = patch(55, -15, 35, 15)
    field = field.expand_dims(time=[START]) if has_time else field
    figure = plot_map(field, colours="bwr", limits=(0.1, 0.9), **options)
    (canvas := FigureCanvasAgg(figure)).draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1, :, :3] / 255
    for place, colour in ((inside, "red"), (outside, "blue")):
        x, y = figure.axes[0].transAxes.transform(place).astype(int)
        found = np.median(pixels[y - 3 : y + 4, x - 3 : x + 4], (0, 1))
        assert found == pytest.approx(to_rgb(colour), abs=0.1)


def test_the_projections_against_proj():
    """From pyproj 3.7, on a unit sphere: +proj=robin, and +proj=stere +lat_0=-90."""
    robinson = View("robinson", -180, 180, -90, 90).project([180, -60], [0, 45])
    assert (
        pytest.approx(np.array([[2.666270, 0], [-0.796504, 0.753366]]), abs=2e-4)
        == robinson.T / 180 * 2.666270
    )
    polar = View("south-polar", -180, 180, -90, -20).project(120, -50)
    assert polar / 45 == pytest.approx([0.630415, -0.363970], abs=1e-5)


@pytest.mark.parametrize("scale", ["110m", "50m"])
def test_the_coastline_passes_known_capes(scale):
    assert COASTLINE.stat().st_size < 300_000
    longitude, latitude = coastline(scale)
    for cape in ((20.0, -34.83), (-5.7, 50.07), (142.53, -10.69)):  # Agulhas, Land's End, York
        assert np.nanmin(np.hypot(longitude - cape[0], latitude - cape[1])) < 0.2
    assert np.nanmin(np.hypot(longitude + 40, latitude - 30)) > 10  # the open Atlantic


def test_a_plain_field_is_drawn_as_it_is_on_the_users_axes():
    gradient = (patch(55, -15, 35, 15) - 0.25).expand_dims(batch=1, level=[850, 500]) / 1000
    gradient = (gradient * gradient.level).sortby("latitude").transpose("longitude", ...)
    figure = Figure()
    left, right = figure.subplots(1, 2)
    options = {"variable": "t", "level": 850, "area": "60,-20,30,10", "title": "$mine$"}
    assert plot_map(gradient.to_dataset(name="temperature"), axes=right, **options) is figure
    (mesh,) = drawn(right, "field")
    expected = 0.85 * (patch(55, -15, 35, 15) - 0.25).sel(
        latitude=slice(60, 30), longitude=[340, 345, 350, 355, 0, 5, 10]
    )
    np.testing.assert_allclose(mesh.get_array(), expected)
    assert mesh.norm(0) == 0.5
    assert right.axis() == (-22.5, 12.5, 27.5, 62.5)
    assert (right.get_title(), right.title.get_parse_math()) == ("$mine$", False)
    assert not (figure.get_suptitle() or left.has_data())


def test_an_animation_has_a_frame_for_each_lead_and_tracks_on_top(tmp_path):
    options = {"variable": "t2m", "area": "45,-90,-45,90"}
    means = read_scenes(ENSEMBLE, animate=True, **options).panels[""][:, 0, 2]
    np.testing.assert_allclose(means, ENSEMBLE[T2M][0, :, :, 1, 0].mean("number") - 273.15, 1e-4)
    tracks = pd.DataFrame({"init": "a", "latitude": [10, 12], "longitude": [358, 2]})
    tracks.assign(time=["2020-01-01T06", "2020-01-01T12"]).to_csv(tmp_path / "t.csv")
    figure = plot_map(ENSEMBLE, out=tmp_path / "a.gif", track=tmp_path / "t.csv", **options)
    axes = figure.axes[0]
    assert [line.get_xydata().tolist() for line in drawn(axes, "position")] == [[[2, 12]]]
    assert drawn(axes, "track")[0].get_xydata().tolist() == [[-2, 10], [2, 12]]
    assert len(drawn(axes, "field")) == 1
    with Image.open(tmp_path / "a.gif") as picture:
        assert picture.n_frames == 3


def test_analyses_are_drawn_too_and_names_stay_text(tmp_path):
    data = TRUTH[[T2M]].rename({T2M: r"$\nonsense$"})
    data[r"$\nonsense$"].attrs["units"] = r"$\frac$"
    figure = plot_map(data, init="2020-01-02", out=tmp_path / "a.svg")
    assert headings(figure) == (r"$\nonsense$", "2020-01-02 00:00 UTC")
    figure.savefig(tmp_path / "later.png")
    np.testing.assert_array_equal(read_scenes(data, init="2020-01-02").panels[""][0], TRUTH[T2M][4])


def test_a_deviation_has_no_zero_point():
    forecast = FORECAST.assign({f"{T2M}_std": 0 * FORECAST[T2M] + 2})
    scenes = read_scenes(forecast, variable="t2m_std", lead=timedelta(hours=6))
    assert scenes.chart.title == "2 m temperature: one-step deviation"
    assert (scenes.panels[""] == 2).all()


def test_units_get_superscripts():
    units = ["m2 s-2", "m s**-1", "10-5 s-1", "kg m^-2", "(0 - 1)", "1"]
    assert list(map(typeset, units)) == ["m² s⁻²", "m s⁻¹", "10⁻⁵ s⁻¹", "kg m⁻²", "(0 - 1)", "1"]


def test_the_command_sets_colours_limits_and_resolution(cli, tmp_path):
    FORECAST[[MSL]].to_netcdf(tmp_path / "f.nc")
    options = "--colours", "Greens", "--limits", "0,900", "--dpi", 40
    assert cli("plot", "map", tmp_path / "f.nc", *options, "--out", tmp_path / "a.png").status == 0
    with Image.open(tmp_path / "a.png") as picture:
        assert picture.width == pytest.approx(9 * 40, abs=15)
        assert picture.getpixel((60, 100))[:3] == pytest.approx((0, 68, 27), abs=8)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (FORECAST, {"lead": "7h"}, "6 h, 12 h"),
        (FORECAST, {"init": "2021"}, "3 times"),
        (FORECAST, {"variable": "q"}, "only"),
        (FORECAST, {"colours": "virdis"}, "Try viridis"),
        (FORECAST, {"limits": "1040,960"}, "not limits"),
        (FORECAST, {"centre": np.nan}, "must be a longitude"),
        (FORECAST, {"dpi": 10**5}, "from 30 to 1200"),
        (FORECAST, {"projection": "mercator"}, "must be 'robinson' or"),
        (FORECAST, {"projection": "north-polar", "area": "90,0,-45,360"}, "ends at the equator"),
        (FORECAST, {"out": "a.jpg"}, "must end in"),
        (FORECAST, {"axes": Figure().subplots(2)}, "but 2 were given"),
        (patch(0, 0, 0, 0).expand_dims(batch=2), {}, r"isel\(batch=0\)"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(WeatherZooError, match=message):
        plot_map(data, **options)


def test_maps_of_spread_and_of_chance():
    members, truth = ENSEMBLE[T2M][0, 2], TRUTH[T2M].values[2]
    spread = read_scenes(ENSEMBLE, [TRUTH], variable="t2m", spread=True).panels
    np.testing.assert_allclose(spread["Spread"][0], members.std("number", ddof=1), 1e-4)
    error = abs(members.mean("number") - truth)
    np.testing.assert_allclose(spread["Absolute error of the mean"][0], error, atol=1e-4)
    chance = read_scenes(ENSEMBLE, [TRUTH], threshold="t2m>9°C")
    np.testing.assert_array_equal(
        chance.panels["Forecast"][0], 25 * (members > 282.15).sum("number")
    )
    np.testing.assert_array_equal(chance.panels["Truth"][0], 100 * (truth > 282.15))
    assert (chance.chart.title, chance.chart.units) == ("Chance of t2m > 9 °C", "%")
    with pytest.raises(WeatherZooError, match="needs an ensemble"):
        plot_map(FORECAST, spread=True)


@pytest.mark.parametrize("area", [None, "90,0,20,360", "70,5,55,20", "20,0,-20,360"])
def test_no_two_titles_collide_or_leave_the_figure(area):
    data = xr.Dataset({"msl": 100_000 + 900 * patch(60, 0, 10, 10)}).expand_dims(time=[START])
    figure = plot_map(data.expand_dims(prediction_timedelta=[timedelta(0)]), data, area=area)
    texts = [figure.artists[0], *(axes.title for axes in figure.axes[:3]), *figure.axes]
    boxes = [one.get_window_extent() for one in texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def tracks_of(init, *members, first=0):
    """Each member goes east along its latitude, by 20° in 6 h."""
    rows = [
        (START + init * HOUR, number, START + (init + lead) * HOUR, north, first + lead / 0.3, lead)
        for number, north in enumerate(members)
        for lead in (0, 6, 12)
    ]
    names = ["init", "number", "time", "latitude", "longitude", "lead_hours"]
    return pd.DataFrame(rows, columns=names)


def test_each_file_of_tracks_has_a_colour_and_keeps_to_the_initial_time(tmp_path, caplog):
    pd.concat([tracks_of(0, 10), tracks_of(6, 20, 21)]).to_csv(tmp_path / "ours.csv")
    best = pd.concat([tracks_of(0, 30).assign(track=1), tracks_of(99, 31).assign(track=2)])
    tables = [tmp_path / "ours.csv", best.assign(lead_hours=0, init=START), tracks_of(0, 40)]
    axes = plot_map(FORECAST, init="2020-01-01T06", track=tables, projection="flat").axes[0]
    lines = drawn(axes, "track")
    assert [line.get_ydata()[0] for line in lines] == [20, 21, 30]
    assert lines[0].get_color() == lines[1].get_color() != lines[2].get_color()
    assert [text.get_text() for text in axes.get_legend().texts][:2] == ["ours.csv", "tracks 2"]
    assert "tracks 3 has no track for this map" in caplog.text


def test_the_chance_of_a_strike_is_over_all_members_and_between_their_positions():
    """Of four members, one has no track, and one has two storms on the same path."""
    ours = tracks_of(0, 0, 0, 1.5, first=-20).assign(track=1)
    ours = pd.concat([ours, ours[:3].assign(track=2), tracks_of(6, -1.5).assign(track=1)])

    def chance(*places, **options):
        scenes = strike_scenes(ENSEMBLE, read_track_sets([ours]), 120, **options)
        return [scenes.panels[""][0][scenes.grid.nearest(*place)] for place in places]

    # 120 km are 1.08°.
    places = (-1.15, 350), (-1, 350), (0.7, 350), (2, 350), (0, 10), (-0.1, 21), (0, 21.2)
    assert chance(*places, area="45,-45,-45,45") == [0, 50, 75, 25, 50, 50, 0]
    assert chance((0, 350), (0, 10), lead="6h", area="45,-45,-45,45") == [50, 0]
    assert chance((0, 10), (-1.5, 10), init="2020-01-01T06", area="45,-45,-45,45") == [0, 25]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (ENSEMBLE, {"track": None}, "its own tracks as the first"),
        (TRUTH, {}, "needs a forecast"),
        (ENSEMBLE, {"init": "2020-01-01T06"}, "no tracks from 2020-01-01T06:00.*2020-01-01T00"),
        (ENSEMBLE, {"track": tracks_of(0, *range(5))}, "not this forecast's"),
        (ENSEMBLE, {"track": tracks_of(0, 0).drop(columns="number")}, "not this forecast's"),
        (ENSEMBLE, {"strike": 0}, "from 1 to 2000 km"),
        (ENSEMBLE, {"variable": "msl"}, "shows no field"),
        (ENSEMBLE, {"track": "missing.csv"}, "There is no file missing.csv"),
    ],
)
def test_refusals_of_strikes(data, options, message):
    with pytest.raises(WeatherZooError, match=message):
        plot_map(data, **{"track": tracks_of(0, 0), "strike": 120} | options)


def test_after_analyses_the_truth_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRUTH[[MSL]].to_netcdf("msl.nc"), TRUTH[[T2M]].to_netcdf("t2m.nc")
    (TRUTH[[MSL]] + 100).to_netcdf("other.nc")
    draw = "--dpi", "30", "--out", "map.png", "--overwrite"
    assert cli("plot", "map", "t2m.nc", "msl.nc", *draw).status == 0
    assert "disagree" in cli("plot", "map", "other.nc", "msl.nc", *draw).err
    assert cli("plot", "map", "other.nc", "--truth", "msl.nc", *draw).status == 0
    scenes = read_scenes("other.nc", [TRUTH])
    assert scenes.error == pytest.approx(1, abs=1e-3) and "Forecast" not in scenes.panels
