"""Every key of a training config. docs/config.md is generated from this."""

import re
from dataclasses import asdict
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from weatherzoo.domain.task import Task
from weatherzoo.domain.times import parse_hours, parse_period
from weatherzoo.domain.variables import long_name
from weatherzoo.forecaster.card import ModelConfig, PanguConfig

FORMAT_VERSION = 1
GB = 10**9


def anchor_model(model: str, folder: Path) -> str:
    """A model's absolute path, or its name if it is not a path in `folder`."""
    path = folder / Path(model).expanduser()
    return str(path) if path.exists() or not re.fullmatch(r"[\w-]+", model) else model


def _split(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def _distinct(values: tuple) -> tuple:
    if repeated := [value for value in dict.fromkeys(values) if values.count(value) > 1]:
        raise ValueError(f"{repeated[0]} is given twice")
    return values


def _period(text: str) -> str:
    parse_period(text)
    return text


Name = Annotated[str, Field(min_length=1), AfterValidator(long_name)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_split), AfterValidator(_distinct)]
Levels = Annotated[
    tuple[Annotated[float, Field(gt=0)], ...],
    BeforeValidator(_split),
    AfterValidator(lambda levels: _distinct(tuple(sorted(levels)))),
]
Paths = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]
Period = Annotated[str, AfterValidator(_period)]
Duration = Annotated[str, AfterValidator(lambda text: f"{parse_hours(text)}h")]
Share = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class TaskConfig(Section):
    """What the model forecasts. A list that is left out means: what the data has."""

    step: Duration = Field(default="6h", description="How far one call of the model looks ahead.")
    frames: int = Field(default=1, ge=1, le=8, description="Input states, one step apart.")
    surface: Names | None = Field(
        default=None, description="Surface variables, by short or long name."
    )
    upper: Names | None = Field(default=None, description="Variables on pressure levels.")
    levels: Levels | None = Field(default=None, description="Pressure levels in hPa, in any order.")
    static: Names | None = Field(
        default=None, description="Fields that go in and are not forecast."
    )

    @classmethod
    def of(cls, task: Task) -> Self:
        values = {key: value for key, value in asdict(task).items() if key in cls.model_fields}
        return cls(step=f"{task.step_hours}h", **values)

    @property
    def step_hours(self) -> int:
        return parse_hours(self.step)


class DataConfig(Section):
    """Where the samples come from. A sample belongs to the period of its target times."""

    paths: Paths = Field(
        default=(), description="Files, folders or URLs. `DATA` arguments replace them."
    )
    train: Period | None = Field(
        default=None,
        description="`START/END`, both included, such as `1979/2017`. Left out: all the data.",
    )
    valid: Period | None = Field(
        default=None,
        description="Never trained on. Left out: the last tenth of the training period.",
    )
    regrid: bool = Field(
        default=False, description="Bring the data to the grid of `start_from`; `--regrid` sets it."
    )
    cache_gb: float = Field(default=2, ge=0, description="Memory for frames, in each process.")
    workers: int = Field(
        default=0, ge=0, le=64, description="Threads that read ahead, in each process."
    )


class LossConfig(Section):
    """The loss, on normalised fields."""

    name: Literal["l1", "mse", "nll"] = Field(
        default="mse",
        description="`nll` is the Gaussian likelihood, and needs `model.log_variance`.",
    )
    weights: dict[Name, Annotated[float, Field(ge=0)]] = Field(
        default={}, description="Weights by variable, such as `{z: 3, q: 0.6}`. The others have 1."
    )
    surface_weight: float | None = Field(
        default=None,
        ge=0,
        description="The loss is the upper-air mean plus this times the surface mean. "
        "Left out: the mean over all channels.",
    )
    area_weights: bool = Field(default=False, description="Weight each cell by its area.")
    scale_by_change: bool = Field(
        default=False, description="Measure errors in standard deviations of the one-step change."
    )

    @field_validator("weights", mode="before")
    @classmethod
    def _one_weight_each(cls, weights: Any) -> Any:
        if isinstance(weights, dict):
            _distinct(tuple(map(long_name, weights)))
        return weights


