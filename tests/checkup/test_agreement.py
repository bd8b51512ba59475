"""The rows pass on the CPU, and fail when a fault is planted in float32 alone."""

import pytest
import torch

from weatherzoo.checkup import agreement
from weatherzoo.checkup.agreement import (
    check_compiled_agrees,
    check_precision_agrees,
    unless_fallen_back,
)
from weatherzoo.checkup.report import within
from weatherzoo.layers.tuning import compiling

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    compiling._compiled.cache_clear()
    yield
    compiling._compiled.cache_clear()  # later tests must not get a function that never compiles


@pytest.mark.parametrize(
    ("precision", "result"), [("float32", "passed"), ("tf32", "skipped"), ("bfloat16", "passed")]
)
def test_the_cpu_agrees_with_float64(precision, result):
    row = check_precision_agrees(CPU, precision)
    assert row.result == result
    assert result == "skipped" or row.error > row.limit / 1000  # so the precision was really used


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("fault", ["loses the bias", "gives NaN"])
def test_a_faulty_attention_fails(monkeypatch, precision, fault):
    real = torch.nn.functional.scaled_dot_product_attention

    def faulty(query, key, value, bias):
        if query.dtype == torch.float64:
            return real(query, key, value, bias)
        return real(query, key, value) * (torch.nan if fault == "gives NaN" else 1)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", faulty)
    monkeypatch.setattr(agreement, "NETWORKS", dict([*agreement.NETWORKS.items()][:1]))
    assert check_precision_agrees(CPU, precision).result == "FAILED"


def test_the_compiled_row_compares_what_the_compiler_made(monkeypatch):
    factor = 1.0

    def backend(graph, inputs):
        return lambda *given: [factor * result for result in graph(*given)]

    monkeypatch.setattr(compiling, "BACKEND", backend)
    row = check_compiled_agrees(CPU, "float32")
    assert row.result == "passed" and "PyTorch's attention" in row.note
    factor = 1.001
    assert check_compiled_agrees(CPU, "float32").result == "FAILED"


class InvalidCxxCompiler(RuntimeError):
    """Named as Inductor's error for a machine without a C++ compiler."""


@pytest.mark.parametrize(
    ("error", "result"), [(InvalidCxxCompiler("none"), "skipped"), (RuntimeError("bug"), "FAILED")]
)
def test_a_fall_back_to_the_eager_path_is_no_agreement(monkeypatch, error, result):
    def backend(graph, inputs):
        raise error

    monkeypatch.setattr(compiling, "BACKEND", backend)
    row = check_compiled_agrees(CPU, "float32")
    assert (row.result, row.error) == (result, None)
    assert "the eager path runs" in row.note and type(error).__name__ in row.note


@pytest.mark.parametrize("by_config", [True, False])
def test_a_compiler_that_is_switched_off_is_no_agreement(monkeypatch, by_config):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "0" if by_config else "1")
    with torch._dynamo.config.patch(disable=by_config):
        row = check_compiled_agrees(CPU, "float32")
    assert row.result == "skipped" and "switched off" in row.note


def test_the_row_says_whether_the_fused_kernel_ran():
    torch._dynamo.utils.counters["stats"]["unique_graphs"] = 1
    compilation = compiling.Compilation(compiled_calls=3, kernel_calls=2)
    assert unless_fallen_back(within(0, 1), compilation).note == "with the fused attention kernel"
    compilation.kernel_failure = "it differs from PyTorch's"
    row = unless_fallen_back(within(0, 1), compilation)
    assert row.result == "FAILED" and "it differs" in row.note
