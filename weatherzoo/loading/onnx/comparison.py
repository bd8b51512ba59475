"""Check that an ONNX file computes the same step as a PyTorch forecaster."""

import logging
from pathlib import Path

import torch
from torch import Tensor

from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.loading.onnx.forecaster import load_onnx

log = logging.getLogger(__name__)

TOLERANCE = 1e-3  # standard deviations
# The check's time is before 1970, since C's and Python's remainders differ for negative numbers.
CHECK_TIME = -1_234_567_890


@torch.no_grad()
def check_agreement(forecaster: TorchForecaster, path: Path, consequence: str) -> float:
    """Run one step from noise in both, and return the largest difference in standard deviations.

    Above `TOLERANCE`, this raises an error whose message ends with `consequence`.
    """
    log.info("Comparing ONNX Runtime with PyTorch.")
    inputs = noise_inputs(forecaster)
    # The session is freed before PyTorch runs, so that their peaks of memory do not add up.
    actual = load_onnx(path, step_hours=forecaster.task.step_hours)(*inputs)
    expected = forecaster(*inputs)
    # A field that hardly varies can have a standard deviation near the rounding of its mean.
    rounding = 4 * torch.finfo(torch.float32).eps * forecaster.mean.abs()
    scale = forecaster.std.maximum(rounding / TOLERANCE)
    errors = (actual - expected).abs_()
    for channel, missing in forecaster.mask.items():
        if channel in forecaster.task.channels:  # the output must be NaN at the masked points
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
    """Make the `state`, `time`, `forcing` and `noise` of one call, for a batch of one.

    The fields are seeded noise around the training mean. Diagnostics and masked points are NaN, as
    in real input, which tests that a graph keeps those NaNs out of the other fields.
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
