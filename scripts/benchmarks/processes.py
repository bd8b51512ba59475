"""Run a measurement in a fresh process, so that its peak memory is its own."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run_apart(
    module: str, *job: object, python: str = sys.executable, checkout: Path = ROOT
) -> dict[str, float]:
    """Call a function of a benchmark module in a new process, and return its result.

    `job` is the name of the function in `module`, followed by its arguments.

    Both the module and the package come from `checkout`, which `-m` puts first on the path.
    """
    command = [python, "-m", f"scripts.benchmarks.{module}", *map(str, job)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=checkout)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed with status {done.returncode}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])
