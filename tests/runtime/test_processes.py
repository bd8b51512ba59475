import socket

import pytest

from weatherzoo import WeatherZooError
from weatherzoo.runtime.processes import join_processes

LAUNCHED = {"WORLD_SIZE": "2", "RANK": "0", "MASTER_ADDR": "127.0.0.1"}


@pytest.fixture
def environment(monkeypatch):
    for name in [*LAUNCHED, "LOCAL_RANK"]:
        monkeypatch.delenv(name, raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setenv("MASTER_PORT", str(taken.getsockname()[1]))
        yield lambda values: [monkeypatch.setenv(*pair) for pair in values.items()]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"WORLD_SIZE": "2", "MASTER_PORT": ""}, "(?s)torchrun.*MASTER_ADDR.*MASTER_PORT.*RANK"),
        ({"WORLD_SIZE": "two"}, "WORLD_SIZE is 'two'"),
        ({"WORLD_SIZE": "0"}, "WORLD_SIZE is '0'"),
        (LAUNCHED | {"RANK": "2"}, "RANK is '2'"),
        (LAUNCHED | {"RANK": "-1"}, "RANK is '-1'"),
        (LAUNCHED | {"MASTER_PORT": "http"}, "MASTER_PORT is 'http'"),
        (LAUNCHED | {"MASTER_PORT": "70000"}, "MASTER_PORT is '70000'"),
    ],
)
def test_a_half_set_environment_gets_one_message(environment, values, message):
    environment(values)
    with pytest.raises(WeatherZooError, match=message), join_processes("cpu", "float32"):
        pass


@pytest.mark.parametrize("values", [{"WORLD_SIZE": ""}, {"WORLD_SIZE": "1"}, {"RANK": "x"}])
def test_one_process_needs_nothing_else(environment, values):
    environment(values)
    with join_processes("cpu", "float32") as processes:
        assert (processes.rank, processes.count) == (0, 1)


def test_a_port_in_use_gets_one_message(environment):
    environment(LAUNCHED)
    with pytest.raises(WeatherZooError, match="not meet at"), join_processes("cpu", "float32"):
        pass
