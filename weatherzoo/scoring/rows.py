"""Scores the cases of each comparison, and turns the tally of their terms into a table."""

import logging
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain, product

import numpy as np
import pandas as pd

from weatherzoo.data.forecasts.events import Event
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import HOUR
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.memory import reuse_freed_memory
from weatherzoo.runtime.progress import progress_bar
from weatherzoo.runtime.reading import READERS, map_ahead
from weatherzoo.scoring import bootstrap
from weatherzoo.scoring.comparison import Cases, Comparison, Send
from weatherzoo.scoring.formulas import (
    Array,
    Terms,
    Values,
    energy,
    finish,
    score_terms,
    shares,
)
from weatherzoo.scoring.regions import Region
from weatherzoo.scoring.tally import Key, Tally

log = logging.getLogger(__name__)


class Measure(ABC):
    """A kind of result, scores or spectra: computes the terms of cases, and builds the table."""

    keeps_times = False  # whether the table needs more than the means over the initial times

    def __init__(self, comparisons: list[Comparison], regions: dict[str, Region]) -> None:
        self.comparisons, self.regions = comparisons, regions
        self.send: Send = np.asarray

    @abstractmethod
    def _terms(self, comparison: int, region: str, maps: Values) -> Terms:
        """Compute the terms of some cases, from maps that have been cut to the region."""

    @abstractmethod
    def _columns(self, tally: Tally, key: Key) -> dict[str, np.ndarray]:
        """Compute the table's columns for one key of the tally, each as (level, row)."""

    def deciding(self) -> dict[str, object]:
        """Collect all that decides the terms but the data's values, to recognise a resumed job."""
        first, every = self.comparisons[0], self.comparisons
        return {
            "the variables or levels": [
                [comparison.name, comparison.levels] for comparison in every
            ],
            "the area": [first.main.grid.latitude, first.main.grid.longitude],
            "the masks": [zlib.crc32(np.packbits(comparison.mask).data) for comparison in every],
            "the cases": [
                zlib.crc32(np.packbits(comparison.is_scored).data) for comparison in every
            ],
            "the forecasts to compare": list(first.forecasts),
            "the regions": list(self.regions),
            "the kind of scores": [type(self).__name__, self.keeps_times, bool(first.climate)],
        }

    def add(self, tally: Tally, comparison: int, cases: Cases) -> None:
        """Add to the tally each forecast's terms for some cases, in each region."""
        tally.blank.update((start, cases.lead) for start in cases.blank.tolist())
        for label, members in cases.members.items():
            whole = members, cases.truth, cases.initial, cases.climate
            for name, region in self.regions.items():
                maps = Values._make(None if part is None else region.take(part) for part in whole)
                key = Key(comparison, name, cases.is_trained_on, cases.lead, label)
                tally.add(key, cases.starts, self._terms(comparison, name, maps))

    def of_files(self, progress: bool) -> pd.DataFrame:
        """Read and score stored forecasts on several threads, and return the table."""
        tally, total = (
            Tally(self.keeps_times),
            sum(comparison.is_scored.sum() for comparison in self.comparisons),
        )
        reads = (
            (index, read)
            for index, comparison in enumerate(self.comparisons)
            for block in comparison.blocks()
            for read in chain.from_iterable(comparison.reads(block, self.send))
        )

        def take(job: tuple[int, Callable[[], Cases]]) -> tuple[Tally, int]:
            index, read = job
            part, cases = Tally(self.keeps_times), read()
            self.add(part, index, cases)
            return part, len(cases.starts) + len(cases.blank)

        reuse_freed_memory()
        pool = ThreadPoolExecutor(READERS, "weatherzoo-scorer")
        with (
            progress_bar(progress) as bar,
            closing(map_ahead(take, reads, pool, 4 * READERS)) as parts,
        ):
            scoring = bar.add_task("Scoring", total=int(total))
            for part, count in parts:
                tally.merge(part)
                bar.advance(scoring, count)
        return self.table(tally)

    def table(self, tally: Tally) -> pd.DataFrame:
        """Build the table from a tally, sorted by variable and level, with no needless column."""
        if not tally.keys:
            raise WeatherZooError("The forecast holds only NaN at the times that the truth has.")
        if tally.blank:
            notice = "%d of the forecast's steps hold only NaN, and are left out."
            log.warning(notice, len(tally.blank))

        table, first = pd.concat(self._rows(tally), ignore_index=True), self.comparisons[0]
        names = {
            comparison.name: first.main.units(comparison.name) for comparison in self.comparisons
        }
        order = np.lexsort([table.level.fillna(0), pd.Index(names).get_indexer(table.variable)])
        is_needless = {
            "region": table.region[0] == "",
            "forecast": table.forecast.nunique() == 1,
            "future_inputs": not table.future_inputs.any(),
        }
        needless = [column for column in is_needless if is_needless[column]]
        last = ["cases", "trained_on", "future_inputs"]
        table = table[[*table.columns.drop(last), *last]]
        table = table.iloc[order].drop(columns=needless).reset_index(drop=True)
        table.attrs = {
            "units": names,
            "surface": list(first.main.task.surface),  # `field_names` needs these
            "synthetic": "synthetic" in first.data.attrs,
        }
        return table

    def _rows(self, tally: Tally) -> Iterator[pd.DataFrame]:
        """Yield the rows for each comparison, region, lead and forecast in the tally."""
        keys = set(tally.keys)
        for index, comparison in enumerate(self.comparisons):
            steps = sorted(
                {(key.is_trained_on, key.lead) for key in keys if key.comparison == index}
            )
            for region, (is_trained_on, lead), label in product(
                self.regions, steps, comparison.forecasts
            ):
                if (key := Key(index, region, is_trained_on, lead, label)) in keys:
                    columns = self._columns(tally, key)
                    yield _rows(comparison, region, lead, label, columns).assign(
                        trained_on=is_trained_on
                    )


