"""Training in real processes, with the environment that torchrun gives them, on loopback."""

import multiprocessing
import os
import socket
import sys
from contextlib import contextmanager
from unittest.mock import patch

import torch

from weatherzoo.cli import main

# Forked from one server, so that torch is imported once for all of them.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [__name__, "torch._dynamo", "weatherzoo.training.job", "dask.array", "netCDF4"]
)


def _work(arguments, environment, threads, setup):
    os.environ.update(environment)
    torch.set_num_threads(threads)
    if setup:
        setup()
    main(arguments)


def loopback_store():
    """The store at which processes meet. `torchrun`'s agent keeps one through all restarts."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    return torch.distributed.TCPStore(
        "127.0.0.1",
        port,
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
    )


@contextmanager
def launched(
    config, out, overrides, processes=1, threads=1, command="train", setup=None, store=None
):
    """Yields the processes, and kills those that still run at the end. Each first calls `setup`."""
    store = store or loopback_store()
    environment = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(store.port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "WORLD_SIZE": str(processes),
    }
    arguments = [command, str(config), "--out", str(out), "--resume"]
    arguments += ["--device", "cpu"] if command == "train" else []
    arguments += [f"--set={override}" for override in overrides]
    workers = [
        CONTEXT.Process(
            target=_work, args=(arguments, environment | {"RANK": str(rank)}, threads, setup)
        )
        for rank in range(processes)
    ]
    # Threads that spin while they wait would crawl on a machine with fewer cores.
    with patch.dict(os.environ, OMP_WAIT_POLICY="PASSIVE"):
        for worker in workers:
            worker.start()
    try:
        yield workers
    finally:
        for worker in workers:
            worker.kill()
        for worker in workers:
            worker.join()


def exit_codes(workers):
    for worker in workers:
        worker.join(300)
    return [worker.exitcode for worker in workers]


def finish(*arguments, **options):
    with launched(*arguments, **options) as workers:
        assert set(exit_codes(workers)) == {0}
