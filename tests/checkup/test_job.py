import json

import pytest
import torch

import weatherzoo
from tests.runtime.machines import OLD_DRIVER, pretend_gpus
from weatherzoo.checkup import job
from weatherzoo.checkup.machine import TESTED_TORCH
from weatherzoo.checkup.report import within
from weatherzoo.checkup.speed import time_forecast_step


@pytest.mark.parametrize(("error", "status"), [(0.5, 0), (2, 1), (float("nan"), 1)])
def test_a_failed_row_sets_the_status_and_the_json_is_strict(cli, monkeypatch, error, status):
    monkeypatch.setattr(job, "run_isolated", lambda *_: {"a check": within(error, 1, "a | b")})
    result = cli("doctor", "--device", "cpu", "--json")
    report = json.loads(result.out, parse_constant=pytest.fail)
    assert result.status == status and report["passed"] == (status == 0)
    rows = {row["check"]: row for row in report["rows"]}
    assert torch.__version__ in rows["torch"]["note"] and rows["a check"]["limit"] == 1
    table = cli("doctor", "--device", "cpu")
    assert table.status == status and ("FAILED" in table.out) == bool(status)
    assert {line.count("|") for line in table.out.splitlines()} == {4}


@pytest.mark.parametrize("device", ["auto", "cuda"])
@pytest.mark.parametrize(
    ("machine", "cause"),
    [({}, "too old"), ({"capability": (7, 0)}, "no kernels for cuda:0")],
    ids=["old driver", "V100"],
)
def test_a_gpu_that_cannot_be_driven_fails(
    cli, monkeypatch, without_device_checks, device, machine, cause
):
    pretend_gpus(monkeypatch, *machine.values(), failure=OLD_DRIVER)
    result = cli("doctor", "--device", device)
    (row,) = [line for line in result.out.splitlines() if "GPU kernels" in line]
    assert result.status == 1 and "FAILED" in row and cause in row
    assert cli("doctor", "--device", "cpu").status == 0


def test_a_usable_gpu_behind_an_unusable_one_is_checked(monkeypatch, without_device_checks):
    pretend_gpus(monkeypatch, (6, 1), (9, 0))
    report = weatherzoo.doctor()
    assert report.passed and report.rows["device"].note.startswith("cuda:1")
    assert "Passed over" in report.rows["GPU kernels"].note


@pytest.mark.parametrize(
    ("capability", "compiled"), [((9, 0), ["bfloat16", "tf32"]), ((7, 5), ["float32"])]
)
def test_a_gpu_is_compiled_in_the_precisions_that_it_has(monkeypatch, capability, compiled):
    pretend_gpus(monkeypatch, capability)
    names = [check.name for check in job.device_checks(torch.device("cuda"))]
    assert [name.split()[1] for name in names if name.startswith("compiled")] == compiled
    assert len(set(names)) == len(names) and "721 × 1440" in names[-1]


def test_mistakes_are_errors_and_not_rows(cli, monkeypatch):
    pretend_gpus(monkeypatch)
    for options, cause in [
        (["--device", "cuda"], "no cuda device"),
        (["--data", "sample"], "Add --model"),
        (["--model", "sample"], "give both --data and --reference"),
        (["--model", "fengwu-v1", "--data", "sample"], "give both"),
    ]:
        result = cli("doctor", *options)
        assert result.status == 2 and cause in result.err and not result.out


def test_a_step_is_timed(monkeypatch):
    monkeypatch.setattr("weatherzoo.checkup.speed.timing_grid", lambda device: (9, 16))
    monkeypatch.setattr("weatherzoo.checkup.speed.ENOUGH_SECONDS", 0)
    row = time_forecast_step(torch.device("cpu"), "float32")
    assert row.result == "noted" and row.milliseconds > 0


def test_the_tested_torch_is_that_of_the_constraints(pytestconfig):
    assert f"\ntorch=={TESTED_TORCH}." in (pytestconfig.rootpath / "constraints.txt").read_text()
