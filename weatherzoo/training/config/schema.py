"""The sections and keys of a training config. docs/config.md is generated from them."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializeAsAny,
    ValidationInfo,
    create_model,
    field_validator,
    model_serializer,
)
from pydantic_core import PydanticCustomError

from weatherzoo.domain.times import parse_hours
from weatherzoo.domain.variables import long_name
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.model_config import (
    AnyModelConfig,
    ModelConfig,
    config_class,
    config_keys,
)
from weatherzoo.migrations import VERSIONS
from weatherzoo.models import Network
from weatherzoo.training.config.values import (
    Box,
    Decay,
    LevelList,
    Location,
    Name,
    NameList,
    Paths,
    Patterns,
    Period,
    Range,
    Share,
    UpperNameList,
    WholeHours,
    distinct,
)
from weatherzoo.training.losses import LOSSES, SUPPLIED

GB = 10**9


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelChanges(ModelConfig):
    """A `model` section with no name: changes to the model that the run starts from."""

    model_config = ConfigDict(extra="allow")
    network_class = Network
    name: str = ""

    @model_serializer
    def given(self) -> dict[str, Any]:
        return {key: value for key, value in self if key in self.model_fields_set}


def _changes_if_unnamed(values: Any) -> Any:
    """Keep a `model` section without a name unvalidated, until the parent completes it."""
    is_unnamed = isinstance(values, dict) and "name" not in values
    return (
        ModelChanges.model_construct(set(values), **{str(key): values[key] for key in values})
        if is_unnamed
        else values
    )


class TaskConfig(Section):
    """What the model forecasts. A list that is left out means what the data has or, with
    `start_from`, what that model has."""

    step: WholeHours = Field(default="6h", description="How far one call of the model looks ahead.")
    frames: int = Field(default=1, ge=1, le=8, description="Input states, one step apart.")
    surface: NameList | None = Field(
        default=None, description="Surface variables, by short or long name."
    )
    upper: UpperNameList | None = Field(
        default=None,
        description="Variables on pressure levels. `z500` is one channel, and `z` takes `levels`.",
    )
    levels: LevelList | None = Field(
        default=None, description="Pressure levels in hPa, in any order."
    )
    static: NameList | None = Field(
        default=None, description="Fields that go in and are not forecast."
    )
    forcing: NameList | None = Field(
        default=None,
        description="Fields that are given at every step and not forecast, such as `[tisr, sst]`.",
    )
    diagnostic: NameList | None = Field(
        default=None,
        description="Fields that are forecast and never read. `tp` is summed over the step.",
    )
    bounds: dict[Name, Range] | None = Field(
        default=None,
        description="Limits in physical units, such as `{sst: [271, null]}`. Humidity, rain and "
        "fractions have their natural ones, which `[null, null]` lifts.",
    )

    def given(self) -> dict[str, Any]:
        """Return the keys that the user has set, with their values."""
        return {
            key: value for key, value in self if key in self.model_fields_set and value is not None
        }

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
        description=(
            "`START/END`, both included, such as `1979/2017`. Left out: the parent's,"
            " if the data overlaps it, or else all the data."
        ),
    )
    valid: Period | None = Field(
        default=None,
        description=(
            "Never trained on. Left out: the parent's, if the data overlaps it, or "
            "else the last tenth of the training period."
        ),
    )
    area: Box | None = Field(
        default=None,
        description=(
            "Cut out `[north, west, south, east]`, in degrees. Left out: the parent's region."
        ),
    )
    statistics: Location | None = Field(
        default=None,
        description="A file from `weatherzoo statistics`. Training then starts at once, "
        "and checks frames as it reads them.",
    )
    regrid: bool = Field(
        default=False,
        description="Bring the data to one grid: `start_from`'s, if any. As `--regrid`.",
    )
    cache_gb: float = Field(default=2, ge=0, description="Memory for frames, in each process.")
    workers: int | None = Field(
        default=None,
        ge=0,
        le=64,
        description="Threads that read ahead, in each process. By default up to 4, as the cores "
        "and the memory allow.",
    )


class LossConfig(Section):
    """The loss, on normalised fields. With `start_from` and no `name`, the parent's loss gives
    the keys that are left out."""

    name: str = Field(
        default="mse",
        description="`l1`, `mse`, `nll`, `crps` or a registered loss. `nll` is the Gaussian "
        "likelihood, and needs `model.log_variance`. `crps` needs `model.noise`.",
    )
    weights: dict[Name, Annotated[float, Field(ge=0)]] = Field(
        default={},
        description="By variable or channel, such as `{z: 3, q700: 0.6}`. The others have 1.",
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
    step_power: float | None = Field(
        default=None,
        ge=0,
        description="Of chained steps, the k-th counts 1/k to this power. "
        "Left out: 2, or 1 for an ensemble's loss.",
    )

    @field_validator("weights", mode="before")
    @classmethod
    def _one_weight_each(cls, weights: Any) -> Any:
        if isinstance(weights, dict):
            distinct(tuple(map(long_name, weights)))
        return weights

    @property
    def power_of_steps(self) -> float:
        """`step_power`, or its default.

        A step's error grows with its lead, and its square faster, so later steps would otherwise
        drown the first.
        """
        if self.step_power is not None:
            return self.step_power
        return 1 if self.ensemble_size else 2

    @property
    def ensemble_size(self) -> int:
        """The number of members for each sample, or 0 if the loss is for a single forecast."""
        return self.options.get("members", 0)

    @property
    def options(self) -> dict[str, Any]:
        """The keys that are passed to the loss's function as keyword arguments."""
        return {key: value for key, value in self if key not in LossConfig.model_fields}


