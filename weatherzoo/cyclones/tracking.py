"""`track`: follows one storm, every cyclone, or the storms of a best track through the data."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from weatherzoo.arguments import Sources, as_list, local_path
from weatherzoo.cyclones.errors import first_times
from weatherzoo.cyclones.trackers import (
    DATA_ENDS,
    GAP,
    LEFT,
    MAX_STEP_HOURS,
    MIN_DEPTH,
    MSL,
    Cyclone,
    PaperTrack,
    Track,
    Weather,
    link,
)
from weatherzoo.data.forecasts.forecast import Forecast
from weatherzoo.data.forecasts.opening import open_series
from weatherzoo.domain.area import contains
from weatherzoo.domain.interpolation import covers
from weatherzoo.domain.sphere import (
    Position,
    kilometres,
    parse_position,
    to_degrees,
    to_vectors,
)
from weatherzoo.domain.times import HOUR, Time, format_period, format_time, parse_time, within
from weatherzoo.errors import WeatherZooError
from weatherzoo.keywords import checks_keywords
from weatherzoo.runtime.progress import progress_bar
from weatherzoo.tables.csv_files import check_csv, write_csv
from weatherzoo.tables.tracks import TracksLike, read_best_tracks

log = logging.getLogger(__name__)

RULES: dict[str, type[Track]] = {"anomaly": Cyclone, "paper": PaperTrack}
MIN_LIFE_HOURS = 24
SEARCH = 24 * HOUR  # how long to look for a best track's storm, which may be too weak at first
MAX_BEST_GAP = 6 * HOUR  # the longest gap that a best track is interpolated across
COLUMNS = ["time", "latitude", "longitude", "msl", "wind", "lead_hours", "end"]

Seeds = dict[int, dict[Hashable, np.ndarray]]  # by lead and by storm: where to look for it
# A function that finds the tracks in one member of one forecast, from its weather at each lead.
Search = Callable[[Callable[[int], Weather], range], Iterable[dict]]


@checks_keywords
def track(
    data: Sources,
    start: Position | None = None,
    time: Time | None = None,
    *,
    against: TracksLike | None = None,
    rules: Literal["anomaly", "paper"] = "anomaly",
    out: str | Path | None = None,
    regrid: bool = False,
    overwrite: bool = False,
    progress: bool = False,
) -> pd.DataFrame:
    """Follow cyclones through each member of a forecast, or through analyses.

    Args:
        data: A forecast, or analyses.
        start: A latitude and a longitude near one cyclone, in degrees. With neither this nor
            `against`, every cyclone is followed, and numbered in `track`.
        time: When to begin, in each forecast that is valid then. With `start`, it is by default
            the first initial time.
        against: Best tracks: IBTrACS, or a table like the result. Each of its storms is followed,
            and named in `track`. Rows gain `error_km`, `msl_error`, `wind_error`, `trained_on`,
            `from_start`, which marks a storm that was there when the forecast began, and `lost`,
            which marks the rows of a storm that the forecast does not have.
            `track_errors` sums them up.
        rules: `paper` follows a storm by the rules of the Pangu-Weather paper.
        out: A CSV file to write.
        regrid: Bring sources on several grids to one.
        overwrite: Replace `out` if it exists.
        progress: Show a progress bar.

    Returns:
        A row for each position, with `init`, `number` (ensembles only), `time`, `latitude`,
        `longitude` (0 to 360), `msl` in Pa, `wind`, the strongest at 10 m within 278 km, in m/s,
        and `lead_hours`, which is 0 for analyses. In a track's last row, `end` says why it ended.
    """
    if start is not None and against is not None:
        raise WeatherZooError("Pass either --start or --against, whose storms say where they are.")
    if rules == "paper" and start is None and against is None:
        raise WeatherZooError("The paper's rules follow a known storm. Pass --start or --against.")
    position = None if start is None else parse_position(start)
    if out is not None:
        out = local_path(out)
        check_csv(out, overwrite, [*as_list(data), against])
    best = None if against is None else read_best_tracks(against)
    forecast = _open(data, time, rules, regrid)
    first = None if time is None else parse_time(time)

    if position is not None:
        first = forecast.times[0] + forecast.leads[0] if first is None else first
        search = partial(_search_from_start, RULES[rules], to_vectors(*position))
        tracks = _tabulate(forecast, first, search, progress)
        tracks = tracks.drop(columns="track")
        _require_start(tracks, forecast, position, first)
    elif best is not None:
        cases = _best_track_cases(best, forecast)
        tracks = _tabulate(
            forecast, first, partial(_search_best_tracks, RULES[rules], cases), progress
        )
        tracks = _with_errors(tracks, cases, forecast)
    else:
        tracks = _tabulate(forecast, first, partial(_search_everywhere, count(1)), progress)
    if out is not None:
        write_csv(tracks, out)
    return tracks


def _open(data: Sources, time: Time | None, rules: str, regrid: bool) -> Forecast:
    """Open a forecast or analyses, and refuse data in which cyclones cannot be followed."""
    forecast = open_series(data, time, [MSL.variable], regrid)
    if not forecast.has(MSL) or min(forecast.grid.shape) < 3:
        raise WeatherZooError("Tracking needs maps of mean sea level pressure (msl).")
    if rules == "paper":
        for rule, fields in Weather(forecast, 0, 0, 0).skipped_rules().items():
            log.info("The %s rule is skipped: it needs %s.", rule, fields)
    elif (step := min(np.diff(forecast.leads) / HOUR, default=0)) > MAX_STEP_HOURS:
        raise WeatherZooError(
            f"The maps are {step:g} h apart, and cyclones cannot be told apart after more than "
            f"{MAX_STEP_HOURS} h."
        )
    return forecast


def _tabulate(
    forecast: Forecast, first: np.datetime64 | None, search: Search, progress: bool
) -> pd.DataFrame:
    """Run `search` on each member of each forecast, and join the rows that it finds in a table.

    The search begins at the time `first`, or else at each forecast's first lead.
    """
    valid = forecast.times[:, None] + forecast.leads
    origins = np.argwhere(valid == (valid[:, :1] if first is None else first)).tolist()
    if not origins and first is not None:
        raise WeatherZooError(f"The forecast is not valid at {format_time(first)} at any lead.")
    rows: list[dict] = []
    with progress_bar(progress) as bar:
        steps = len(forecast.leads)
        job = bar.add_task("Tracking", total=len(origins) * forecast.size * steps)

        def weather_at(start: int, member: int, lead: int) -> Weather:
            bar.advance(job)
            return Weather(forecast, start, lead, member)

        runs = [(start, lead, member) for start, lead in origins for member in range(forecast.size)]
        for done, (start, lead, member) in enumerate(runs, 1):
            keys = {"init": forecast.times[start]}
            if forecast.members is not None:
                keys["number"] = forecast.members[member]
            found = search(partial(weather_at, start, member), range(lead, steps))
            rows += (keys | row for row in found)
            bar.update(job, completed=done * steps)
    run_columns = ["init"] if forecast.members is None else ["init", "number"]
    names = [*run_columns, "track", *COLUMNS]
    table = pd.DataFrame(rows, columns=names).astype(dict.fromkeys(("init", "time"), "M8[ns]"))
    hours = (table.time - table.init).to_numpy() / HOUR
    if forecast.analyses:
        hours = np.zeros_like(hours)
    return table.assign(lead_hours=hours if (hours % 1).any() else hours.astype(int))


def _rows(storm: Track) -> list[dict]:
    """Return a track's rows, with the reason why it ended in the last one's `end`."""
    *before, last = storm.rows
    return [*(row | {"end": None} for row in before), last | {"end": storm.end or DATA_ENDS}]


def _follow(
    kind: type[Track], seeds: Seeds, weather_at: Callable[[int], Weather], leads: range
) -> dict[Hashable, Track]:
    """Follow each named storm, from the first of its `seeds` at which a cyclone is found."""
    tracks: dict[Hashable, Track] = {}
    alive: list[Track] = []
    for lead in leads:
        waiting = {name: place for name, place in seeds.get(lead, {}).items() if name not in tracks}
        if not (alive or waiting):
            continue
        weather = weather_at(lead)
        if weather.is_blank():
            continue
        for storm in alive:
            storm.extend(weather)
        for name, place in waiting.items():
            if found := kind.near(weather, place):
                alive.append(tracks.setdefault(name, found))
        alive = [storm for storm in alive if not storm.end]
    return tracks


def _search_from_start(
    kind: type[Track], place: np.ndarray, weather_at: Callable[[int], Weather], leads: range
) -> list[dict]:
    """Return the rows of the one cyclone that is near `place` at the first lead, if any is."""
    tracks = _follow(kind, {leads[0]: {"": place}}, weather_at, leads)
    return _rows(tracks[""]) if tracks else []


def _require_start(
    tracks: pd.DataFrame, forecast: Forecast, near: tuple[float, float], first: np.datetime64
) -> None:
    """Refuse a start at which no forecast has a cyclone, and warn if only some have none."""
    where = f"near {near[0]:g},{near[1]:g} at {format_time(first)}"
    if tracks.empty:
        raise WeatherZooError(f"No cyclone is {where}. Check --start (latitude first) and --time.")
    runs = (forecast.times[:, None] + forecast.leads == first).sum() * forecast.size
    if absent := runs - tracks.end.count():
        log.warning("%d of %d forecasts have no cyclone %s, and so no track.", absent, runs, where)


def _search_everywhere(
    numbers: Iterator[int], weather_at: Callable[[int], Weather], leads: range
) -> Iterator[dict]:
    """Find and follow all cyclones, and yield their rows with a number for each track.

    A cyclone is kept if it gets 2 hPa deep, and lasts a day or is cut short by the data.
    """
    kept: list[Cyclone] = []
    alive: list[Cyclone] = []
    first = weather_at(leads[0]).time

    def is_kept(cyclone: Cyclone) -> bool:
        is_cut_short = cyclone.end in (GAP, LEFT) or cyclone.rows[0]["time"] == first
        return cyclone.age >= MIN_LIFE_HOURS or is_cut_short

    for lead in leads:
        weather = weather_at(lead)
        if not weather.is_blank():
            alive += [Cyclone(weather, low) for low in link(alive, weather)]
            kept += [cyclone for cyclone in alive if cyclone.end and is_kept(cyclone)]
            alive = [cyclone for cyclone in alive if not cyclone.end]
    deep = [cyclone for cyclone in kept + alive if cyclone.greatest_depth >= 2 * MIN_DEPTH]
    for cyclone in sorted(
        deep, key=lambda cyclone: (cyclone.rows[0]["time"], -cyclone.greatest_depth)
    ):
        number = next(numbers)
        yield from ({"track": number} | row for row in _rows(cyclone))


def _best_track_cases(best: pd.DataFrame, forecast: Forecast) -> pd.DataFrame:
    """Interpolate the best tracks to the forecast's valid times, and keep those on its grid.

    A regional forecast's copied rim does not count as its grid.
    """
    valid = np.unique(forecast.times[:, None] + forecast.leads)
    near = best[best.time.between(valid[0] - MAX_BEST_GAP, valid[-1] + MAX_BEST_GAP)]
    parts = [near[:0]]
    for _, storm in near.groupby("track", sort=False):
        known = storm.time.to_numpy()
        times = valid[(valid >= known[0]) & (valid <= known[-1])]
        vectors = to_vectors(storm.latitude, storm.longitude)
        between = partial(_interpolate, times, known)
        latitude, longitude = to_degrees(np.stack([between(axis) for axis in vectors.T], -1))
        columns = {"time": times, "latitude": latitude, "longitude": longitude}
        columns |= {name: between(storm[name].to_numpy()) for name in ("msl", "wind")}
        parts.append(pd.DataFrame(columns | dict(storm.filter(["track", "name"]).iloc[0])))
    cases = pd.concat(parts[1:] or parts, ignore_index=True)
    grid = forecast.own_part(forecast.grid).grid
    cases = cases[covers(grid, cases.latitude.to_numpy(), cases.longitude.to_numpy())]
    if cases.empty:
        raise WeatherZooError(
            f"The best tracks have no storm on the grid {grid} at the valid times in "
            f"{format_period(valid[0], valid[-1])}. They run over "
            f"{format_period(*best.time.to_numpy()[[0, -1]])}."
        )
    return cases.astype({"track": best.track.dtype})


def _interpolate(times: np.ndarray, known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Interpolate values linearly from the times `known` to `times`, but across no long gap.

    The result is NaN outside the known times, and within a gap of over `MAX_BEST_GAP`.
    """
    known, values = known[~np.isnan(values)], values[~np.isnan(values)]
    if not len(known):
        return np.full(len(times), np.nan)
    before, after = np.searchsorted(known, times, "right") - 1, np.searchsorted(known, times)
    is_near = known.take(after, mode="clip") - known[before] <= MAX_BEST_GAP
    found = np.interp((times - known[0]) / HOUR, (known - known[0]) / HOUR, values, np.nan, np.nan)
    return np.where(is_near, found, np.nan)


