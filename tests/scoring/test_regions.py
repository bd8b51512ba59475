import csv
import io
import json

import numpy as np
import pytest

from tests.forecasting.fakes import REGION, make_data
from tests.scoring.cases import BY_DAY, ENSEMBLE, FORECAST, TRUTH, assert_same, perfect, row
from weatherzoo import WeatherZooError, score
from weatherzoo.domain.grid import Grid


def test_each_belt_includes_its_edges_and_weights_its_rows():
    truth = make_data(Grid.globe(19, 4))
    forecast = perfect(truth) + np.float32(truth.latitude == 20)[:, None]
    table = score(forecast, truth, region="global,tropics, northern-extratropics")
    table = row(table).set_index("region").bias

    def area(north, south):
        return np.sin(np.deg2rad(north)) - np.sin(np.deg2rad(south))

    expected = area(25, 15) / np.array([area(90, -90), area(25, -25), area(90, 15)])
    assert list(table) == pytest.approx(expected)
    mirrored = perfect(truth) + np.float32(truth.latitude == -20)[:, None]
    south = row(score(mirrored, truth, region="southern-extratropics"))
    assert south.bias == pytest.approx(expected[2])


def test_a_box_scores_as_it_would_alone():
    table = score(ENSEMBLE, TRUTH, region=["tropics", (45, -45, 0, 45)], climatology=BY_DAY)
    box = table[table.region == "45,-45,0,45"].drop(columns="region")
    assert_same(box, score(ENSEMBLE, TRUTH, area="45,-45,0,45", climatology=BY_DAY))


def test_a_grid_that_covers_part_of_a_belt_is_pointed_out(caplog):
    score(FORECAST, TRUTH, region="global,midlatitudes")
    assert not caplog.text
    score(perfect(make_data(REGION)), make_data(REGION), region="northern-extratropics")
    assert "only a part of the region northern-extratropics" in caplog.text


@pytest.mark.parametrize(
    ("region", "message"),
    [("tropic", "Use global, tropics"), ("tropics", "no row"), ("1,2", "not an area")],
)
def test_refusals(region, message):
    with pytest.raises(WeatherZooError, match=message):
        score(perfect(make_data(REGION)), make_data(REGION), region=region)


def test_every_format_names_the_region_and_only_when_asked(cli, tmp_path):
    files = tmp_path / "f.nc", tmp_path / "t.nc"
    FORECAST.to_netcdf(files[0])
    TRUTH.to_netcdf(files[1])
    asked = "score", *files, "--variables=msl", "--region=tropics", "--region=45,0,0,90"
    expected = 3 * ["tropics"] + 3 * ["45,0,0,90"]
    assert [one["region"] for one in json.loads(cli(*asked, "--json").out)] == expected
    rows = csv.DictReader(io.StringIO(cli(*asked, "--csv").out))
    assert [one["region"] for one in rows] == expected
    assert [line.split()[2] for line in cli(*asked).out.splitlines()] == ["region", *expected]
    assert "region" not in cli(*asked[:4], "--json").out
