"""Name a forecast's files, from a name that may hold `{init}` and `{lead}`."""

import glob
import re
from collections.abc import Collection
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from weatherzoo.data.provenance import Provenance
from weatherzoo.domain.times import HOUR, LEAD
from weatherzoo.errors import WeatherZooError, abridged
from weatherzoo.runtime.inputs import has_our_attributes, stored_attributes

MAX_FILES = 250_000
PLACEHOLDERS = ("init", "lead")
_PLACEHOLDER = re.compile(r"\{(init|lead)(?::([^{}]*))?\}")


def has_placeholders(name: Path) -> bool:
    return bool(_PLACEHOLDER.search(str(name)))


def file_names(blank: xr.Dataset, name: Path) -> np.ndarray:
    """Return the paths by initial time and lead. An axis that the name does not mention has one."""
    named = {match[1] for match in _PLACEHOLDER.finditer(str(name))}
    times = pd.DatetimeIndex(blank.time.values)[: None if "init" in named else 1]
    leads = (blank[LEAD].values // HOUR).tolist()[: None if "lead" in named else 1]
    if (count := len(times) * len(leads)) > MAX_FILES:
        raise WeatherZooError(f"{name} would be {count:,} files; the limit is {MAX_FILES:,}.")
    usual = _usual_formats(blank)

    def filled(**labels: object) -> Path:
        def label(match: re.Match) -> str:
            return format(labels[match[1]], match[2] or usual[match[1]])

        return Path(_PLACEHOLDER.sub(label, str(name)))

    try:
        paths = [filled(init=time, lead=lead) for time, lead in product(times, leads)]
    except ValueError as error:
        raise WeatherZooError(
            f"{name} cannot be filled in ({error}). Write {{lead:02d}} or {{init:%Y%m%d%H}}."
        ) from None
    if len(set(paths)) < count:
        raise WeatherZooError(f"{name} gives several files one name. Use plain {{init}}.")
    return np.array(paths).reshape(len(times), len(leads))


def stale_files(
    blank: xr.Dataset, name: Path, paths: Collection[Path], record: Provenance
) -> list[Path]:
    """List the other leads of the forecasts that `paths` replace, which must go with them.

    The other initial times of a replaced run stay, since they may be a year's work. The job is
    refused if they could no longer be read with the new files, whose `record` is given.
    """
    replaced = list(filter(Path.exists, paths))
    if not replaced or not has_placeholders(name):
        return []
    wildcards, pattern = _patterns(blank, name)

    def start_of(path: Path) -> tuple[str, ...] | None:
        match = pattern.fullmatch(str(path))
        return match.groups() if match else None

    found = set(map(Path, glob.glob(wildcards, include_hidden=True)))  # noqa: PTH207
    if not (others := [path for path in sorted(found - {*paths}) if start_of(path) is not None]):
        return []
    starts = set(map(start_of, paths))
    recipes = {Provenance.read(stored_attributes(path)).recipe for path in replaced}
    stale, stranded, causes = [], [], []
    for path in others:
        theirs = Provenance.read(attributes := stored_attributes(path))
        if not (has_our_attributes(attributes) and theirs.model):
            continue
        if start_of(path) in starts:
            stale.append(path)
        elif theirs.recipe in recipes and record.differences(theirs):
            stranded.append(path)
            causes = record.differences(theirs)
    if stranded:
        raise WeatherZooError(
            "This would replace only a part of an earlier run, which differs in "
            f"{', and in '.join(causes)}. Choose another name, or first move or delete its other "
            f"files: {abridged(stranded, 3)}."
        )
    return stale


def _usual_formats(blank: xr.Dataset) -> dict[str, str]:
    """Choose formats whose names sort in order, and that no file system refuses."""
    has_minutes = np.any(pd.DatetimeIndex(blank.time.values).minute)
    digits = max(3, len(str(blank[LEAD].values[-1] // HOUR)))
    return {"init": "%Y%m%d%H%M" if has_minutes else "%Y%m%d%H", "lead": f"0{digits}d"}


def _patterns(blank: xr.Dataset, name: Path) -> tuple[str, re.Pattern]:
    """Return a glob and a regular expression for this name. The groups hold the initial time."""
    labels = {"init": pd.Timestamp(blank.time.values[0]), "lead": 0}
    usual, pieces = _usual_formats(blank), _PLACEHOLDER.split(str(name))
    wildcards, pattern = glob.escape(pieces[0]), re.escape(pieces[0])
    for kind, form, text in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        example = format(labels[kind], form or usual[kind])
        wildcards += "/".join("*" for _ in example.split("/")) + glob.escape(text)
        pattern += (f"(.{{{len(example)}}})" if kind == "init" else r"[ \d]+") + re.escape(text)
    return wildcards, re.compile(pattern)
