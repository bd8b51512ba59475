import subprocess
import sys

import weatherzoo


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "weatherzoo", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "xarray", "pandas", "numpy", "pydantic"}
    names = ["demo", "inspect", "train", "rollout", "score", "plot", "track", "export", "import"]
    assert all(f"\n  {name} " in done.stdout for name in names)


def test_version(cli):
    assert cli("--version").out == f"weatherzoo {weatherzoo.__version__}\n"


def test_the_public_names_are_callable():
    assert all(callable(getattr(weatherzoo, name)) for name in weatherzoo.__all__)
