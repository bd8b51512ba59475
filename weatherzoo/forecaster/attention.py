"""Map the attention that one point pays in one layer onto the model's grid."""

from collections.abc import Callable

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task, channel_names
from weatherzoo.errors import WeatherZooError
from weatherzoo.models import Network


def attention_map(
    network: Network,
    run: Callable[[], object],
    task: Task,
    grid: Grid,
    layer: str,
    at: tuple[float, float],
    channel: str | None,
) -> xr.DataArray:
    """Run a step, and return the attention weights of the token at a point and channel.

    `run` takes the step. The result is (batch, head, channel, latitude, longitude), and the other
    arguments are those of `Forecaster.attention`.
    """
    layers = network.attention_layers()
    if layer not in layers:
        known = f"They are {', '.join(layers)}." if layers else "It has none."
        raise WeatherZooError(f"The model has no attention layer '{layer}'. {known}")
    attention, tokens = layers[layer], network.token_map(layer)
    names = dict(zip(task.channels, channel_names(task.channels), strict=True))
    levels = {
        names[held]: int(level)
        for held, level in zip(task.padded_channels, tokens.level, strict=True)
        if held in names and level >= 0
    }
    channel = channel or next(iter(levels))
    if channel not in levels:
        raise WeatherZooError(f"{layer} holds no channel '{channel}', only {', '.join(levels)}.")
    row, column = grid.nearest(*at)
    token = levels[channel], int(tokens.row[row]), int(tokens.column[column])

    inputs: list[Tensor] = []
    with torch.no_grad():
        with attention.register_forward_pre_hook(lambda _, given: inputs.append(given[0])):
            run()
        rank = len(attention.layout.resolution)
        weights = attention.attention_weights(inputs[0].float(), token[-rank:]).cpu().numpy()
    by_level = weights[:, :, None] if rank == 2 else weights
    on_grid = by_level[..., tokens.row[:, None], tokens.column][:, :, list(levels.values())]
    return xr.DataArray(
        np.ascontiguousarray(on_grid),
        {"channel": list(levels), **grid.coordinates()},
        ("batch", "head", "channel", "latitude", "longitude"),
        name="attention",
    )
