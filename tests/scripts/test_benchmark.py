import pytest

from scripts import benchmark
from scripts.benchmarks import jobs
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
    differences = {"drop-in": 1e-6, "onnxruntime": difference}
    monkeypatch.setattr(benchmark, "run_apart", lambda *job, **options: differences)
    with pytest.raises(SystemExit, match="times would mean nothing"):
        benchmark.check_agreement("pangu-181", "python", tmp_path)
