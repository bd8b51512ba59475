import pytest
import torch

from scripts import benchmark
from scripts.benchmarks import jobs, processes, simulation, work
from scripts.benchmarks.cases import CASES, Case


def test_the_operations_are_those_of_the_layers(monkeypatch):
    monkeypatch.setitem(CASES, "even", Case("Pangu", (48, 96)))  # no window needs padding
    fine, coarse, columns = 8 * 12 * 24, 8 * 6 * 12, 12 * 24

    def block(tokens, dim):
        return tokens * (12 * dim**2 + 2 * 144 * dim)

    embedding = columns * (7 * 16 + 7 * 5 * 32) * 192
    recovery = columns * (4 * 16 + 7 * 5 * 32) * 384
    resampling = 2 * coarse * 768 * 384 + fine * 192**2
    products = 4 * block(fine, 192) + 12 * block(coarse, 384) + embedding + recovery + resampling
    assert jobs.count_operations("even") == {"operations": 2 * products}


@pytest.mark.parametrize("difference", [1e-3, float("nan")])
def test_outputs_that_disagree_stop_the_benchmark(monkeypatch, tmp_path, difference):
    differences = {"drop-in": 1e-6, "physicsnemo-onnx": difference}
    monkeypatch.setattr(benchmark, "run_apart", lambda *job, **options: differences)
    with pytest.raises(SystemExit, match="times would mean nothing"):
        benchmark.check_agreement(
            "pangu-181", ["physicsnemo"], benchmark.Options(tmp_path, "python")
        )


def test_an_earlier_checkout_runs_its_own_package(monkeypatch, tmp_path, capsys):
    (tmp_path / "scripts/benchmarks").mkdir(parents=True)
    (tmp_path / "scripts/__init__.py").touch()
    (tmp_path / "weatherzoo.py").write_text("SECONDS = 6")
    (tmp_path / "scripts/benchmarks/jobs.py").write_text(
        "import json, weatherzoo; print(json.dumps({'seconds': weatherzoo.SECONDS, 'bytes': 0}))"
    )

    def run_apart(*job, **where):
        ours = {"seconds": 4, "bytes": 0, "operations": 1}
        return processes.run_apart(*job, **where) if where else ours

    monkeypatch.setattr(benchmark, "run_apart", run_apart)
    options = benchmark.Options(tmp_path, against=tmp_path, only=["drop-in"], rounds=1)
    benchmark.time_case("pangu-181", {"float32": 1, "bfloat16": 1}, options)
    earlier, now = capsys.readouterr().out.splitlines()
    assert "earlier drop-in" in earlier
    assert now.endswith("1.50×")


def test_the_count_of_work_takes_each_byte_once_and_no_view():
    x, weight = torch.empty(100, 10, device="meta"), torch.empty(20, 10, device="meta")
    rows = torch.empty(5, dtype=torch.int32, device="meta")
    with work.as_on_cuda("bfloat16"), work.WorkLedger() as ledger:
        product = torch.nn.functional.linear(x, weight)
        product.index_select(0, rows).T + product[0, :5].expand(20, 5)
    casts, multiplying = (1000 + 200) * (4 + 2), (1000 + 200 + 2000) * 2
    gather, addition = 5 * 4 + 2 * 100 * 2, (100 + 5 + 100) * 2
    assert ledger.work == work.Work(5, casts + multiplying + gather + addition)


def test_the_simulation_counts_what_is_alive_at_once_and_no_view():
    with simulation.MemoryLedger() as ledger:
        x = torch.empty(1000, device="meta")
        for _ in range(5):
            x = x.view(10, 100).add_(1).sin()
        torch.empty(500, device="meta")
    assert ledger.peak == 2 * 4000
