"""The networks that a config or checkpoint can name."""

from collections.abc import Callable
from typing import TypeVar

from weatherzoo.errors import WeatherZooError
from weatherzoo.keywords import checks_keywords
from weatherzoo.models.network import Network
from weatherzoo.runtime.registry import Registry

MODELS: Registry[type[Network]] = Registry("model", "weatherzoo.models")

SomeNetwork = TypeVar("SomeNetwork", bound=type[Network])


@checks_keywords
def register_model(name: str) -> Callable[[SomeNetwork], SomeNetwork]:
    """Make a subclass of `Network` available as `model: {name: NAME}`.

    The class is built as `cls(fields, **options)`. Keyword arguments become keys of the
    config's `model` section, checked against their annotations and stored in checkpoints.

    Args:
        name: The name that configs and checkpoints use: letters, digits, `_`, `-` and `.`.

    Returns:
        A decorator that registers the class and returns it unchanged.
    """

    def register(network: SomeNetwork) -> SomeNetwork:
        if not (isinstance(network, type) and issubclass(network, Network)):
            raise WeatherZooError(f"{network!r} must be a subclass of weatherzoo.models.Network.")
        MODELS.add(name, network)
        return network

    return register
