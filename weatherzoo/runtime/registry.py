"""A registry of models or losses by name, so that a config or checkpoint never names code."""

import re
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any, Generic, TypeVar

from weatherzoo.errors import WeatherZooError

Item = TypeVar("Item", bound=Callable[..., Any])


class Registry(Generic[Item]):
    """Maps names to classes or functions: built-in, registered, or installed as entry points.

    `kind` is the word for an item in messages, and `group` is the group of its entry points.
    """

    def __init__(self, kind: str, group: str) -> None:
        self.kind, self.group = kind, group
        self._items: dict[str, Item] = {}

    def add(self, name: str, item: Item) -> None:
        """Register an item. A name that is taken may only be given to the same item again."""
        if not (isinstance(name, str) and re.fullmatch(r"[\w.-]+", name)):
            raise WeatherZooError(
                f"{name!r} cannot name a {self.kind}. Use letters, digits, '_', '-' and '.', "
                f'as in @weatherzoo.register_{self.kind}("mine").'
            )
        if _origin(taken := self._items.get(name, item)) != _origin(item):
            raise WeatherZooError(
                f"The {self.kind} name '{name}' belongs to {_origin(taken)}. Choose another."
            )
        self._items[name] = item

    def names(self) -> list[str]:
        installed = sorted(entry_points(group=self.group).names)
        return list(dict.fromkeys([*self._items, *installed]))

    def __getitem__(self, name: str) -> Item:
        if name not in self._items:
            self._load_installed(name)
        if name not in self._items:
            raise WeatherZooError(
                f"There is no {self.kind} named '{name}', only {', '.join(self.names())}. Install "
                f"the package that has it, or register it with weatherzoo.register_{self.kind}."
            )
        return self._items[name]

    def _load_installed(self, name: str) -> None:
        """Load the entry point of a name. It is the item itself, or a module that registers it."""
        for entry in entry_points(group=self.group, name=name):
            try:
                loaded = entry.load()
            except Exception as error:  # another package's code can raise anything
                raise WeatherZooError(
                    f"The installed {self.kind} '{entry.name}' ({entry.value}) cannot be "
                    f"imported: {error!r}. Repair or uninstall its package."
                ) from error
            if callable(loaded):
                self.add(name, loaded)


def _origin(item: Callable[..., Any]) -> str:
    return f"{item.__module__}.{getattr(item, '__qualname__', type(item).__qualname__)}"