class OptimizerConfig(Section):
    """The optimiser. Its rate rises linearly, may hold, and falls to zero along a cosine."""

    name: Literal["adam", "adamw", "muon"] = Field(
        default="adamw",
        description="`adamw` decouples weight decay. `muon` is for the weight matrices, "
        "with `adamw` for the rest.",
    )
    learning_rate: float = Field(default=5e-4, gt=0, description="The highest rate.")
    betas: tuple[Decay, Decay] = Field(
        default=(0.9, 0.999), description="Decay of the two moments."
    )
    weight_decay: float = Field(
        default=0, ge=0, description="On weight matrices; not on biases or norms."
    )
    warmup: Share = Field(
        default=0.05, description="The share of the steps over which the rate rises."
    )
    hold: Share = Field(
        default=0, description="The rate stays at its highest up to this share of the steps."
    )
    clip: float | None = Field(default=None, gt=0, description="The largest norm of the gradient.")


class TrainingConfig(Section):
    """The run."""

    steps: int = Field(default=2000, ge=1, le=10**8, description="Optimiser steps.")
    batch_size: int = Field(
        default=4, ge=1, le=2**16, description="Samples a step, over all processes."
    )
    micro_batch: int | None = Field(
        default=None,
        ge=1,
        description="The most samples in one pass; gradients accumulate over passes.",
    )
    seed: int = Field(
        default=0, ge=0, lt=2**63, description="For weights, data order and drop path."
    )
    checkpoint_every: int = Field(
        default=500, ge=1, description="Steps between validating and saving."
    )
    roll: bool = Field(
        default=False,
        description="Turn each sample by a random number of columns, on a global grid.",
    )
    mirror: bool = Field(
        default=False, description="Swap north and south in half the samples, on a global grid."
    )
    multi_step: dict[Share, Annotated[int, Field(ge=1, le=64)]] = Field(
        default={},
        description="Model steps in a sample from a share of the run on, "
        "such as `{0.8: 2, 0.9: 4}`. The loss of the k-th counts 1/k².",
    )
    average: Decay = Field(
        default=0,
        description="Decay of a moving average of the weights, which the checkpoints then hold.",
    )
    recompute_activations: bool = Field(default=False, description="Activation checkpointing.")
    compile: bool = Field(default=False, description="Run the network through `torch.compile`.")
    tensorboard: bool = Field(
        default=False, description="Also log to `tensorboard/` in the folder."
    )


class ReplayConfig(Section):
    """FengWu's replay buffer: the model also learns from its own earlier predictions."""

    size: int = Field(
        default=0, ge=0, le=100_000, description="Entries in each process; 0 turns it off."
    )
    start: Share = Field(default=0.5, description="How full the buffer is when replay begins.")
    ratio: int = Field(default=5, ge=1, description="Replay steps for each step on real data.")
    disk_gb: float = Field(
        default=10, gt=0, description="The most disk for the buffer of each process."
    )


class Config(Section):
    format_version: int = Field(
        default=FORMAT_VERSION, ge=1, description="The version of these keys."
    )
    start_from: str | None = Field(
        default=None, description="The path or name of a model to fine-tune; `--from` sets it."
    )
    model: ModelConfig = PanguConfig.model_validate({})
    task: TaskConfig = TaskConfig()
    data: DataConfig = DataConfig()
    loss: LossConfig = LossConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    training: TrainingConfig = TrainingConfig()
    replay: ReplayConfig = ReplayConfig()

    @field_validator("format_version")
    @classmethod
    def _known_version(cls, version: int) -> int:
        if version > FORMAT_VERSION:
            raise ValueError(f"version {version} needs a newer weatherzoo")
        return version

    def starting_from(self, model: str | PathLike[str]) -> Self:
        return self.model_copy(update={"start_from": anchor_model(fspath(model), Path.cwd())})

    def changed(self, section: str, **values: Any) -> Self:
        """A copy with other values, not validated, for some keys of a section."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

    def flat(self) -> dict[str, Any]:
        """Every value by its dotted key."""
        values: dict[str, Any] = {}
        for name, value in self.model_dump(mode="json").items():
            is_section = isinstance(value, dict)
            values |= (
                {f"{name}.{key}": value[key] for key in value} if is_section else {name: value}
            )
        return values
