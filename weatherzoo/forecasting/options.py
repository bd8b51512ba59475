"""The options of a rollout, which `rollout`, `iterate`, `evaluate` and `assimilate` share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import torch

from weatherzoo.arguments import Levels, Names, Source, Sources, as_list
from weatherzoo.domain.area import Area
from weatherzoo.domain.times import Duration, Time
from weatherzoo.forecaster.conversion import Intervene

When = Time | Iterable[Time]


@dataclass(frozen=True)
class Options:
    """The keywords that decide a forecast. The docstring of `rollout` explains each."""

    init: When | None
    lead: Duration
    every: Duration | None = None
    members: int | None = None
    seed: int = 0
    perturbation: float | None = None
    deviation: bool = False
    regrid: bool = False
    boundary: bool = False
    boundary_from: Sources | None = None
    increment: Source | None = None
    tendency: Source | None = None
    nudge: Area | None = None
    nudge_time: Duration | None = None
    intervene: Intervene | None = None
    persist: Names | None = None
    allow_unphysical: bool = False
    variables: Names | None = None
    levels: Levels | None = None
    area: Area | None = None
    device: str | torch.device | None = None
    precision: str | None = None
    compile: bool | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """Pick the options out of a public function's arguments, given as its `locals()`."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})

    @property
    def takes_rim(self) -> bool:
        """Whether a regional model's rim is replaced after each step."""
        return self.boundary or self.boundary_from is not None

    @property
    def files(self) -> list:
        """The input files that the options name, which no output may replace."""
        return as_list(self.boundary_from, self.increment, self.tendency)
