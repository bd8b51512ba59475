"""`scripts/install.sh`, with a stand-in for pip that notes what it is asked to install."""

import os
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/install.sh"
ABSENT = "ERROR: No matching distribution found for torch==2.13.0"


def install(venv, complaint="", strict=""):
    python = venv / "bin/python"
    python.parent.mkdir()
    python.write_text(
        f'#!/bin/sh\necho "$@" >> "{venv}/calls"\n'
        f'case "$*" in *torch==*|*constraint*) [ -z "{complaint}" ] || '
        f'{{ echo "{complaint}" >&2; exit 1; }};; esac\n'
    )
    python.chmod(0o755)
    environment = os.environ | {"TESTED_VERSIONS_ONLY": strict}
    done = subprocess.run([SCRIPT, venv, "."], env=environment, capture_output=True, text=True)
    return done, (venv / "calls").read_text().splitlines()


def test_the_tested_versions_are_taken_where_they_exist(tmp_path):
    done, (torch, package) = install(tmp_path)
    assert done.returncode == 0 and not done.stderr
    assert torch.endswith("torch==2.13.0") and package.endswith("constraints.txt .")


def test_a_python_without_the_tested_torch_gets_the_newest(tmp_path):
    done, (_, package) = install(tmp_path, ABSENT)
    assert done.returncode == 0 and "not tested with them" in done.stderr
    assert package == "-m pip install --quiet ."


@pytest.mark.parametrize(("complaint", "strict"), [(ABSENT, "1"), ("No space left on device", "")])
def test_ci_and_other_failures_never_get_other_versions(tmp_path, complaint, strict):
    done, calls = install(tmp_path, complaint, strict)
    assert done.returncode == 1 and complaint in done.stderr and len(calls) == 1