def _search_best_tracks(
    kind: type[Track], cases: pd.DataFrame, weather_at: Callable[[int], Weather], leads: range
) -> Iterator[dict]:
    """Follow each storm of the best tracks through one forecast, and yield its rows.

    A case at which the forecast has no position for the storm gets a row with only the time.
    """
    origin = weather_at(leads[0])
    valid = (origin.forecast.times[origin.start] + origin.forecast.leads)[leads]
    run_cases = cases[cases.time.isin(valid)]
    run_cases = run_cases.assign(lead=leads[0] + np.searchsorted(valid, run_cases.time.to_numpy()))
    seeds: Seeds = defaultdict(dict)
    for case in run_cases[
        run_cases.time <= run_cases.groupby("track").time.transform("min") + SEARCH
    ].itertuples():
        seeds[case.lead][case.track] = to_vectors(case.latitude, case.longitude)
    tracks = _follow(kind, seeds, weather_at, leads)
    for name, storm in run_cases.groupby("track", sort=False):
        rows = {row["time"]: row for row in _rows(tracks[name])} if name in tracks else {}
        # A storm whose track ends at a gap in the data does not count as lost after that gap.
        if name in tracks and tracks[name].end == GAP:
            storm = storm[storm.time <= max(rows)]
        for time, lead in zip(storm.time.to_numpy(), storm.lead, strict=True):
            if time not in rows and not weather_at(lead).is_blank():
                rows[time] = {"time": time}
        yield from ({"track": name} | rows[time] for time in sorted(rows))


