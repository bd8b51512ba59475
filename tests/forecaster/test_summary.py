import weatherzoo
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task


def test_a_model_prints_what_it_forecasts_and_not_its_layers():
    model = weatherzoo.load("sample")
    facts = dict(line.split("  ", 1) for line in repr(model).splitlines())
    assert facts["model"].strip() == "pangu, 6 h step"
    assert facts["grid"].strip().startswith("73 × 144 global")
    assert facts["trained on"].strip().startswith("2025-12-01")
    assert "Linear" not in repr(model) and "Linear" in repr(model.network)


def test_a_task_and_a_grid_print_a_few_lines():
    task = Task.of(24, ["msl"], ["z", "t"], [850, 500], ["lsm"])
    assert [" ".join(line.split()) for line in repr(task).splitlines()] == [
        "step 24 h",
        "frames 1",
        "surface msl",
        "upper air z, t",
        "levels 500, 850 hPa",
        "static lsm",
    ]
    assert repr(Grid.globe(721, 1440)) == (
        "<Grid 721 × 1440 global (latitude 90 to -90, longitude 0 to 359.75)>"
    )
