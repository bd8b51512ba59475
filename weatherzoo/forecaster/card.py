"""The description of a forecaster: all that is needed to build it again, but for its tensors."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task
from weatherzoo.layers.conventions import Conventions
from weatherzoo.models import FengWu, Fields, Network, Pangu

FORMAT_VERSION = 1

Extent = Annotated[int, Field(ge=1, le=32)]
Count = Annotated[int, Field(ge=1, le=128)]


class _ModelConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    dim: int = Field(192, ge=1, le=4096, description="Token width; doubled at half resolution.")
    window: tuple[Extent, Extent, Extent] = Field(
        (2, 6, 12), description="Tokens in a window: levels or modalities, rows, columns."
    )
    mlp_ratio: int = Field(4, ge=1, le=16, description="Hidden width of the MLP over `dim`.")
    drop_path: float = Field(0.2, ge=0, lt=1, description="The highest rate of skipping a branch.")
    residual: bool = Field(False, description="Predict the change of state, not the state.")
    clock: tuple[Literal["day", "year"], ...] = Field(
        (), description="Cycles given as input, with latitude: local solar time, time of year."
    )
    mean_state: bool = Field(
        False, description="Also give each field's mean over the training period, as a map."
    )
    local_start: bool = Field(
        False, description="Start the position bias so that each head favours a neighbour."
    )
    log_variance: bool = Field(False, description="Also predict each output's log-variance.")

    def _check_heads(self, heads: tuple[int, ...], widths: tuple[int, ...]) -> None:
        if any(self.dim * width % count for count, width in zip(heads, widths, strict=True)):
            stages = [self.dim * width for width in widths]
            raise ValueError(f"heads {list(heads)} must divide the stages' widths {stages}")


class PanguConfig(_ModelConfig):
    name: Literal["pangu"] = "pangu"
    patch: tuple[Extent, Extent, Extent] = Field(
        (2, 4, 4), description="Cells in a token: levels, rows, columns."
    )
    depths: tuple[Count, Count, Count, Count] = Field((2, 6, 6, 2), description="Blocks by stage.")
    heads: tuple[Count, Count, Count, Count] = Field((6, 12, 12, 6), description="Heads by stage.")
    built_in_maps: bool = Field(False, description="Set on import: the published static inputs.")

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
        self._check_heads(self.heads, (1, 2, 2, 1))
        return self

    def build(self, fields: Fields, conventions: Conventions) -> Network:
        return Pangu(fields, conventions=conventions, **self.model_dump(exclude=_NOT_SIZES))


class FengWuConfig(_ModelConfig):
    name: Literal["fengwu"] = "fengwu"
    patch: tuple[Extent, Extent] = Field((4, 4), description="Cells in a token: rows, columns.")
    depths: tuple[Count, Count, Count] = Field(
        (2, 6, 6), description="Blocks at full and at half resolution, and in the fuser."
    )
    heads: tuple[Count, Count] = Field((6, 12), description="Heads at full and half resolution.")

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
        self._check_heads(self.heads, (1, 2))
        return self

    def build(self, fields: Fields, conventions: Conventions) -> Network:
        return FengWu(fields, conventions=conventions, **self.model_dump(exclude=_NOT_SIZES))


_NOT_SIZES = {"name", "residual", "clock", "mean_state", "local_start"}
ModelConfig = Annotated[PanguConfig | FengWuConfig, Field(discriminator="name")]


class Card(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format_version: int = FORMAT_VERSION
    model: ModelConfig
    conventions: Conventions = Conventions()
    task: Task
    grid: Grid
    origin: dict[str, str] = {}
