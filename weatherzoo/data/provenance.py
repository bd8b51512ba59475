"""The record of how a result was made. It is written, read, merged and shown only here."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np

from weatherzoo.arguments import as_words
from weatherzoo.domain.times import parse_times
from weatherzoo.errors import abridged

# The entries of a rollout's recipe in which the jobs that share out one hindcast may differ.
VERSION = "the version of weatherzoo"
TIMES = "the initial times"
LEADS = "the leads"
FIELDS = "the variables or levels"
AREA = "the area"
DEVIATION = "the deviation"
DATA = "the data's values"
_EXTENT = {VERSION, TIMES, LEADS, FIELDS, AREA, DEVIATION, DATA}

_SEPARATORS = {"derived_fields": "; ", "earlier_models": "; "}  # of lists; otherwise a comma


@dataclass(frozen=True)
class Provenance:
    """How a forecast or analyses were made. Each field is the global attribute of its name."""

    source: str = ""  # the program and its version
    model: str = ""
    checkpoint: str = ""  # the name and digest of each model's file
    earlier_models: tuple[str, ...] = ()  # those that made its initial state, or its rim
    trained_on: tuple[str, ...] = ()  # the periods that any of these models has learnt
    initial_state: str = ""
    synthetic: str = ""
    perturbations: str = ""  # what tells the members apart, with the seed
    persisted: tuple[str, ...] = ()  # the forcings that were held at their initial values
    boundary: str = ""  # where the rim came from
    boundary_interior: str = ""  # the box inside the rim, as N,W,S,E
    future_inputs: tuple[str, ...] = ()  # what it read from after its initial time
    interventions: str = ""  # what was done to it, or to the runs that it grew from
    nudged_area: str = ""  # as N,W,S,E
    unphysical: str = ""  # set if its values were allowed past their physical limits
    observations: str = ""  # those that were assimilated
    assimilation_windows: tuple[str, ...] = ()  # the windows' edges, as START/END/EVERY
    derived_fields: tuple[str, ...] = ()  # see `data.physics.derived`
    incomplete: str = ""  # why it stopped early
    recipe: str = ""  # JSON, with a digest of each thing that decided the values

    @classmethod
    def read(cls, attributes: Mapping[Any, Any]) -> Self:
        """Read the record from anyone's global attributes. What they lack stays empty."""
        values: dict[str, Any] = {}
        for name in _NAMES & attributes.keys():
            text = str(attributes[name])
            values[name] = _split(name, text) if name in _LISTS else text
        return cls(**values)

    def attributes(self) -> dict[str, str]:
        """Write the record as global attributes, without those that are empty."""
        return {
            name: _SEPARATORS.get(name, ", ").join(value) if name in _LISTS else value
            for name, value in asdict(self).items()
            if value
        }

    def facts(self) -> dict[str, str]:
        """Return the entries that are shown to users, by name: all but the recipe's digests."""
        return replace(self, recipe="").attributes()

    @classmethod
    def merged(cls, records: Iterable["Provenance"]) -> Self:
        """Merge the records of a result's parts, keeping every distinct entry of any part."""
        distinct = dict.fromkeys(records)
        values: dict[str, Any] = {}
        for name in _NAMES:
            given = dict.fromkeys(filter(None, (getattr(record, name) for record in distinct)))
            if name in _LISTS:
                values[name] = tuple(dict.fromkeys(item for items in given for item in items))
            elif name == "source":
                # Our own output is recognised by how its source begins, and is always read last.
                values[name] = next(reversed(given), "")
            elif name != "recipe" or len(given) == 1:
                values[name] = abridged(given, 4, " " if name == "interventions" else "; ")
        return cls(**values)

    def passed_on(self) -> "Provenance":
        """Return the part of the record that still holds when the result is read as data."""
        is_ours = bool(self.model) and self.source.startswith("weatherzoo ")
        return Provenance(
            earlier_models=self.earlier_models + ((self.model,) if is_ours else ()),
            trained_on=self.trained_on,
            synthetic=self.synthetic,
            # An analysis reads its rim and forcings at its own time, and not in the future.
            future_inputs=() if self.assimilation_windows else self.future_inputs,
            interventions=self.interventions,
            unphysical=self.unphysical,
            assimilation_windows=self.assimilation_windows,
            derived_fields=self.derived_fields,
        )

    def growing_from(self, *sources: "Provenance") -> "Provenance":
        """Add to a new run's record what it inherits from its initial state and its rim."""
        earlier = Provenance.merged(source.passed_on() for source in sources)
        done = earlier.interventions and f"In an earlier run: {earlier.interventions}"
        earlier = replace(earlier, interventions=done, assimilation_windows=(), derived_fields=())
        whole = Provenance.merged([self, earlier])
        return replace(whole, trained_on=tuple(sorted(whole.trained_on)))

    @property
    def is_modelled(self) -> bool:
        """Whether the values come from a model that weatherzoo ran, so that they are not truth."""
        return bool(self.passed_on().earlier_models or self.assimilation_windows)

    def has_seen_later(self, times: np.ndarray) -> bool:
        """Tell whether the analysis at any of these times was fitted to later observations.

        4D-Var fits every state in a window to all the window's observations, so this is true of all
        but the state at the window's end.
        """
        if not self.assimilation_windows:
            return False
        ends = np.concatenate([parse_times(edges)[1:] for edges in self.assimilation_windows])
        return bool((~np.isin(times, ends) & (times < ends.max())).any())

    @property
    def digests(self) -> dict[str, str]:
        """The recipe's digests, by name. Empty for a file that has no recipe."""
        try:
            return dict(json.loads(self.recipe))
        except (ValueError, TypeError):
            return {}

    def differences(self, other: "Provenance") -> list[str]:
        """Name what makes two forecasts different runs, and not two parts of one hindcast."""
        mine, theirs = self.digests, other.digests
        if mine and theirs:
            names = [name for name in mine | theirs if name not in _EXTENT]
            found = [name for name in names if mine.get(name) != theirs.get(name)]
            # A model that is in no file has no digest, but it has a description.
            return found or (["the model"] if self.model != other.model else [])
        names = ["model", "checkpoint", "perturbations", "persisted", "interventions"]
        return [f"the {name}" for name in names if getattr(self, name) != getattr(other, name)]


_NAMES = {field.name for field in fields(Provenance)}
_LISTS = {field.name for field in fields(Provenance) if field.default == ()}


def _split(name: str, text: str) -> tuple[str, ...]:
    """Split the text of an attribute that holds a list into its items."""
    if name == "trained_on":
        return tuple(as_words(text))
    items = text.split(_SEPARATORS.get(name, ", ").strip())
    return tuple(filter(None, map(str.strip, items)))
