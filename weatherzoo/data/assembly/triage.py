"""Refuse unreadable fields that are needed, and leave out the others with a warning."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from math import prod

from weatherzoo.arguments import as_list
from weatherzoo.data.physics.regrid import regridder
from weatherzoo.data.readers.gather import Contents, refuse_data
from weatherzoo.data.readers.stored import Omission, StoredField
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.variables import (
    ingredients,
    is_basic,
    long_name,
    quantity,
    short_name,
)
from weatherzoo.errors import WeatherZooError, abridged

log = logging.getLogger(__name__)


class Triage:
    """Decides which fields are needed, and collects the reasons why others are left out."""

    def __init__(self, needed: Iterable[str] | None, contents: Contents) -> None:
        """Work out the needed variables. `needed` is the argument of `open_era5`."""
        self._by_default = needed is None
        self.named = [*map(long_name, as_list(needed or ()))]
        held = {field.name for field in contents.fields}
        inputs = [
            ingredient
            for name in self.named
            if name not in held
            for ingredient in ingredients(name)
        ]
        meant = {field.alias: field.name for field in contents.fields}
        meant |= {name: renamed.variable for name, renamed in contents.renamed.items()}
        self._wanted = {quantity(meant.get(name, name)) for name in (*self.named, *inputs)}
        self._omissions = list(contents.omissions)
        self.is_needed = cache(self._is_needed)

    def _is_needed(self, name: str) -> bool:
        return is_basic(name) if self._by_default else quantity(name) in self._wanted

    def common_grid(self, fields: list[StoredField]) -> Grid | None:
        """Choose a grid that all the needed fields cover, or None if there is only one grid.

        The grid of the published models' variables is preferred, and then the finest.
        """
        changing = sorted((field for field in fields if "time" in field.labels), key=_prominence)[
            ::-1
        ]
        grids = [*{id(field.grid): field.grid for field in changing}.values()]
        if all(grid.matches(grids[0]) for grid in grids):
            return None
        needed = [field for field in changing if self.is_needed(field.name)] or changing
        kinds = {(id(field.grid), field.name): field for field in needed}.values()
        for field in kinds:
            with suppress(WeatherZooError):
                if all(regridder(other.grid, field.grid, other.name) for other in kinds):
                    return field.grid
        return needed[0].grid

    def on_one_grid(self, fields: list[StoredField]) -> tuple[Grid, list[StoredField]]:
        """Return the needed fields' grid, and the fields that are on it or are static.

        Needed fields on different grids are refused. Other fields on another grid are left out.
        """
        changing = [field for field in fields if "time" in field.labels]
        needed = [field for field in changing if self.is_needed(field.name)]
        if not changing:
            return min((field.grid for field in fields), key=lambda grid: prod(grid.shape)), fields
        first = needed[0] if needed else max(changing, key=_prominence)
        grids = {id(field.grid): field.grid for field in changing}
        others = {key for key, grid in grids.items() if not grid.matches(first.grid)}
        if stray := next((field for field in needed if id(field.grid) in others), None):
            raise WeatherZooError(
                f"The files are on different grids: {first.source} is on {first.grid}, and "
                f"{stray.source} on {stray.grid}. Give files on one grid, or pass --regrid."
            )
        kept = []
        for field in fields:
            if "time" in field.labels and id(field.grid) in others:
                self._omit(field, f"it is on {field.grid}, and the other data on {first.grid}.")
            else:
                kept.append(field)
        return first.grid, kept

    @contextmanager
    def unless_unneeded(self, field: StoredField) -> Iterator[None]:
        """Catch an error in the block and leave the field out, unless the field is needed."""
        try:
            yield
        except WeatherZooError as error:
            if self.is_needed(field.name):
                raise
            self._omit(field, str(error))

    def _omit(self, field: StoredField, reason: str) -> None:
        self._omissions.append(Omission(field.name, field.source, reason))

    def report(self, kept: list[StoredField]) -> dict[str, str]:
        """Refuse or warn of the fields that were left out, and return each variable's reason.

        A variable that the caller named is not refused here. It may be readable in another file,
        and if it is not, the caller's own message lists it with everything else that is missing.
        """
        fatal = [
            omission for omission in self._omissions if omission.faulty and is_basic(omission.name)
        ]
        if not kept or (self._by_default and fatal):
            refuse_data(list(_messages(fatal if kept else self._omissions, "This concerns")))
        for message in _messages(self._omissions, "Left out:"):
            log.warning("%s", message)
        warnings = {text: field.source for field in kept[::-1] for text in field.warnings}
        for text, source in warnings.items():
            log.warning("%s: %s", source, text)
        return {
            omission.name: f"{omission.source}: {omission.reason}"
            for omission in self._omissions
            if omission.name
        }


def _prominence(field: StoredField) -> tuple[bool, int]:
    """Rank a field's grid: the published models' variables come highest, then the most points."""
    return is_basic(field.name), prod(field.grid.shape)


def _messages(omissions: list[Omission], lead_in: str) -> Iterator[str]:
    """Yield one message for each reason, however many files and variables share it."""
    by_reason: dict[str, list[Omission]] = {}
    for omission in omissions:
        by_reason.setdefault(omission.reason, []).append(omission)
    for reason, group in by_reason.items():
        where = abridged(dict.fromkeys(omission.source for omission in group), 1)
        names = _some(short_name(omission.name) for omission in group)
        kinds = _some(omission.kind_of_level for omission in group)
        message = f"{where}: {reason}"
        if names and kinds:
            message += f" {lead_in} {names}, on {kinds}."
        elif names:
            message += f" {lead_in} {names}."
        yield message


def _some(words: Iterable[str]) -> str:
    """List the first few of the distinct words that are not empty."""
    return abridged(filter(None, dict.fromkeys(words)))
