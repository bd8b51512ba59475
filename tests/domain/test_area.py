import pytest

from weatherzoo import WeatherZooError
from weatherzoo.domain.area import cut
from weatherzoo.domain.grid import Grid

GLOBE = Grid.globe(5, 8)
REGION = Grid((60.0, 55.0), (350.0, 355.0, 360.0, 365.0, 370.0))


@pytest.mark.parametrize(
    ("grid", "area", "longitude"),
    [
        (GLOBE, "90,45,0,90", (45, 90)),
        (GLOBE, "90, -45, 0, 45", (315, 360, 405)),
        (GLOBE, (90, 315, 0, 45), (315, 360, 405)),
        (GLOBE, "90,135,0,-135", (135, 180, 225)),
        (GLOBE, "90,-180,-90,180", GLOBE.longitude),
        (GLOBE, "90,0,-90,360", GLOBE.longitude),
        (REGION, "60,-5,55,5", (355, 360, 365)),
        (REGION, "60,3,55,40", (5, 10)),
    ],
)
def test_a_box_runs_east_from_its_western_edge(grid, area, longitude):
    assert cut(grid, area).grid.longitude == longitude


@pytest.mark.parametrize(
    ("area", "message"),
    [
        ("55,0,60,5", "not an area"),
        ("60,0,55", "not an area"),
        ("60,nan,55,5", "not an area"),
        ("europe", "not an area"),
        ("20,0,10,5", "holds no point"),
        ("60,5,55,-5", "swapped"),
    ],
)
def test_refusals(area, message):
    with pytest.raises(WeatherZooError, match=message):
        cut(REGION, area)
