import threading
from unittest.mock import MagicMock

import pytest
import torch

from tests.training.helpers import REPLAY
from weatherzoo.training import transfer
from weatherzoo.training.loader import map_ahead
from weatherzoo.training.state import replay


def test_the_next_item_is_worked_on_while_this_one_is_used():
    begun = [threading.Event() for _ in range(4)]
    cpu = torch.device("cpu")
    results = map_ahead(lambda number: begun[number].set() or -number, range(4), 1, cpu)
    assert next(results) == 0
    assert begun[1].wait(60) and not begun[2].is_set()
    assert list(results) == [-1, -2, -3]


def test_the_training_thread_touches_no_file_of_the_replay_buffer(train, monkeypatch):
    threads = {"save_file": set(), "safe_open": set()}
    for name, found in threads.items():

        def spy(*arguments, found=found, real=getattr(replay, name)):  # noqa: B008
            found.add(threading.current_thread())
            return real(*arguments)

        monkeypatch.setattr(replay, name, spy)
    train(*REPLAY, "training.steps=3")
    assert all(found and threading.current_thread() not in found for found in threads.values())


def test_the_host_waits_for_the_device_no_more_often_with_more_passes(train, monkeypatch):
    waits = []
    for name in ("item", "tolist", "cpu"):
        real = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda x, real=real: waits.append(1) or real(x))
    train("training.steps=2")
    one_pass = len(waits)
    train("training.steps=2", "training.micro_batch=1", out="passes")
    assert len(waits) == 2 * one_pass > 0


def test_an_upload_is_pinned_on_its_own_stream_and_held_for_the_computing_one(monkeypatch):
    """With a mock in place of CUDA, so this shows only the order of the calls."""
    cuda, device = MagicMock(), torch.device("cuda", 1)
    monkeypatch.setattr(torch, "get_device_module", lambda _: cuda)
    copy = transfer.Uploader(device)(cuda.tensor)
    assert [call[0] for call in cuda.mock_calls[2:]] == [
        "stream",
        "stream().__enter__",
        "tensor.pin_memory",
        "tensor.pin_memory().to",
        "stream().__exit__",
        "tensor.pin_memory().to().record_stream",
    ]
    cuda.stream.assert_called_once_with(cuda.Stream(device))
    copy.record_stream.assert_called_once_with(cuda.current_stream(device))


@pytest.mark.parametrize(("name", "index"), [("cuda:3", 3), ("cuda", 5)])
def test_a_thread_takes_the_gpu_of_the_training_thread(monkeypatch, name, index):
    here, cuda = threading.local(), MagicMock()
    here.index = 5
    cuda.current_device = lambda: here.index
    cuda.set_device = lambda index: setattr(here, "index", index)
    monkeypatch.setattr(torch, "get_device_module", lambda _: cuda)
    assert list(map_ahead(lambda _: here.index, range(3), 2, torch.device(name))) == [index] * 3
