"""The options that `rollout` and `iterate` share with the command."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

from weatherzoo.arguments import Levels, Names, Source
from weatherzoo.domain.area import Area
from weatherzoo.domain.times import Duration, Time
from weatherzoo.forecaster.conversion import Intervene

When = Time | Iterable[Time]


@dataclass(frozen=True)
class Options:
    """The keywords of `rollout`, which `docs/forecasting.md` explains."""

    init: When | None
    lead: Duration
    every: Duration | None = None
    members: int | None = None
    seed: int = 0
    perturbation: float | None = None
    deviation: bool = False
    regrid: bool = False
    boundary: bool = False
    increment: Source | None = None
    tendency: Source | None = None
    nudge: Area | None = None
    nudge_time: Duration | None = None
    intervene: Intervene | None = None
    persist: Names | None = None
    variables: Names | None = None
    levels: Levels | None = None
    area: Area | None = None
    device: str | torch.device | None = None
    precision: str | None = None
    compile: bool | None = None
