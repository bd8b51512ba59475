import pytest
import torch

from weatherzoo import WeatherZooError
from weatherzoo.runtime.output import exclusive
from weatherzoo.runtime.processes import Processes


def test_only_a_live_holder_blocks_and_nothing_is_left(tmp_path):
    def lock():
        return exclusive(tmp_path / ".lock", Processes(torch.device("cpu")), "Taken.")

    (tmp_path / ".lock").touch()  # as a killed run leaves it
    with lock():
        for _ in range(2):
            with pytest.raises(WeatherZooError, match="Taken"), lock():
                pass
    assert not list(tmp_path.iterdir())
