import pytest

from tests.tasks import task_of
from weatherzoo import WeatherZooError
from weatherzoo.domain.task import Channel
from weatherzoo.training.config.reading import load_config
from weatherzoo.training.config.tasks import describe_task, resolve_task, values_by_channel

Z, T, U = "geopotential", "temperature", "u_component_of_wind"
OFFERED = task_of(
    1,
    surface=("mean_sea_level_pressure", "sst", "tp"),
    upper=(Z, T, U, "o3"),
    levels=(10.0, 500.0, 850.0),
    static=("land_sea_mask",),
    omitted=(Channel(T, 10.0),),
)


def resolve(section, parent=None, offered=OFFERED):
    return resolve_task(load_config({}, [f"task={section}"]).task, offered, parent)


def words(channels):
    return " ".join(map(str, channels))


@pytest.mark.parametrize(
    ("section", "channels", "diagnostic", "forcing"),
    [
        ("{upper: [t]}", "msl sst tp t500 t850", "", ""),
        ("{surface: [], upper: [z, t]}", "z500 z850 t500 t850", "", ""),
        ("{surface: [], upper: [t850, z500, u]}", "t850 z500 u10 u500 u850", "", ""),
        ("{surface: [], upper: [u10, o3_500, z], levels: 850}", "u10 o3500 z850", "", ""),
        ("{levels: [], forcing: [tisr, sea_surface_temperature]}", "msl tp", "", "tisr sst"),
        ("{upper: [], diagnostic: [tp]}", "msl sst tp06", "tp06", ""),
        ("{upper: [], diagnostic: [tp], step: 24h}", "msl sst tp24", "tp24", ""),
        ("{surface: [tp, msl], upper: [], diagnostic: [tp24]}", "msl tp24", "tp24", ""),
        ("{surface: [tp06], upper: [], diagnostic: [tp24]}", "tp06 tp24", "tp24", ""),
        ("{surface: [], upper: [z500], diagnostic: [t]}", "z500 t500 t850", "t500 t850", ""),
        ("{surface: [], levels: 500, forcing: [z500, u10hPa]}", "t500 u500 o3500", "", "z500 u10"),
    ],
)
def test_a_section_becomes_its_channels_and_back(section, channels, diagnostic, forcing):
    task = resolve(section)
    assert (words(task.channels), words(task.diagnostic)) == (channels, diagnostic)
    assert words(task.forcing) == forcing
    assert resolve_task(describe_task(task), OFFERED) == task
    assert resolve("{}", parent=task) == task


def test_variables_with_no_level_in_common_keep_their_own():
    omitted = (Channel(Z, 850.0), Channel(T, 500.0))
    pair = task_of(6, upper=(Z, T), levels=(500.0, 850.0), omitted=omitted)
    assert resolve("{}", offered=pair) == pair


def test_bounds_and_weights_find_their_channels():
    bounds = "{tp: [0, null], t850: [200, 330], t: [100, null]}"
    task = resolve(f"{{surface: msl, upper: t, diagnostic: tp, bounds: {bounds}}}")
    found = {str(channel): channel.bounds for channel in task.bounded}
    assert found == {"tp06": (0, None), "t500": (100, None), "t850": (200, 330)}
    assert resolve_task(describe_task(task), OFFERED) == task
    assert values_by_channel({"mean_sea_level_pressure": 2, Z: 3}, task) == {task.channels[0]: 2}


MOIST = task_of(1, surface=("msl", "tcc", "tp", "e"), upper=("q", T), levels=(500.0, 850.0))


def bounds_of(task):
    return {str(channel): channel.bounds for channel in task.bounded}


def test_humidity_rain_and_fractions_have_their_natural_bounds():
    task = resolve("{diagnostic: [tp, e], forcing: tisr}", offered=MOIST)
    assert bounds_of(task) == {"tcc": (0, 1), **dict.fromkeys(["tp06", "q500", "q850"], (0, None))}


def test_a_config_changes_or_lifts_natural_bounds_and_its_description_repeats_that():
    task = resolve("{bounds: {q500: [null, null], tcc: [0.1, 1]}}", offered=MOIST)
    assert bounds_of(task) == {"tcc": (0.1, 1), "tp": (0, None), "q850": (0, None)}
    assert resolve_task(describe_task(task), MOIST) == task


def test_only_the_channels_that_a_parent_lacks_gain_natural_bounds():
    parent = task_of(6, surface=("msl", "tcc"), upper=("q",), levels=(500.0,))
    assert bounds_of(resolve("{}", parent, MOIST)) == {}
    assert bounds_of(resolve("{diagnostic: tp}", parent, MOIST)) == {"tp06": (0, None)}


def test_a_bound_in_the_config_leaves_the_parents_other_bounds():
    parent = resolve("{surface: [msl, tcc], upper: []}", offered=MOIST)
    task = resolve("{bounds: {msl: [8e4, null]}}", parent, MOIST)
    assert bounds_of(task) == {"msl": (8e4, None), "tcc": (0, 1)}


def test_what_is_left_out_is_the_parents():
    parent = resolve("{surface: [msl, sst], upper: t850, diagnostic: tp, bounds: {tp: [0, null]}}")
    task = resolve("{step: 24h, forcing: sst, upper: [z, t]}", parent)
    assert (words(task.channels), words(task.forcing)) == ("msl tp24 t850 z850", "sst")
    assert [(one, one.bounds) for one in task.bounded] == [(task.diagnostic[0], (0, None))]
    assert resolve("{diagnostic: []}", parent).names == ["msl", "sst", "t850"]
    assert resolve("{upper: t}", resolve("{surface: msl, upper: []}")).names == [
        "msl",
        "t500",
        "t850",
    ]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("{surface: [sst], forcing: [sst]}", "sst is both forecast and a forcing"),
        ("{upper: [z500, z]}", "z500 is given twice"),
        ("{surface: [], upper: [], diagnostic: tp}", "no state to read"),
        ("{surface: [], upper: []}", "nothing to forecast"),
        pytest.param(f"{{levels: {list(range(1, 1002))}}}", "limit is 1,000", id="levels"),
        pytest.param(f"{{levels: {list(range(1, 901))}, forcing: [v]}}", "4,503 fields", id="all"),
        ("{upper: [q]}", "no level for q"),
        ("{bounds: {q: [0, null]}}", "task.bounds names q"),
        ("{bounds: {tp: [1, 0]}}", "lower bound first"),
    ],
)
def test_refusals(section, message):
    with pytest.raises(WeatherZooError, match=message):
        resolve(section)