def _with_errors(tracks: pd.DataFrame, cases: pd.DataFrame, forecast: Forecast) -> pd.DataFrame:
    """Add to each row its errors against the best track, and the columns that classify it."""
    if tracks.empty:
        raise WeatherZooError("The forecast has no values at the times of the best tracks.")
    best = tracks[["track", "time"]].merge(cases, "left")
    begins = first_times(tracks) - tracks.init
    tracks = tracks.assign(from_start=forecast.analyses | (begins == forecast.leads[0]))
    record = forecast.provenance
    if record.nudged_area:  # a storm is followed through the box, but is no case there
        inside = contains(record.nudged_area, best.latitude.values, best.longitude.values)
        if inside.all():
            raise WeatherZooError("The best tracks have no storm outside the nudged box.")
        tracks, best = (table[~inside].reset_index(drop=True) for table in (tracks, best))
    if "name" in cases:
        names = tracks.track.map(cases.groupby("track").name.first())
        tracks.insert(tracks.columns.get_loc("time"), "name", names)
    places = (to_vectors(table.latitude, table.longitude) for table in (tracks, best))
    if record.future_inputs:
        log.warning("The forecast read %s from the future.", ", ".join(record.future_inputs))
    return tracks.assign(
        error_km=kilometres(*places).round(1),
        msl_error=(tracks.msl - best.msl).round(1),
        wind_error=(tracks.wind - best.wind).round(2),
        trained_on=within(tracks.time.to_numpy(), record.trained_on),
        lost=tracks.latitude.isna(),
    )
