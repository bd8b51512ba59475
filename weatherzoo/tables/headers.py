"""Read the names and the units in a table's header."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from weatherzoo.domain.units import conversion
from weatherzoo.tables.table import INDEX, plain_text

SYNONYMS = {"lat": "latitude", "lon": "longitude", "long": "longitude", "lng": "longitude"}
SYNONYMS |= {"station_id": "station", "stid": "station", "utc_time": "time"}
SYNONYMS |= dict.fromkeys(("elev", "station_elevation", "altitude"), "elevation")
SYNONYMS |= {"yyyy": "year", "yy": "year", "yr": "year", "mo": "month", "mon": "month"}
SYNONYMS |= {"dy": "day", "hh": "hour", "hr": "hour", "hhmm": "hour"}

_NAME_AND_UNITS = re.compile(r"#?\s*(.*?)\s*(?:[\[(](.*)[\])])?", re.DOTALL)
_OF_TIME_OR_PLACE = re.compile(r"utc|gmt|l[sd]t|local|deg.*|°.*|[nsew]|north|south|east|west")


class Heading(NamedTuple):
    """One column's name, in lower case with underscores, and its stated units or ''."""

    name: str
    units: str


def read_header(
    words: Iterable[object], known: Collection[str], synonyms: Mapping[str, str]
) -> list[Heading]:
    """Split a header's words into names and units, and give each synonym its usual name.

    Units stand in brackets. After one of the `known` names they may also follow an underscore.
    """
    headings = [read_heading(str(word)) for word in words]
    if headings and headings[0].name in ("", "unnamed:_0"):
        headings[0] = Heading(INDEX, "")
    taken = {heading.name for heading in headings}
    for at, (name, units) in enumerate(headings):
        for stem, stated in [(name, units), *([] if units else _unit_suffixes(name))]:
            usual = synonyms.get(stem, stem)
            if usual in known and (usual == name or usual not in taken):
                headings[at] = Heading(usual, stated)
                taken.add(usual)
                break
    return _with_short_time_parts(headings) if "year" in taken else headings


def read_heading(word: str) -> Heading:
    """Split a word such as `MSL [hPa]` or `t2m (degC)` into its name and its units."""
    parts = _NAME_AND_UNITS.fullmatch(plain_text(word))
    assert parts is not None
    return Heading("_".join(parts[1].lower().split()), (parts[2] or "").strip())


def splits(name: str) -> Iterator[Heading]:
    """List each way to split a name, such as `wind_speed_m/s`, into a stem and units."""
    words = name.split("_")
    for at in range(len(words) - 1, 0, -1):
        yield Heading("_".join(words[:at]), "_".join(words[at:]))


def _unit_suffixes(name: str) -> Iterator[Heading]:
    for heading in splits(name):
        is_measure = any(conversion(heading.units, units) for units in ("m", "Pa", "m s-1"))
        if is_measure or _OF_TIME_OR_PLACE.fullmatch(heading.units):
            yield heading


def _with_short_time_parts(headings: list[Heading]) -> list[Heading]:
    """Name the parts of a time in a header such as `YY MM DD hh mm`, which has `mm` twice."""
    names = [heading.name for heading in headings]
    short = [("mm", "month"), ("dd", "day")]
    if "hour" in names:
        short += [("mm", "minute"), ("mn", "minute"), ("mi", "minute"), ("min", "minute")]
    for word, part in short:
        if word in names and part not in names:
            names[names.index(word)] = part
    return [Heading(name, heading.units) for name, heading in zip(names, headings, strict=True)]