class Scores(Measure):
    """Area-weighted scores such as RMSE, with the differences between forecasts."""

    def __init__(
        self,
        comparisons: list[Comparison],
        regions: dict[str, Region],
        events: dict[Channel, Event],
        by_init: bool,
    ) -> None:
        super().__init__(comparisons, regions)
        self.by_init, self.keeps_times = by_init, by_init or len(comparisons[0].forecasts) > 1
        self._events = [
            [events.get(channel) for channel in comparison.channels] for comparison in comparisons
        ]
        self._weights: dict[tuple[str, int | None], Array] = {}

    def deciding(self) -> dict[str, object]:
        return super().deciding() | {"the thresholds": self._events}

    def _terms(self, comparison: int, region: str, maps: Values) -> Terms:
        compared = self.comparisons[comparison]
        # All comparisons without a mask share a region's weights, which have only one level.
        weights_key = region, comparison if compared.is_masked else None
        if weights_key not in self._weights:
            mask = compared.mask if compared.is_masked else compared.mask[:1]
            areas = compared.main.grid.area_weights()[:, None] * ~mask
            self._weights[weights_key] = self.send(shares(_cells(self.regions[region].take(areas))))
        cells = Values._make(None if part is None else _cells(part) for part in maps)
        return score_terms(cells, self._weights[weights_key], self._events[comparison])

    def _each_case(self, tally: Tally, key: Key) -> tuple[np.ndarray, Terms]:
        """Return the indices of a key's initial times, and the terms of each."""
        return tally.each(key)

    def _means(self, tally: Tally, key: Key) -> tuple[int, Terms]:
        """Return the number of a key's cases, and the means of their terms."""
        return tally.means(key)

    def _columns(self, tally: Tally, key: Key) -> dict[str, np.ndarray]:
        comparison, events = self.comparisons[key.comparison], self._events[key.comparison]
        cases, means = self._means(tally, key)
        if self.by_init:
            cases, (starts, terms) = 1, self._each_case(tally, key)
            columns = {"init": comparison.main.times[starts][None].repeat(len(events), 0)}
            columns |= finish({name: term.swapaxes(0, 1) for name, term in terms.items()})
        else:
            means = finish(means)
            first = next(iter(comparison.forecasts))
            if key.label != first:
                starts, terms = self._each_case(tally, key)
                _, base = self._each_case(tally, key._replace(label=first))
                has_ensemble = any(forecast.size > 1 for forecast in comparison.forecasts.values())
                when = comparison.main.times[starts], comparison.main.leads[key.lead]
                means |= _differences(terms, base, has_ensemble, *when)
            columns = {name: mean[:, None] for name, mean in means.items()}
        if any(events):
            texts = np.array([event and event.text for event in events], object)
            columns["threshold"] = np.broadcast_to(texts[:, None], columns["rmse"].shape)
        return columns | {"cases": np.full(columns["rmse"].shape, cases)}


class Spectra(Measure):
    """Zonal energy spectra of the forecasts and of the truth."""

    def _terms(self, comparison: int, region: str, maps: Values) -> Terms:
        latitude = np.array(self.comparisons[comparison].main.grid.latitude)
        latitude = latitude[self.regions[region].rows]
        # The members' own spectra, since their mean is smooth on purpose.
        own = energy(maps.members, latitude).mean(1)
        return {"energy": own, "truth_energy": energy(maps.truth, latitude)}

    def _columns(self, tally: Tally, key: Key) -> dict[str, np.ndarray]:
        cases, means = tally.means(key)
        shape = means["energy"].shape
        return {"wavenumber": np.indices(shape)[1], **means, "cases": np.full(shape, cases)}


def _cells(maps: Array) -> Array:
    """Flatten latitude and longitude into one axis of cells."""
    return maps.reshape(*maps.shape[:-2], -1)


def _differences(
    terms: Terms, base: Terms, has_ensemble: bool, times: np.ndarray, lead: np.timedelta64
) -> Terms:
    """Compute the columns `*_difference`, with their intervals, against the `base` forecast."""
    names = ["rmse", "crps"] if has_ensemble else ["rmse"]
    names += [name for name in ("acc", "brier") if name in base]
    columns = {}
    for name in names:
        # The CRPS of a single forecast is its mean absolute error.
        own, other = (side.get(name, side["mae"]) for side in (terms, base))
        root = np.sqrt if name == "rmse" else np.positive
        limits = {"acc": (-1, 1), "brier": (0, 1)}.get(name, (0, np.inf))
        ends = bootstrap.difference(own, other, root, times, lead, limits)
        for suffix, values in zip(("", "_low", "_high"), ends, strict=True):
            columns[f"{name}_difference{suffix}"] = values
    return columns


def _rows(
    comparison: Comparison, region: str, lead: int, label: str, columns: dict[str, np.ndarray]
) -> pd.DataFrame:
    """Make the rows of one forecast at one lead and in one region, from columns (level, row).

    A third axis, as a rank histogram has, becomes a list in each cell.
    """
    hours = comparison.main.leads / HOUR
    hours = hours if (hours % 1).any() else hours.astype(int)
    case = {
        "variable": comparison.name,
        "level": np.array(comparison.levels, float).repeat(next(iter(columns.values())).shape[1]),
        "lead_hours": hours[lead],
        "region": region,
        "forecast": label,
        "future_inputs": ", ".join(comparison.forecasts[label].provenance.future_inputs),
    }
    cells = {
        name: column.ravel() if column.ndim == 2 else column.reshape(-1, column.shape[-1]).tolist()
        for name, column in columns.items()
    }
    return pd.DataFrame(case | cells)
