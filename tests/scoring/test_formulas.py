"""The formulas on any weighted points, as arrays and as tensors."""

import numpy as np
import pytest
import torch

from weatherzoo.scoring import formulas


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_points_with_weights_of_their_own_at_each_time(monkeypatch, convert):
    monkeypatch.setattr(formulas, "CPU_VALUES", 1)  # so that there are several blocks
    monkeypatch.setattr(formulas, "GPU_VALUES", 1)
    random = np.random.default_rng(0)
    members, truth = random.normal(1e5, 1, (2, 4, 1, 2500)), random.normal(1e5, 1, (2, 1, 2500))
    weights = formulas.shares(random.random(truth.shape) * (random.random(truth.shape) < 0.5))
    values = formulas.Values(*map(convert, (members, truth, truth + 2)), None)
    terms = formulas.score_terms(values, convert(weights), [None])
    pairs = abs(members[:, None] - members[:, :, None]).sum((1, 2)) / 24
    expected = {
        "rmse": (members.mean(1) - truth) ** 2,
        "persistence_rmse": 4,
        "crps": abs(members - truth[:, None]).mean(1) - pairs,
        "spread": members.var(1, ddof=1),
    }
    for name, each in expected.items():
        np.testing.assert_allclose(terms[name], (each * weights).sum(-1), 1e-9, err_msg=name)
    below = (members < truth[:, None]).sum(1)
    shares = [np.bincount(below[time, 0], weights[time, 0]) for time in range(2)]
    np.testing.assert_allclose(terms["rank_histogram"][:, 0], shares)
