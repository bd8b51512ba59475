import subprocess
import sys

import weatherzoo


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "weatherzoo", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "xarray", "pandas", "numpy", "pydantic"}
    names = ["demo", "inspect", "rollout", "track", "score", "train", "export", "import", "plot"]
    places = [done.stdout.index(f"\n  {name} ") for name in names]
    assert places == sorted(places)


def test_version(cli):
    assert cli("--version").out == f"weatherzoo {weatherzoo.__version__}\n"


def test_the_public_names_are_callable_or_subpackages():
    others = [name for name in weatherzoo.__all__ if not callable(getattr(weatherzoo, name))]
    assert sorted(others) == ["layers", "models", "physicsnemo"]
