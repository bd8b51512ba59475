"""Masks, diagnostics and missing levels, applied to tensors so that networks need not know them."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from weatherzoo.domain.task import Channel, Role, Task
from weatherzoo.domain.variables import changes_sign


class ChannelRules(nn.Module):
    """Fills, pads and unpads tensors (..., channel, latitude, longitude) as a task requires.

    For a task with no masks, diagnostics or missing levels, every method returns its input.
    """

    missing: Tensor  # (masked channel, latitude, longitude): true where there is no value
    limits: Tensor  # (low and high, channel, 1, 1), in physical units
    is_diagnostic: Tensor  # (channel, 1, 1)
    changes_sign: Tensor  # (channel, 1, 1): in a mirror, as the northward wind does
    forcing_changes_sign: Tensor
    channel_rows: Tensor
    forcing_rows: Tensor
    place_in_padded: Tensor
    place_in_state: Tensor

    def __init__(self, task: Task, shape: tuple[int, int], missing: np.ndarray | None) -> None:
        super().__init__()
        self.has_diagnostics, self.has_masks = bool(task.diagnostic), bool(task.masked)
        self.has_bounds, self.is_padded = bool(task.bounded), task.channels != task.padded_channels
        channels, padded = task.channels, task.padded_channels
        blank = torch.zeros(len(task.masked), *shape, dtype=torch.bool)
        points = blank if missing is None else torch.tensor(missing, dtype=torch.bool)
        self.register_buffer("missing", points, persistent=bool(task.masked))

        limits = np.full((2, len(channels), 1, 1), math.inf, np.float32)
        limits[0] = -math.inf
        for index, channel in enumerate(channels):
            for side, value in enumerate(channel.bounds):
                if value is not None:
                    limits[side, index] = value
        self.register_buffer("limits", torch.tensor(limits), persistent=False)
        flags = {
            "is_diagnostic": [channel.role == Role.DIAGNOSTIC for channel in channels],
            "changes_sign": [changes_sign(channel.variable) for channel in channels],
            "forcing_changes_sign": [changes_sign(channel.variable) for channel in task.forcing],
        }
        for name, marks in flags.items():
            flag = torch.tensor(marks, dtype=torch.bool)[:, None, None]
            self.register_buffer(name, flag, persistent=False)

        def rows(of: Sequence[Channel]) -> list[int]:
            """Index each channel's map in `_gaps`. Unmasked channels share the empty map 0."""
            return [1 + task.masked.index(channel) if channel.masked else 0 for channel in of]

        place = {channel: index for index, channel in enumerate(channels)}
        indices = {
            "channel_rows": rows(channels),
            "forcing_rows": rows(task.forcing),
            "place_in_padded": [index for index, channel in enumerate(padded) if channel in place],
            "place_in_state": [place.get(channel, len(channels)) for channel in padded],
        }
        for name, values in indices.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.int64), persistent=False)

    def fill_unread(self, state: Tensor, gaps: Tensor | None = None) -> Tensor:
        """Set the diagnostics and masked points of a normalised input to 0, which is the mean."""
        if not (self.has_diagnostics or self.has_masks):
            return state
        gaps = self._gaps(self.channel_rows) if gaps is None else gaps
        return state.masked_fill(gaps | self.is_diagnostic, 0)

    def fill_masked(self, state: Tensor, value: float) -> Tensor:
        """Set the masked points of a state to `value`."""
        return state.masked_fill(self._gaps(self.channel_rows), value) if self.has_masks else state

    def fill_forcing(self, forcing: Tensor) -> Tensor:
        """Set the masked points of normalised forcings to 0, which is the mean."""
        if not self.has_masks:
            return forcing
        return forcing.masked_fill(self._gaps(self.forcing_rows), 0)

    def _gaps(self, rows: Tensor) -> Tensor:
        """Return a mask for each of `rows`: 0 is an empty mask, and n is `missing[n - 1]`."""
        nowhere = self.missing.new_zeros(1, *self.missing.shape[1:])
        return torch.cat([nowhere, self.missing]).index_select(0, rows)

    def pad(self, state: Tensor) -> Tensor:
        """Insert channels of zeros, so that every upper-air variable has every level."""
        if not self.is_padded:
            return state
        extended = torch.cat([state, torch.zeros_like(state[..., :1, :, :])], -3)
        return extended.index_select(-3, self.place_in_state)

    def unpad(self, output: Tensor) -> Tensor:
        """Drop the channels that `pad` inserted."""
        return output.index_select(-3, self.place_in_padded) if self.is_padded else output
