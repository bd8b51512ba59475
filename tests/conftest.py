import os
import signal
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from weatherzoo.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# No socket can be opened for this scheme, so no test reaches a publisher by accident.
os.environ["WEATHERZOO_MIRROR"] = "offline://"


# A shell starts a background job with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["WEATHERZOO_CACHE"] = str(tmp_path_factory.mktemp("cache"))


def _folder(variable):
    if not (os.environ.get(variable) and Path(os.environ[variable]).is_dir()):
        pytest.skip(f"{variable} names no folder")
    return Path(os.environ[variable]).resolve()


@pytest.fixture(scope="session")
def samples():
    """Real weather files, which the repository does not hold."""
    return _folder("WEATHERZOO_SAMPLES")


@pytest.fixture(scope="session")
def oracles():
    """Other implementations' outputs, which the repository does not hold."""
    return _folder("WEATHERZOO_ORACLES")


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run a command in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Result(stop.value.code or 0, *capsys.readouterr())

    return run
