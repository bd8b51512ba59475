import numpy as np
import pytest
import torch

from weatherzoo import cli as commands


def on_a_gpu():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 1.50 GiB. GPU 0 has …")


@pytest.mark.parametrize(
    ("command", "fail", "phrases"),
    [
        ("train", on_a_gpu, ["GPU memory", "1.50 GiB", "micro_batch", "recompute_activations"]),
        ("rollout", on_a_gpu, ["--precision bfloat16", "--device cpu"]),
        ("train", lambda: torch.empty(2**58), ["Out of memory", f"{2**60} bytes", "micro_batch"]),
        ("score", lambda: np.empty(2**57), ["Out of memory", "1.00 EiB", "--variables"]),
        ("export", lambda: bytes(2**60), ["more memory"]),
    ],
)
def test_out_of_memory_names_what_helps_that_command(cli, monkeypatch, command, fail, phrases):
    monkeypatch.setattr(commands, "app", lambda *_, **__: fail())
    result = cli(command)
    assert result.status == 2
    assert [phrase for phrase in phrases if phrase not in result.err] == []
    assert ("micro_batch" in result.err) == (command == "train")


def test_another_error_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr(commands, "app", lambda *_, **__: torch.empty(-1))
    with pytest.raises(RuntimeError, match="negative"):
        commands.main(["train"])
