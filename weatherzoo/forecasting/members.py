"""What tells members apart: the data, the checkpoints, Perlin noise or the model's own noise."""

import logging
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from weatherzoo.domain.times import epoch_seconds
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.base import Forecaster
from weatherzoo.forecasting.batches import ForecastBatch
from weatherzoo.forecasting.model_set import ModelSet
from weatherzoo.forecasting.options import Options
from weatherzoo.forecasting.perlin import AMPLITUDE, PerlinNoise
from weatherzoo.forecasting.ranges import check_amplitude, check_member_count

log = logging.getLogger(__name__)


class Members:
    """The members of a rollout's ensemble, and the noise that makes them differ.

    Every random number follows from the seed, the member, the initial time and the lead. `numbers`
    holds the members' numbers, and is None for a single forecast.
    """

    def __init__(self, models: ModelSet, data_members: np.ndarray | None, options: Options) -> None:
        self.models, self.seed = models, options.seed
        _check(models, data_members, options)
        count = options.members or (models.variants if models.variants > 1 else None)
        self.numbers = data_members
        if data_members is None and count is not None:
            self.numbers = np.arange(count)
        # By default, Perlin noise tells apart only the members that nothing else does.
        is_needed = not models.has_noise and (options.members or 0) > models.variants
        default = AMPLITUDE if is_needed else 0
        self.amplitude = default if options.perturbation is None else options.perturbation
        self.statistics = models.first.statistics if self.amplitude else None
        if self.amplitude and self.statistics is None:
            log.info("The model has no statistics, so each field's own deviation scales the noise.")
        if models.has_noise and self.numbers is None:
            log.info("This is one member of an ensemble model. --members makes more.")

    def describe(self) -> str:
        """Say how the members were made to differ, for the forecast's `perturbations` attribute."""
        parts, controls = [], self.models.variants
        if controls > 1:
            parts.append(f"The members take the {controls} checkpoints in turn.")
        if self.models.has_noise:
            parts.append(f"The model's own noise with seed {self.seed}, in every member.")
        if self.amplitude:
            size = "" if self.amplitude == AMPLITUDE else f" of amplitude {self.amplitude:g}"
            spared = "member 0 has" if controls == 1 else f"members 0 to {controls - 1} have"
            parts.append(f"Perlin noise{size} with seed {self.seed}; {spared} none.")
        return " ".join(parts)

    def perturb(self, frames: dict[int, Tensor], batch: ForecastBatch) -> None:
        """Add the same Perlin noise to each input frame. A checkpoint's first member gets none."""
        if not self.amplitude:
            return
        for index, seed in enumerate(self._seeds(batch)):
            _, member, _ = seed
            if member >= self.models.variants:
                state = frames[0][index]
                scale = state.std((1, 2)) if self._std is None else self._std
                noise = self._perlin(len(state), seed)
                for frame in frames.values():
                    frame[index].addcmul_(noise, scale[:, None, None])

    def noise(self, model: Forecaster, batch: ForecastBatch, lead: int) -> Tensor | None:
        """Draw an ensemble model's noise for the step that ends at `lead`. Others get None."""
        if not model.noise_shape:
            return None
        starts = epoch_seconds(batch.each_time).tolist()
        return model.draw_noise(self.seed, batch.each_number.tolist(), starts, lead)

    def _seeds(self, batch: ForecastBatch) -> list[tuple[int, int, int]]:
        """List each forecast's seed for Perlin noise: the user's seed, the member and the time."""
        # Seeds cannot be negative, as times before 1970 are.
        seconds = epoch_seconds(batch.each_time).astype(np.uint64).tolist()
        numbers = batch.each_number.tolist()
        return [
            (self.seed, int(number), second)
            for number, second in zip(numbers, seconds, strict=True)
        ]

    @cached_property
    def _perlin(self) -> PerlinNoise:
        return PerlinNoise(self.models.first.grid, self.models.first.device, self.amplitude)

    @cached_property
    def _std(self) -> Tensor | None:
        """Each channel's standard deviation in training, or None if the model has no statistics."""
        if self.statistics is None:
            return None
        return torch.tensor(self.statistics.std, dtype=torch.float32).to(self.models.first.device)


def _check(models: ModelSet, data_members: np.ndarray | None, options: Options) -> None:
    """Refuse a number of members, a seed or an amplitude that does not fit the models or data."""
    members, seed, amplitude = options.members, options.seed, options.perturbation
    if members is not None and data_members is not None:
        raise WeatherZooError(
            f"The data has {len(data_members)} members of its own. Leave out --members."
        )
    if members is not None:
        check_member_count(members)
    if (members or models.has_noise) and not 0 <= seed < 2**63:
        raise WeatherZooError(f"--seed must be from 0 to 2⁶³ − 1, not {seed}.")
    count = members if data_members is None else len(data_members)
    if count is not None and count < models.variants:
        raise WeatherZooError(
            f"{models.variants} checkpoints of one step need at least as many members, not {count}."
        )
    is_mixed = models.has_noise and not all(model.noise_shape for model in models.all)
    if is_mixed and (members or 0) > models.variants and not amplitude:
        plain = "; ".join(model.description for model in models.all if not model.noise_shape)
        raise WeatherZooError(
            f"Only some of the models have noise, so members would not differ at the steps of the "
            f"others ({plain}). Leave those out, or vary the initial state with --perturbation."
        )
    if amplitude is None:
        return
    check_amplitude(amplitude)
    if amplitude and (members or 0) <= models.variants:
        raise WeatherZooError(
            f"--perturbation needs --members above {models.variants}, since each checkpoint's "
            "first member is not perturbed."
        )
