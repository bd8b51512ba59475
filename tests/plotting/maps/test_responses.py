"""Maps of a forecast less its control."""

import numpy as np
import pytest

from tests.forecasting.fakes import HOUR, START, Fake, make_data
from weatherzoo import WeatherZooError, plot_map, rollout
from weatherzoo.plotting.maps.scenes import read_scenes

DATA = make_data()
STARTS = START + 6 * HOUR * np.arange(2)
FORCED = rollout(Fake(gain=51), DATA, STARTS, lead="12h", allow_unphysical=True)
CONTROL = rollout(Fake(), DATA, STARTS, lead="18h")


@pytest.mark.parametrize(
    "control",
    [
        CONTROL,
        CONTROL.isel(time=[0]),
        DATA,
    ],
)
def test_the_control_is_taken_at_the_same_valid_time(control):
    scenes = read_scenes(FORCED, init=STARTS[1], minus=control, animate=True, area="45,300,0,90")
    np.testing.assert_allclose(scenes.panels[""].mean((1, 2)), [0, 0.5, 1], atol=1e-4)
    assert (scenes.chart.units, scenes.chart.palette) == ("hPa", "signed")


def test_the_scale_is_centred_on_zero_for_a_file_of_differences_too(cli, tmp_path):
    FORCED.to_netcdf(forced := tmp_path / "forced.nc")
    CONTROL.to_netcdf(control := tmp_path / "control.nc")
    (FORCED - CONTROL).to_netcdf(difference := tmp_path / "difference.nc")
    assert cli("plot", "map", forced, "--minus", control, "--out", tmp_path / "r.png").status == 0
    for source, options in ((forced, {"minus": control}), (difference, {})):
        figure = plot_map(source, variable="t2m", **options)
        (field,) = figure.findobj(lambda one: one.get_gid() == "field")
        assert (field.levels[0], field.levels[-1]) == (-100, 100)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minus": CONTROL.isel(prediction_timedelta=[0, 1])}, "not valid at 2020-01-01T12"),
        ({"minus": CONTROL[["temperature"]]}, "has no msl"),
        ({"minus": CONTROL.assign_coords(time=STARTS - 12 * HOUR)}, "no such initial time"),
        ({"minus": CONTROL, "spread": True}, "one difference"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(WeatherZooError, match=message):
        plot_map(FORCED, **options)


@pytest.mark.parametrize("other", [{"members": None}, {"members": 2}, {"seed": 1}])
def test_a_control_needs_the_same_members_and_seed(other):
    options = {"init": START, "lead": "6h", "members": 3}
    forced = rollout(Fake(gain=51), DATA, **options)
    scenes = read_scenes(forced, minus=rollout(Fake(), DATA, **options))
    np.testing.assert_allclose(scenes.panels[""], 0.5, atol=1e-3)
    with pytest.raises(WeatherZooError, match="same `members` and `seed`"):
        read_scenes(forced, minus=rollout(Fake(), DATA, **options | other))
