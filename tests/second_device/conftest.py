from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from tests.second_device import jobs


@pytest.fixture(scope="session")
def worker():
    """The one process that has the second device, since PyTorch cannot forget a device again."""
    with ProcessPoolExecutor(1, get_context("spawn"), jobs.install_device) as pool:
        yield lambda function, *args, **kwargs: pool.submit(function, *args, **kwargs).result()


@pytest.fixture(scope="session")
def on_device(worker):
    """Run one of `jobs` on the second device. Gives its result and the transfers that it made."""
    return lambda job, *args, **kwargs: worker(jobs.watched, job, *args, **kwargs)
