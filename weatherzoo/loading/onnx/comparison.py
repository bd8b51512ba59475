"""Whether an ONNX file computes the same step as a PyTorch forecaster."""

import logging
from pathlib import Path

import torch
from torch import Tensor

from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.loading.onnx.forecaster import load_onnx

log = logging.getLogger(__name__)

TOLERANCE = 1e-3  # standard deviations
CHECK_TIME = -1_234_567_890  # before 1970, where the two kinds of integer remainder differ


@torch.no_grad()
def check_agreement(forecaster: TorchForecaster, path: Path, consequence: str) -> float:
    """The largest difference over one step from noise, in standard deviations, if it is small."""
    log.info("Comparing ONNX Runtime with PyTorch.")
    inputs = noise_inputs(forecaster)
    # One after the other, so that their peaks of memory do not add up.
    actual = load_onnx(path, step_hours=forecaster.task.step_hours)(*inputs)
    expected = forecaster(*inputs)
    # A field that hardly varies can have a standard deviation near the rounding of its mean.
    rounding = 4 * torch.finfo(torch.float32).eps * forecaster.mean.abs()
    scale = forecaster.std.maximum(rounding / TOLERANCE)
    errors = (actual - expected).abs_()
    for channel, missing in forecaster.mask.items():
        if channel in forecaster.task.channels:  # there, and only there, both must be NaN
            at = 0, forecaster.task.channels.index(channel), torch.from_numpy(missing)
            errors[at] = torch.where(actual[at].isnan(), 0, torch.nan)
    difference = float((errors.amax((0, 2, 3)) / scale).max())
    if not difference <= TOLERANCE:
        raise WeatherZooError(
            f"ONNX Runtime differs from PyTorch by {difference:.2g} standard deviations, and the "
            f"limit is {TOLERANCE:g}, so {consequence}."
        )
    return difference


def noise_inputs(
    forecaster: TorchForecaster,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """The arguments of one call, with a batch of one: seeded noise around the training mean.

    It is NaN wherever real input is, which a graph must not let through.
    """
    task, shape = forecaster.task, forecaster.grid.shape
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(1, task.frames, len(task.channels), *shape, generator=generator)
    state, forcing = forecaster.denormalise(noise), None
    state[:, :, [task.channels.index(channel) for channel in task.diagnostic]] = torch.nan
    if task.forcing:
        noise = torch.randn(1, task.frames + 1, len(task.forcing), *shape, generator=generator)
        forcing = noise * forecaster.forcing_std[:, None, None]
        forcing += forecaster.forcing_mean[:, None, None]
    for channel, missing in forecaster.mask.items():
        maps, channels = (
            (forcing, task.forcing) if channel in task.forcing else (state, task.channels)
        )
        assert maps is not None
        maps[:, :, channels.index(channel), torch.from_numpy(missing)] = torch.nan
    noise = torch.randn(1, *forecaster.noise_shape, generator=generator)
    return state, torch.tensor([CHECK_TIME]), forcing, noise if forecaster.noise_shape else None
