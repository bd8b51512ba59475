import os
import time
from functools import partial

from weatherzoo.checkup.isolation import Check, run_isolated
from weatherzoo.checkup.report import within

PASSES = partial(within, 0.5, 1)


def test_a_crash_or_an_error_fails_only_its_own_row(tmp_path):
    out_of_memory = partial(exec, "import torch; raise torch.OutOfMemoryError")
    checks = [
        Check("first", PASSES),
        Check("too large", out_of_memory),
        Check("too large, optional", out_of_memory, True),
        Check("crashes", partial(os._exit, 139)),
        Check("raises", partial(int, "no number")),
        Check("last", partial(within, float("nan"), 1)),
    ]
    rows = run_isolated(checks, time.monotonic() + 600, tmp_path / "log")
    assert rows["first"] == PASSES()
    assert (rows["too large"].result, rows["too large, optional"].result) == ("FAILED", "skipped")
    assert rows["crashes"].result == "FAILED" and "status 139" in rows["crashes"].note
    assert rows["raises"].result == "FAILED" and rows["raises"].note.startswith("ValueError")
    assert rows["last"].details == "error nan (limit 1e+00)" and rows["last"].result == "FAILED"
    assert "Traceback" in (tmp_path / "log").read_text()


def test_a_check_that_runs_out_of_time_never_passes():
    checks = [Check("hangs", partial(time.sleep, 600)), Check("optional", PASSES, True)]
    rows = run_isolated(checks, time.monotonic() + 0.2)
    assert [row.result for row in rows.values()] == ["FAILED", "skipped"]
    assert all("out of time" in row.note for row in rows.values())