def loss_class(name: str) -> type[LossConfig]:
    """Return the class of the `loss` section, with a key for each option of the named loss."""
    return _with_options(LOSSES[name])


@cache
def _with_options(function: Callable[..., Any]) -> type[LossConfig]:
    keys = config_keys(function, after=2)
    keys = {key: keys[key] for key in keys if key not in (*LossConfig.model_fields, *SUPPLIED)}
    return create_model("LossConfig", __base__=LossConfig, **keys) if keys else LossConfig


class LossChanges(LossConfig):
    """A `loss` section with no name: changes to the loss of the model that the run starts from."""

    model_config = ConfigDict(extra="allow")


def _loss_by_name(values: Any, info: ValidationInfo) -> Any:
    """Validate a `loss` section with the class of the loss that it names."""
    if not isinstance(values, dict):
        return values
    if "name" not in values and info.data.get("start_from"):
        return LossChanges.model_validate(values)
    try:
        section = loss_class(str(values.get("name", LossConfig().name)))
    except WeatherZooError as error:
        raise PydanticCustomError(
            "union_tag_invalid", "{message}", {"message": str(error)}
        ) from error
    return section.model_validate(values)


class OptimizerConfig(Section):
    """The optimiser. Its rate rises linearly, may hold, and falls to zero along a cosine."""

    name: Literal["adam", "adamw", "muon"] = Field(
        default="adamw",
        description="`adamw` decouples weight decay. `muon` is for the weight matrices, "
        "with `adamw` for the rest.",
    )
    learning_rate: float = Field(default=5e-4, gt=0, description="The highest rate.")
    new_learning_rate: float | None = Field(
        default=None,
        gt=0,
        description="The highest rate for the tensors to which `--adapt` has added. "
        "Left out: `learning_rate`.",
    )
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


class LoraConfig(Section):
    """Low-rank adapters. Only they are trained, with any tensor to which `--adapt` has added."""

    rank: int = Field(default=8, ge=1, le=1024, description="The rank of each correction.")
    alpha: float | None = Field(
        default=None,
        gt=0,
        description="Corrections are scaled by `alpha / rank`. Left out: `rank`.",
    )
    targets: Patterns = Field(
        default=("*.attention.qkv", "*.attention.out"),
        min_length=1,
        description="Patterns of the names of linear layers.",
    )


