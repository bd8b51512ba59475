"""Fixtures for the compiled path. A test module imports those that it uses."""

import logging

import pytest
import torch

from tests.devices import DEVICE
from weatherzoo.layers.tuning import compiling
from weatherzoo.runtime.devices import matrix_products


@pytest.fixture
def graphs(monkeypatch, caplog):
    """The graphs that Dynamo traces. They run as they are, since generating code takes minutes."""
    traced = []

    def backend(graph, _):
        traced.append(graph)
        return graph

    monkeypatch.setattr(compiling, "BACKEND", backend)
    caplog.set_level(logging.INFO, "weatherzoo")
    compiling.say_once.cache_clear()
    yield traced
    torch.compiler.reset()


@pytest.fixture
def kernel(monkeypatch):
    """Let the fused kernel run, with no shape checked yet: in TF32, or in Triton's interpreter."""
    triton = pytest.importorskip("triton")
    from triton.runtime.interpreter import InterpretedFunction

    from weatherzoo.layers.tuning.kernel import check

    monkeypatch.setattr(check, "_verdicts", {})
    if DEVICE.type == "cuda":
        if torch.cuda.get_device_capability(DEVICE) < (8, 0):
            pytest.skip("the kernel needs Ampere or newer")
        with matrix_products("tf32"):
            yield
        return

    def interpret(function, *arguments, **options):
        return InterpretedFunction(function.fn)(*arguments, **options)

    monkeypatch.setenv("TRITON_INTERPRET", "1")
    # Triton's own library, such as `tl.sum`, was imported before that variable was set.
    monkeypatch.setattr(triton.JITFunction, "__call__", interpret)
    yield
