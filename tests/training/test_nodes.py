"""Two real `torchrun` agents, on loopback, as the two nodes of a job."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest

from tests.training import node
from tests.training.helpers import REPLAY, assert_same_run, rows
from tests.training.launch import finish, loopback_store

SETTINGS = [*REPLAY, "training.steps=8"]
LIMIT = 600  # seconds for each wait, which on an idle machine takes under 30


@contextmanager
def agent(port, config, out, log, **environment):
    """Yields a node's agent. At the end it is asked to stop its worker, and is then killed."""
    command = [
        *(sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"),
        *("--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--rdzv-id=job"),
        "--rdzv-conf=is_host=false,keep_alive_interval=2,keep_alive_max_attempt=4",
        *("--local-addr=127.0.0.1", "--max-restarts=3", node.__file__),
        *("train", config, "--out", out, "--resume", "--device", "cpu"),
        *(f"--set={setting}" for setting in SETTINGS),
    ]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment |= {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    # Without this, torchrun never tells a new node where the workers meet. See docs/training.md.
    environment["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    with log.open("w") as file:
        process = subprocess.Popen(command, env=os.environ | environment, stdout=file, stderr=file)
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(60)
        process.kill()
        process.wait()


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_job_that_loses_a_node_ends_as_an_unbroken_one(config, tmp_path):
    out, hung = tmp_path / "job", tmp_path / "hung"

    def logs():
        return "\n".join(file.read_text() for file in sorted(tmp_path.glob("*.log")))

    store = loopback_store()
    with ExitStack() as agents:

        def start(name, **environment):
            log = tmp_path / f"{name}.log"
            return agents.enter_context(agent(store.port, config, out, log, **environment))

        survivor, victim = start("survivor"), start("victim", HANG_FILE=str(hung))
        deadline = time.monotonic() + LIMIT
        while not hung.exists():
            assert survivor.poll() is victim.poll() is None and time.monotonic() < deadline, logs()
            time.sleep(0.05)
        victim.kill()
        os.kill(int(hung.read_text()), signal.SIGKILL)

        replacement = start("replacement")
        assert [survivor.wait(LIMIT), replacement.wait(LIMIT)] == [0, 0], logs()

    assert "Resuming after step 4." in logs()  # step 5 was taken, but never saved
    finish(config, tmp_path / "whole", SETTINGS, processes=2)
    assert_same_run(out, tmp_path / "whole")


def delay_the_first():
    if os.environ["RANK"] == "0":
        time.sleep(1)


def test_restarted_processes_do_not_look_for_their_dead_peers(config, tmp_path):
    """The agent's store still holds the addresses of the last attempt."""
    options = {"processes": 2, "store": loopback_store()}
    finish(config, tmp_path / "first", ["training.steps=1"], **options)
    finish(config, tmp_path, ["training.steps=1"], setup=delay_the_first, **options)
    assert len(rows(tmp_path)) == 1
