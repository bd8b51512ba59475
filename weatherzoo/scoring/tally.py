"""Collects the terms of scores, so that several processes or resumed jobs can add theirs up."""

import json
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load, save

from weatherzoo.scoring.formulas import Terms


class Key(NamedTuple):
    """Identifies the cases whose terms are averaged into the same rows of a table."""

    comparison: int  # an index
    region: str
    is_trained_on: bool
    lead: int  # an index
    label: str  # of the forecast


class Tally:
    """The terms of the scores so far, such as each case's mean squared error, by `Key`.

    Unless it `keeps_times`, it holds only their sums, and so does not grow with the initial times.
    """

    def __init__(self, keeps_times: bool) -> None:
        self.keeps_times = keeps_times
        self.blank: set[tuple[int, int]] = set()  # the starts and leads that were never written
        self._parts: dict[Key, list[Terms]] = defaultdict(list)

    def add(self, key: Key, starts: np.ndarray, terms: Terms) -> None:
        """Add the terms of some cases. `starts` are the indices of their initial times."""
        self._add(key, terms | {"start": starts, "cases": np.ones(len(starts), int)})

    def _add(self, key: Key, part: Terms) -> None:
        parts = self._parts[key]
        parts.append(part)
        if not self.keeps_times:
            parts[:] = [{name: term.sum(0)[None] for name, term in self._joined(key).items()}]

    def merge(self, other: "Tally") -> None:
        """Add all that another tally holds."""
        self.blank |= other.blank
        for key in other.keys:
            self._add(key, other._joined(key))

    @property
    def keys(self) -> list[Key]:
        return list(self._parts)

    def each(self, key: Key) -> tuple[np.ndarray, Terms]:
        """Return the indices of a key's initial times in order, and the terms of each.

        This needs a tally that `keeps_times`.
        """
        terms = self._joined(key)
        starts, _ = terms.pop("start"), terms.pop("cases")
        return np.sort(starts), {name: term[starts.argsort()] for name, term in terms.items()}

    def means(self, key: Key) -> tuple[int, Terms]:
        """Return the number of a key's cases, and the mean of each term over them."""
        terms = self._joined(key)
        _, cases = terms.pop("start"), int(terms.pop("cases").sum())
        return cases, {name: term.sum(0) / cases for name, term in terms.items()}

    def _joined(self, key: Key) -> Terms:
        """Concatenate a key's parts along the axis of cases."""
        parts = self._parts[key]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def to_bytes(self) -> bytes:
        """Write the tally as safetensors."""
        arrays = {
            json.dumps([key, place, name]): np.ascontiguousarray(term)
            for key in self.keys
            for place, (name, term) in enumerate(self._joined(key).items())
        }
        return save(arrays | {"blank": np.array([*self.blank], int)})

    def add_bytes(self, saved: bytes) -> None:
        """Add a tally that `to_bytes` has written."""
        arrays, parts = load(saved), defaultdict[Key, Terms](dict)
        self.blank.update(map(tuple, arrays.pop("blank").tolist()))
        for text in sorted(arrays, key=json.loads):  # the columns keep their order
            key, _, name = json.loads(text)
            parts[Key(*key)][name] = arrays[text]
        for key, part in parts.items():
            self._add(key, part)
