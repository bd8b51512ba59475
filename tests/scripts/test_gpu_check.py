import pickle

import pytest

import weatherzoo
from scripts import gpu_check
from weatherzoo.checkup.report import Report, Row


@pytest.mark.parametrize(
    ("on_gpu", "options", "doctor", "status", "goes_on"),
    [
        (True, [], "passed", 0, True),
        (True, [], "FAILED", 1, True),
        (False, [], "passed", 1, False),
        (False, ["--rehearse"], "passed", 1, True),
    ],
)
def test_only_a_usable_gpu_with_no_failed_row_exits_with_0(
    monkeypatch, tmp_path, on_gpu, options, doctor, status, goes_on
):
    def all_pass(checks, *_):
        return {check.name: Row("passed") for check in pickle.loads(pickle.dumps(checks))}

    monkeypatch.setattr(gpu_check, "ON_GPU", on_gpu)
    monkeypatch.setattr(gpu_check, "run_isolated", all_pass)
    monkeypatch.setattr(weatherzoo, "doctor", lambda: Report({"of the doctor": Row(doctor)}))
    assert gpu_check.main([str(tmp_path), *options]) == status
    table = (tmp_path / "report.md").read_text()
    assert "of the doctor" in table and ("goldens" in table) == goes_on
