import os
import socket
import subprocess
import sys

import pytest
import torch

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


# A run that is stopped, as by SIGTERM, so that the traceback still holds the DDP wrapper.
STOPPED_RUN = """
from pathlib import Path
import torch
from weatherzoo.runtime.processes import join_processes

def gloo_threads():
    return sum("gloo" in name.read_text() for name in Path("/proc/self/task").glob("*/comm"))

try:
    with join_processes("cpu", "float32") as processes:
        layer = torch.nn.Linear(1, 1, bias=False)
        layer.register_buffer("constant", torch.zeros(()))
        shared = processes.parallel(layer)
        layer.constant += processes.rank  # a broadcast would undo this
        shared(torch.tensor([2.0 + 4 * processes.rank])).backward()
        print(layer.weight.grad.item(), processes.gather(layer.constant.item()), gloo_threads() > 0)
        with processes.apart():
            processes.wait()
            raise SystemExit
except SystemExit:
    print(gloo_threads())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="finds the threads in /proc")
def test_buffers_are_not_sent_again_and_no_thread_outlives_a_stopped_run():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        store = torch.distributed.TCPStore(
            "127.0.0.1", port, is_master=True, master_listen_fd=listener.detach()
        )
    shared = os.environ | LAUNCHED | {"MASTER_PORT": str(store.port), "GLOO_SOCKET_IFNAME": "lo"}
    shared["TORCHELASTIC_USE_AGENT_STORE"] = "True"
    command = [sys.executable, "-c", STOPPED_RUN]
    workers = [
        subprocess.Popen(command, env=shared | {"RANK": rank}, stdout=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    try:
        outputs = [worker.communicate(timeout=300)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert outputs == ["4.0 [0, 1] True\n0\n"] * 2