class TrainingConfig(Section):
    """The run."""

    steps: int = Field(
        default=2000, ge=0, le=10**8, description="Optimiser steps. 0 only writes the first model."
    )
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
        default=500,
        ge=1,
        description="Steps between validating and saving. A short run also validates in between.",
    )
    valid_lead: WholeHours | None = Field(
        default=None,
        description="Validate a rollout to this lead, such as `72h`, and choose `best` by it. "
        "Left out: one step or, with replay, up to 5 days.",
    )
    keep: int = Field(default=0, ge=0, description="Keep this many of the last checkpoints.")
    roll: bool = Field(
        default=False,
        description=(
            "Turn each sample by a random number of columns, on a global grid. Left "
            "out: as the parent was trained."
        ),
    )
    mirror: bool = Field(
        default=False,
        description=(
            "Swap north and south in half the samples, on a global grid. Left out: as"
            " the parent was trained."
        ),
    )
    multi_step: dict[Share, Annotated[int, Field(ge=1, le=64)]] = Field(
        default={},
        description="Model steps in a sample from a share of the run on, "
        "such as `{0.8: 2, 0.9: 4}`.",
    )
    average: Decay = Field(
        default=0,
        description="Decay of a moving average of the weights, which the checkpoints then hold.",
    )
    freeze: Patterns = Field(
        default=(), description='Patterns of the parameters to keep fixed, such as `["stage1.*"]`.'
    )
    lora: LoraConfig | None = Field(
        default=None, description="Train low-rank adapters, such as `{rank: 8}`."
    )
    recompute_activations: bool = Field(default=False, description="Activation checkpointing.")
    precision: Literal["float32", "tf32", "bfloat16"] = Field(
        default="float32", description="The arithmetic inside the network; `--precision` sets it."
    )
    compile: bool = Field(default=False, description="Run the network through `torch.compile`.")
    tensorboard: bool = Field(
        default=False, description="Also log to `tensorboard/` in the folder."
    )

    def is_checkpoint(self, step: int) -> bool:
        """Whether a checkpoint is due once this many steps have been taken."""
        return step == self.steps or step % self.checkpoint_every == 0


class ReplayConfig(Section):
    """FengWu's replay buffer: the model also learns from its own earlier predictions."""

    size: int = Field(
        default=0, ge=0, le=100_000, description="Entries in each process; 0 turns it off."
    )
    start: Share = Field(default=0.5, description="How full the buffer is when replay begins.")
    ratio: int = Field(default=5, ge=1, description="Replay steps for each step on real data.")
    step_power: float | None = Field(
        default=None,
        ge=0,
        description="A replayed step that is the k-th of its forecast counts 1/k to this power. "
        "Left out: as `loss.step_power`, or 0 for a loss with a predicted deviation.",
    )
    disk_gb: float = Field(
        default=10, gt=0, description="The most disk for the buffer of each process."
    )


class Config(Section):
    """A whole training config, validated. It cannot be changed in place."""

    format_version: int = Field(
        default=VERSIONS["config"], ge=1, description="The version of these keys."
    )
    start_from: str | None = Field(
        default=None, description="The path or name of a model to fine-tune; `--from` sets it."
    )
    adapt: bool = Field(
        default=False,
        description="Let the task and the grid differ from `start_from`'s; `--adapt` sets it.",
    )
    model: Annotated[AnyModelConfig, BeforeValidator(_changes_if_unnamed)] = config_class(
        "pangu"
    ).model_validate({})
    task: TaskConfig = TaskConfig()
    data: DataConfig = DataConfig()
    loss: Annotated[SerializeAsAny[LossConfig], BeforeValidator(_loss_by_name)] = LossConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    training: TrainingConfig = TrainingConfig()
    replay: ReplayConfig = ReplayConfig()

    @field_validator("format_version")
    @classmethod
    def _known_version(cls, version: int) -> int:
        if version > VERSIONS["config"]:
            raise ValueError(f"version {version} needs a newer weatherzoo")
        return version

    def changed(self, section: str, **values: Any) -> Self:
        """Return a copy with other values for some keys of a section. They are not validated."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

    def flat(self) -> dict[str, Any]:
        """Return every value by its dotted key, in JSON's types."""
        values: dict[str, Any] = {}
        for name, value in self.model_dump(mode="json").items():
            is_section = isinstance(value, dict)
            values |= (
                {f"{name}.{key}": value[key] for key in value} if is_section else {name: value}
            )
        return values
