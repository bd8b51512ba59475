"""The networks that a config or checkpoint can name."""

from collections.abc import Callable
from typing import TypeVar

from weatherzoo.errors import WeatherZooError
from weatherzoo.models.network import Network
from weatherzoo.runtime.registry import Registry

MODELS: Registry[type[Network]] = Registry("model", "weatherzoo.models")

SomeNetwork = TypeVar("SomeNetwork", bound=type[Network])


def register_model(name: str) -> Callable[[SomeNetwork], SomeNetwork]:
    """Make a subclass of `Network` available as `model: {name: NAME}`.

    The class is built as `cls(fields, **options)`. Keyword arguments become keys of the
    config's `model` section, checked against their annotations and stored in checkpoints.
    """

    def register(network: SomeNetwork) -> SomeNetwork:
        if not (isinstance(network, type) and issubclass(network, Network)):
            raise WeatherZooError(f"{network!r} must be a subclass of weatherzoo.models.Network.")
        MODELS.add(name, network)
        return network

    return register
