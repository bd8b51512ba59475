"""The choice of device and precision, on machines that are described to PyTorch's queries."""

import logging

import pytest
import torch

from tests.runtime.machines import NO_DRIVER, OLD_DRIVER, pretend_gpus
from weatherzoo import WeatherZooError
from weatherzoo.runtime.devices import arithmetic, check_device, choose_device
from weatherzoo.runtime.processes import join_processes

CPU = torch.device("cpu")
MATMUL = torch.backends.cuda.matmul


@pytest.fixture
def machine(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "weatherzoo")

    def describe(gpus=0, capability=(9, 0), apple=False):
        pretend_gpus(monkeypatch, *[capability] * gpus)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: apple)

    return describe


def test_apples_gpu_is_offered_but_only_taken_when_asked_for(machine, caplog):
    machine(apple=True)
    assert choose_device("auto") == CPU and 'device="mps"' in caplog.text
    assert check_device("mps").type == "mps"


@pytest.mark.parametrize("name", ["cuda:2", "cuda:x", "gpu", "mps"])
def test_an_absent_device_is_refused(machine, name):
    machine(gpus=2)
    assert (check_device("auto").type, check_device("cuda:1").index) == ("cuda", 1)
    with pytest.raises(WeatherZooError, match="Use cuda:0 to cuda:1 or cpu"):
        check_device(name)


@pytest.mark.parametrize(
    ("cards", "chosen", "passed_over"),
    [
        ([(9, 0)], "cuda", []),
        ([(7, 0)], "cpu", ["cuda:0, whose compute capability is 7.0"]),
        ([(6, 1), (8, 9)], "cuda:1", ["cuda:0, whose compute capability is 6.1"]),
        ([(8, 9), (6, 1)], "cuda", []),
        ([(6, 1), (7, 0)], "cpu", ["cuda:0", "cuda:1"]),
    ],
)
def test_auto_passes_over_a_gpu_without_kernels(monkeypatch, caplog, cards, chosen, passed_over):
    pretend_gpus(monkeypatch, *cards)
    assert str(check_device("auto")) == chosen
    for card, message in zip(passed_over, caplog.messages, strict=True):
        assert f"no kernels for {card}" in message and "sm_75" in message


def test_a_named_gpu_without_kernels_is_refused(monkeypatch):
    pretend_gpus(monkeypatch, (7, 0), (9, 0))
    assert check_device("cuda:1").index == 1
    with pytest.raises(WeatherZooError, match=r"no kernels for cuda:0.*CUDA 12\.6"):
        check_device("cuda")


def test_a_driver_that_is_too_old_is_named_once(monkeypatch, caplog, recwarn):
    pretend_gpus(monkeypatch, failure=OLD_DRIVER)
    assert check_device("auto") == CPU and not recwarn
    (message,) = caplog.messages
    assert "built for CUDA 13.0" in message and "too old (found version 12040)" in message
    with pytest.raises(WeatherZooError, match="too old"):
        check_device("cuda")


@pytest.mark.parametrize(("failure", "visible"), [(NO_DRIVER, "0"), (OLD_DRIVER, "")])
def test_nothing_is_said_where_there_is_no_gpu_to_pass_over(monkeypatch, caplog, failure, visible):
    pretend_gpus(monkeypatch, failure=failure)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert check_device("auto") == CPU and not caplog.messages


def test_a_build_without_cuda_is_named_where_a_driver_is_installed(monkeypatch, caplog):
    pretend_gpus(monkeypatch)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr("shutil.which", lambda name: name)
    assert check_device("auto") == CPU and "built without CUDA" in caplog.text


@pytest.mark.parametrize(
    ("gpus", "capability", "precision", "notice"),
    [
        (1, (8, 0), "float32", "tensor cores idle"),
        (1, (8, 0), "tf32", None),
        (1, (9, 0), "bfloat16", None),
        (1, (7, 5), "float32", None),
        (1, (7, 5), "tf32", "same as float32"),
        (1, (7, 5), "bfloat16", "lacks bfloat16"),
        (0, None, "tf32", "same as float32"),
    ],
)
def test_a_poor_choice_of_precision_is_named(machine, caplog, gpus, capability, precision, notice):
    machine(gpus, capability)
    choose_device("auto", precision)
    assert [notice in line for line in caplog.messages[1:]] == ([True] if notice else [])


@pytest.mark.parametrize(
    "enter", [lambda: arithmetic("tf32", CPU), lambda: join_processes("cpu", "tf32")]
)
@pytest.mark.parametrize(
    "callers", [{}, {"allow_tf32": True}, {"fp32_precision": "tf32"}, {"fp32_precision": "ieee"}]
)
def test_tf32_holds_inside_and_leaves_the_callers_settings(enter, callers):
    def settings():
        try:
            return MATMUL.fp32_precision, torch.get_float32_matmul_precision()
        except RuntimeError:  # the caller has set only the new switch
            return MATMUL.fp32_precision, None

    try:
        for name, value in callers.items():
            setattr(MATMUL, name, value)
        before = settings()
        with pytest.raises(KeyError), enter():
            inside = MATMUL.fp32_precision
            raise KeyError
        assert (inside, settings()) == ("tf32", before)
    finally:
        MATMUL.allow_tf32, MATMUL.fp32_precision = False, "none"


@pytest.mark.parametrize(
    ("precision", "dtype"),
    [("float32", torch.float32), ("tf32", torch.float32), ("bfloat16", torch.bfloat16)],
)
def test_only_bfloat16_changes_the_type_and_only_tf32_the_switch(precision, dtype):
    with arithmetic(precision, CPU):
        assert (torch.eye(2) @ torch.eye(2)).dtype == dtype
        assert MATMUL.allow_tf32 == (precision == "tf32")
