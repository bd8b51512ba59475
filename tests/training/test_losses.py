import numpy as np
import pytest
import torch

from tests.tasks import task_of
from weatherzoo.domain.grid import Grid
from weatherzoo.forecaster.base import Statistics
from weatherzoo.forecaster.card import Card, PanguConfig
from weatherzoo.forecaster.torch_forecaster import Prediction, TorchForecaster
from weatherzoo.training.config.reading import load_config
from weatherzoo.training.config.schema import Config, LossConfig
from weatherzoo.training.dataset.samples import Batch
from weatherzoo.training.learner import Learner
from weatherzoo.training.objective import Loss, Objective

PANGU = load_config("pangu-6h")
TASK = task_of(6, PANGU.task.surface, PANGU.task.upper, (500, 850), frames=2)
SHAPE = (2, 14, 5, 8)
UNIT = np.linspace(0.1, 0.5, 14)


@pytest.fixture
def forecaster():
    torch.manual_seed(0)
    model = PanguConfig(dim=4, heads=(1, 1, 1, 1), depths=(1, 1, 1, 1), clock=("day",))
    statistics = Statistics(np.zeros(14), np.full(14, 2.0), 2 * UNIT)
    return TorchForecaster(Card(model=model, task=TASK, grid=Grid.globe(5, 8)), statistics).eval()


def test_pangus_weighted_l1(forecaster):
    error = torch.randn(SHAPE)
    surface = error[:, :4].abs() * torch.tensor([1.5, 0.77, 0.66, 3.0]).view(4, 1, 1)
    upper = error[:, 4:].reshape(2, 5, -1).abs() * torch.tensor([[3, 0.6, 1.5, 0.77, 0.54]]).T
    loss = Loss(PANGU.loss, forecaster)(Prediction(error + 1, None), torch.ones(SHAPE))
    torch.testing.assert_close(loss.mean(), upper.mean() + 0.25 * surface.mean())


def test_fengwus_likelihood(forecaster):
    mean, log_variance, target = torch.randn(3, *SHAPE)
    loss = Loss(load_config("fengwu").loss, forecaster)(Prediction(mean, log_variance), target)
    expected = torch.nn.functional.gaussian_nll_loss(mean, target, log_variance.exp())
    torch.testing.assert_close(loss.mean(), expected)


def test_area_weights_and_scaling_by_the_change(forecaster):
    error = torch.zeros(SHAPE)
    error[0, :, 0] = error[1, :, 2] = 3 * torch.tensor(UNIT)[:, None]  # at the pole; at the equator
    loss = Loss(LossConfig(area_weights=True, scale_by_change=True), forecaster)
    expected = 9 * torch.tensor([0.190301, 1.913417]) / 5
    torch.testing.assert_close(loss(Prediction(error, None), torch.zeros(SHAPE)), expected)


def test_several_steps_feed_predictions_back(forecaster):
    state, targets = torch.randn(2, 2, 2, *SHAPE[1:])
    context = torch.randn(2, 2, 4, 5, 8)
    first = forecaster.predict(state, context[:, 0]).mean
    second = forecaster.predict(torch.stack([state[:, 1], first], 1), context[:, 1]).mean
    path = torch.stack([first, second], 1)
    errors = (path - targets).square()
    expected = (4 * errors[:, 0].mean() + errors[:, 1].mean()) / 5
    losses, end = Objective(forecaster, Loss(LossConfig(), forecaster))(
        Batch(state, targets, context)
    )
    torch.testing.assert_close((losses.mean(), end), (expected, path))
    weights = list(forecaster.parameters())
    gradients = [torch.autograd.grad(loss, weights) for loss in (losses.mean(), expected)]
    torch.testing.assert_close(*gradients)


def test_clipping_and_the_average(forecaster):
    config = Config.model_validate({"optimizer": {"clip": 2}, "training": {"average": 0.9}})
    learner = Learner(forecaster, config)
    before = torch.nn.utils.parameters_to_vector(forecaster.parameters())
    for parameter in forecaster.parameters():
        parameter.grad = torch.ones_like(parameter)
    assert learner.clip_gradients().item() == pytest.approx(len(before) ** 0.5, 1e-4)
    assert learner.clip_gradients().item() == pytest.approx(2, 1e-4)
    learner.update(1000, 0.5)  # Adam's first step is the learning rate itself
    for model, change in ((forecaster, 0.5), (learner.result, 0.05)):
        after = torch.nn.utils.parameters_to_vector(model.parameters())
        torch.testing.assert_close(after, before - change)
