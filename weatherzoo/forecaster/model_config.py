"""The `model` section of a config or card, whose keys come from the network's own signature."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self, get_type_hints

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PydanticUserError,
    SerializeAsAny,
    TypeAdapter,
    create_model,
    model_validator,
)
from pydantic_core import PydanticCustomError

from weatherzoo.errors import WeatherZooError
from weatherzoo.layers.conventions import Conventions
from weatherzoo.models import Fields, Network
from weatherzoo.models.registry import MODELS


class ModelConfig(BaseModel):
    """The config keys that every model has. `config_class` adds those of a particular network."""

    model_config = ConfigDict(extra="forbid", frozen=True, protected_namespaces=())
    network_class: ClassVar[type[Network]]

    name: str
    residual: bool = Field(False, description="Predict the change of state, not the state.")
    clock: tuple[Literal["day", "year"], ...] = Field(
        (), description="Cycles given as input, with latitude: local solar time, time of year."
    )
    mean_state: bool = Field(
        False, description="Also give each field's mean over the training period, as a map."
    )
    relax: bool = Field(
        False,
        description="Predict the change from damped persistence, which decays towards the mean "
        "state. It keeps long rollouts stable, and needs `residual` and `mean_state`.",
    )

    @property
    def options(self) -> dict[str, Any]:
        """The network's keyword arguments."""
        arguments = _keywords(self.network_class)
        return {key: value for key, value in self if key in arguments}

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.relax and not (self.residual and self.mean_state):
            raise ValueError("relax needs residual and mean_state")
        self.network_class.check_options(self.options)
        return self

    def build(self, fields: Fields, conventions: Conventions) -> Network:
        """Build the network, with new random weights, for inputs of the given sizes."""
        options = self.options
        if "conventions" in _keywords(self.network_class):
            options["conventions"] = conventions
        try:
            network = self.network_class(fields, **options)
        except WeatherZooError:
            raise
        except ValueError as error:
            raise WeatherZooError(f"The model '{self.name}' cannot be built: {error}") from error
        if self.residual:
            network.start_near_zero()
        return network


def config_class(name: str) -> type[ModelConfig]:
    """Return the pydantic schema of the `model` section for a registered model."""
    network: type = MODELS[name]
    return _schema(name, network)


@cache
def _schema(name: str, network: type[Network]) -> type[ModelConfig]:
    if not (isinstance(network, type) and issubclass(network, Network)):
        raise WeatherZooError(f"The model '{name}' is not a subclass of weatherzoo.models.Network.")
    keys = config_keys(network.__init__, after=2)
    keys = {key: keys[key] for key in keys if key not in (*ModelConfig.model_fields, "conventions")}
    keys["name"] = Literal[name], name
    try:
        schema = create_model(f"{network.__name__}Config", __base__=ModelConfig, **keys)
    except PydanticUserError as error:
        raise WeatherZooError(
            f"The arguments of the model '{name}' must be values that a config can hold, such as "
            f"numbers, text and lists of them. {error.message.splitlines()[0]}"
        ) from error
    schema.network_class = network
    return schema


def _keywords(network: type[Network]) -> list[str]:
    """List the names of a network's constructor arguments, without the first, `fields`."""
    return list(inspect.signature(network).parameters)[1:]


def _by_name(values: Any) -> Any:
    """Validate a `model` section against the schema of the model that its `name` key names."""
    if not isinstance(values, dict):
        return values
    name = values.get("name")
    if not isinstance(name, str):
        raise PydanticCustomError("union_tag_invalid", f"Choose from: {', '.join(MODELS.names())}.")
    try:
        schema = config_class(name)
    except WeatherZooError as error:
        raise PydanticCustomError(
            "union_tag_invalid", "{message}", {"message": str(error)}
        ) from error
    # Under its name, so that each error's location says which model's keys apply.
    return TypeAdapter(dict[str, schema]).validate_python({name: values})[name]  # type: ignore[valid-type]


AnyModelConfig = Annotated[SerializeAsAny[ModelConfig], BeforeValidator(_by_name)]


def config_keys(function: Callable[..., Any], after: int) -> dict[str, Any]:
    """Turn a function's arguments into fields for pydantic's `create_model`.

    The first `after` arguments are skipped. Text in an `Annotated` type becomes the description.
    """
    hints = get_type_hints(function, include_extras=True)
    keys = {}
    for argument in list(inspect.signature(function).parameters.values())[after:]:
        if argument.kind in (argument.KEYWORD_ONLY, argument.POSITIONAL_OR_KEYWORD):
            default = ... if argument.default is argument.empty else argument.default
            kind = hints.get(argument.name) or _kind_of(default)
            notes = [note for note in getattr(kind, "__metadata__", ()) if isinstance(note, str)]
            field = Field(default, description=" ".join(notes) or None, validate_default=True)
            keys[argument.name] = kind, field
    return keys


def _kind_of(default: Any) -> Any:
    """Infer the type of an unannotated argument from its default, so that text converts to it."""
    if isinstance(default, tuple | list) and default:
        return tuple[_kind_of(default[0]), ...]  # type: ignore[misc]
    return Any if default is ... or default is None else type(default)
