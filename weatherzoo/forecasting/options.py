"""The options that `rollout` and `iterate` share with the command."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import torch
import xarray as xr

from weatherzoo.domain.area import Area
from weatherzoo.domain.selection import Levels, Names
from weatherzoo.domain.times import Duration, Time

Source = str | Path | xr.Dataset
When = Time | Iterable[Time]


@dataclass(frozen=True)
class Options:
    init: When | None
    lead: Duration
    every: Duration | None = None
    members: int | None = None
    seed: int = 0
    perturbation: float | None = None
    deviation: bool = False
    regrid: bool = False
    boundary: bool = False
    persist: Names | None = None
    variables: Names | None = None
    levels: Levels | None = None
    area: Area | None = None
    device: str | torch.device | None = None
    precision: str | None = None


class Keywords(TypedDict, total=False):
    """The optional fields of `Options`, in the form that lets editors check them as keywords."""

    every: Duration | None
    members: int | None
    seed: int
    perturbation: float | None
    deviation: bool
    regrid: bool
    boundary: bool
    persist: Names | None
    variables: Names | None
    levels: Levels | None
    area: Area | None
    device: str | torch.device | None
    precision: str | None
