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


def test_malformed_options_are_refused_before_torch_is_imported():
    job = "sample --model sample --out f.nc"
    causes = {
        f"rollout {job} --lead soon --area 1,2": ["not a duration", "not an area"],
        f"rollout {job} --lead 6h --init 1/2/2026 --members 0": ["slashes", "--members must"],
        f"rollout {job}4 --lead 6h": ["must end in"],
        f"score {job} --lead 6h --tolerance near": ["--tolerance is like"],
        f"assimilate {job} --observations o.csv --window 6 --cycles 0": ["duration", "--cycles"],
    }
    code = f"""if True:
        import sys
        from weatherzoo.cli import main
        for command in {list(causes)}:
            try:
                main(command.split())
            except SystemExit as refusal:
                assert refusal.code == 2 and "torch" not in sys.modules, command
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert not done.returncode, done.stderr
    for words, message in zip(causes.values(), done.stderr.split("Error: ")[1:], strict=True):
        assert all(word in message for word in words), message
