"""A perfect forecast has no error in a derived field, or else the field is not scored."""

import numpy as np
import pytest

from tests.forecasting.fakes import START, Fake, make_data, make_task
from weatherzoo import WeatherZooError, point, rollout, score
from weatherzoo.data.physics.derivations import is_whole_column
from weatherzoo.domain.area import cut
from weatherzoo.domain.grid import Grid

GRID, BOX = Grid.globe(19, 36), "60,340,20,40"
WINDS = "u_component_of_wind", "v_component_of_wind"
NOISE = np.random.default_rng(0).normal(0, 10, (2, 2, *GRID.shape)).astype("f4")
STEADY = make_data(GRID, 2).temperature * 0
DATA = (STEADY + NOISE[0]).to_dataset(name=WINDS[0]).assign({WINDS[1]: STEADY + NOISE[1]})


def perfect(grid=GRID, **options):
    model = Fake(make_task(surface=(), upper=WINDS), gain=0, grid=grid)
    return rollout(model, DATA, START, lead="6h", **options)


@pytest.mark.parametrize(
    "options",
    [
        {"area": BOX},
        {"area": BOX, "variables": "vo,d"},
        {"grid": cut(GRID, BOX).grid, "variables": "vo,d"},
    ],
    ids=["derived from a written box", "written from the globe", "written by a regional model"],
)
def test_a_difference_is_one_sided_in_the_truth_where_it_is_in_the_forecast(options):
    forecast = perfect(**options)
    assert score(forecast, DATA, variables="vo,d").rmse.max() < 1e-11
    edge = point(forecast, (60, 340), truth=DATA, variables="vo500")
    np.testing.assert_allclose(edge.vo500, edge.vo500_truth, 1e-5)


def test_the_edge_of_a_truth_that_covers_less_is_left_out():
    truth = DATA.sel(latitude=slice(60, 20), longitude=slice(0, 40))
    assert score(perfect(), truth, variables="vo", area="60,0,20,40").rmse.max() < 1e-11


@pytest.mark.parametrize(
    ("levels", "is_whole"),
    [
        ([50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000], True),
        ([300, 500, 700, 850, 1000], True),
        ([500, 700, 850, 1000], False),
        ([200, 300, 500, 700, 850], False),
        ([300, 1000], False),
    ],
)
def test_which_levels_are_a_whole_column(levels, is_whole):
    assert is_whole_column(levels) == is_whole


def test_a_part_of_a_column_is_scored_only_against_the_same_part():
    data = (STEADY + 4e-3).to_dataset(name="q")
    model = Fake(make_task(surface=(), upper=("specific_humidity",)), gain=0)
    model.grid = GRID
    forecast = rollout(model, data, START, lead="6h", variables="tcwv")
    assert score(forecast, data).rmse.max() < 1e-5
    whole = (STEADY[:, 0].drop_vars("level") + 25).to_dataset(name="tcwv")
    with pytest.raises(WeatherZooError, match="whole column is not the forecast's total over 500"):
        score(forecast, whole)
