"""The programs in examples/, as they stand but for fewer steps."""

import runpy
from pathlib import Path

import pytest
from matplotlib.image import imread

import weatherzoo

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, steps):
        main = runpy.run_path(str(EXAMPLES / name), run_name="example")["main"]
        main.__globals__["STEPS"] = steps
        main()

    return run


def test_each_is_short():
    lengths = [len(path.read_text().splitlines()) for path in EXAMPLES.glob("*.py")]
    assert len(lengths) == 5
    assert max(lengths) < 60


def test_a_cnn_of_ones_own_beats_persistence(example, capsys):
    example("own_model.py", 60)
    _, hours, rmse, persistence = capsys.readouterr().out.splitlines()[2].split()
    assert hours == "6"
    assert float(rmse) < 0.9 * float(persistence)
    assert weatherzoo.load("cnn").network.head.in_channels == 24


def test_a_loss_of_ones_own(example, capsys):
    example("own_loss.py", 3)
    before, after = (line.partition(":")[2] for line in capsys.readouterr().out.splitlines())
    assert before != after
    assert weatherzoo.load("huber").history[-1].loss["name"] == "huber"


def test_the_sensitivity_picture(example):
    example("sensitivity.py", 1)
    assert imread("sensitivity.png").std() > 0


def test_without_its_drift_a_mean_state_moves_only_if_it_is_heated(example, capsys):
    example("heating.py", 4)
    control, heated = (float(line.split()[-2]) for line in capsys.readouterr().out.splitlines())
    assert control < 0.5 and 20 < heated < 100 and imread("heating.png").std() > 0


def test_a_small_change_improves_the_storms_forecast(example, capsys):
    example("optimised_start.py", 2)
    lines = capsys.readouterr().out.splitlines()
    before, after, change = (float(line.partition(": ")[2].split()[0]) for line in lines)
    assert after < 0.9 * before and change < 300 and imread("optimised_start.png").std() > 0


def test_the_notebook_runs_from_the_doctor_to_an_export(tmp_path, monkeypatch):
    nbclient = pytest.importorskip("nbclient")
    nbformat = pytest.importorskip("nbformat")
    monkeypatch.setenv("TORCH_COMPILE_DISABLE", "1")  # the doctor's own tests compile
    notebook = nbformat.read(EXAMPLES / "tour.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)

    shown = [
        output.data
        for cell in notebook.cells
        for output in cell.get("outputs", ())
        if output.output_type == "execute_result"
    ]
    assert "passed" in shown[0]["text/plain"] and "FAILED" not in shown[0]["text/plain"]
    assert "Warning" not in nbformat.writes(notebook)
    assert sum("image/png" in result for result in shown) == 4
    assert float(shown[-1]["text/plain"]) < 1  # Pa, between ONNX Runtime and PyTorch
