import pytest

from tests.tasks import task_of
from weatherzoo import WeatherZooError
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.selection import Selection
from weatherzoo.domain.task import Channel, Role, Task, channel_names, parse_channel

U, U10, Z, T = "u_component_of_wind", "10m_u_component_of_wind", "geopotential", "temperature"
TASK = task_of(6, (U10, "u100", "total_precipitation_6hr"), (Z, T, U), (10, 100, 700, 850))


def test_only_names_that_collide_change():
    assert TASK.names[:3] == ["u10", "u100", "tp06"]
    assert TASK.names[-4:] == ["u10hPa", "u100hPa", "u700", "u850"]
    assert task_of(6, (), (U,), (10, 100)).names == ["u10", "u100"]


@pytest.mark.parametrize(
    ("word", "channel"),
    [
        ("Z500", (Z, 500)),
        ("u10", (U10, None)),
        ("u10hPa", (U, 10)),
        ("t", (T, None)),
        ("t2m", ("2m_temperature", None)),
        ("o3500", ("ozone_mass_mixing_ratio", 500)),
        ("no2500", ("no2", 500)),
        ("SST", ("sea_surface_temperature", None)),
        ("air2", ("air2", None)),
    ],
)
def test_channels_as_users_type_them(word, channel):
    assert parse_channel(word, ["no2"]) == Channel(*channel)


@pytest.mark.parametrize(
    ("variables", "levels", "names"),
    [
        ("z700,t850", None, ["z700", "t850"]),
        ("z700,t", "100", ["z700", "t100"]),
        ("u10,u10hPa", None, ["u10", "u10hPa"]),
        ("tp", None, ["tp06"]),
        ("tp06", None, ["tp06"]),
    ],
)
def test_a_selection_takes_single_channels(variables, levels, names):
    assert channel_names(Selection(TASK, Grid.globe(3, 4), variables, levels).channels) == names


def test_an_absent_channel_is_named_beside_the_levels_that_exist():
    with pytest.raises(WeatherZooError, match=r"no variable 'z500'.*10, 100, 700, 850 hPa"):
        Selection(TASK, Grid.globe(3, 4), "z500")


def test_a_sum_over_another_period_is_another_variable():
    with pytest.raises(WeatherZooError, match="no variable 'tp24'"):
        Selection(TASK, Grid.globe(3, 4), "tp24")


def test_the_table_is_put_in_order_and_gets_era5s_units():
    table = [
        Channel("land_sea_mask", role=Role.STATIC),
        Channel(Z, 850),
        Channel("stl1", role=Role.FORCING, units="degC"),
        Channel(T, 700, Role.DIAGNOSTIC),
        Channel(Z, 500),
        Channel("total_cloud_cover"),
    ]
    rows = [f"{one} {one.units}" for one in Task(6, tuple(table)).table]
    assert rows == ["tcc 1", "z500 m2 s-2", "z850 m2 s-2", "t700 K", "stl1 degC", "lsm 1"]


def test_a_channel_has_one_role():
    with pytest.raises(ValueError, match="u10: given twice"):
        Task(6, (Channel(U10), Channel(U10, role=Role.FORCING)))


@pytest.mark.parametrize(
    "column", [{"role": Role.DIAGNOSTIC}, {"units": "kt"}, {"bounds": (0, None)}, {"masked": True}]
)
def test_tasks_differ_in_any_column(column):
    assert Task(6, (Channel(U10, **column),)) != Task(6, (Channel(U10),))
