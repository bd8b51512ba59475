"""Where the forecast centres publish each run's initial state, and how they index its messages."""

import json
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from weatherzoo.domain.task import Channel
from weatherzoo.domain.variables import accumulation_hours, long_name

# A message's first byte and the one after its last; None stands for the end of the file.
Span = tuple[int, int | None]

# From this day on, the 06 and 18 UTC runs are in the same stream as the others.
IFS_ONE_STREAM = datetime(2026, 5, 12)

# GFS's name for a variable, and ours. Heights become geopotential when they are read.
_GFS_UPPER = {"HGT": "z", "SPFH": "q", "TMP": "t", "UGRD": "u", "VGRD": "v", "VVEL": "w", "RH": "r"}
_GFS_UPPER |= {"O3MR": "o3"}
_GFS_SURFACE = {
    ("PRMSL", "mean sea level"): "msl",
    ("UGRD", "10 m above ground"): "u10",
    ("VGRD", "10 m above ground"): "v10",
    ("TMP", "2 m above ground"): "t2m",
    ("PRES", "surface"): "sp",
    ("DPT", "2 m above ground"): "d2m",
    ("UGRD", "100 m above ground"): "u100",
    ("VGRD", "100 m above ground"): "v100",
    ("PWAT", "entire atmosphere (considered as a single layer)"): "tcwv",
    ("TCDC", "entire atmosphere"): "tcc",
    ("ICEC", "surface"): "siconc",
    ("TMP", "surface"): "skt",
}


class RunPaths(NamedTuple):
    """Where a run's GRIB file and its index lie, below a publisher's base URL."""

    grib_file: str
    index_file: str


@dataclass(frozen=True)
class Service:
    """A forecast centre's open data: its servers, the paths of its runs, and its index format."""

    title: str
    credit: str
    publishers: tuple[str, ...]  # base URLs; the first is taken to have each run first
    since: datetime  # the first run at 0.25° under these paths
    paths: Callable[[datetime], list[RunPaths]]  # the places to look for a run, in order
    parse_index: Callable[[str], dict[Channel, Span]]


def _channel(name: str, level: float | None = None) -> Channel:
    return Channel(long_name(name), level)


def _ifs_paths(run: datetime) -> list[RunPaths]:
    stream = "scda" if run.hour % 12 and run < IFS_ONE_STREAM else "oper"
    stem = f"{run:%Y%m%d/%H}z/ifs/0p25/{stream}/{run:%Y%m%d%H}0000-0h-{stream}-fc"
    return [RunPaths(f"{stem}.grib2", f"{stem}.index")]


def _ifs_index(text: str) -> dict[Channel, Span]:
    """Parse an ECMWF index into the byte range of each field.

    Each line is a JSON object with ecCodes' short names, which our table of variables knows too.
    """
    spans: dict[Channel, Span] = {}
    entries = map(json.loads, filter(str.strip, text.splitlines()))
    # A run may have both `gh` and `z`. Sorting `z` last lets it win, since it needs no conversion.
    for entry in sorted(entries, key=lambda entry: entry["param"] == "z"):
        name, span = entry["param"], (entry["_offset"], entry["_offset"] + entry["_length"])
        if entry["levtype"] == "pl":
            spans[_channel(name, float(entry["levelist"]))] = span
        elif entry["levtype"] == "sfc" and not accumulation_hours(name):  # a sum is 0 at step 0
            spans[_channel(name)] = span
    return spans


def _gfs_paths(run: datetime) -> list[RunPaths]:
    """List the paths of GFS version 16 and of version 17, since the day of the change is open."""
    folder, prefix = f"gfs.{run:%Y%m%d/%H}", f"gfs.t{run:%H}z"
    version_16 = f"{folder}/atmos/{prefix}.pgrb2.0p25.f000"
    version_17 = f"{folder}/products/atmos/grib2/0p25/{prefix}.pres_a.0p25.f000.grib2"
    return [RunPaths(path, f"{path}.idx") for path in (version_16, version_17)]


def _gfs_index(text: str) -> dict[Channel, Span]:
    """Parse a GFS index into the byte range of each field.

    Its lines are like `3:180:d=2026010100:TMP:500 mb:anl:`, where 180 is the first byte. A message
    ends where the next one begins.
    """
    lines = [line.split(":") for line in filter(str.strip, text.splitlines())]
    starts = sorted({int(line[1]) for line in lines})
    ends = [*starts, None]
    spans: dict[Channel, Span] = {}
    for _, start, _, parameter, level, *_ in lines:
        span = int(start), ends[bisect_right(starts, int(start))]
        if level.endswith(" mb") and "-" not in level and parameter in _GFS_UPPER:
            spans[_channel(_GFS_UPPER[parameter], float(level[:-3]))] = span
        elif name := _GFS_SURFACE.get((parameter, level)):
            spans[_channel(name)] = span
    return spans


SERVICES = {
    "ifs": Service(
        "ECMWF's open data",
        "This data is ECMWF's, under CC BY 4.0: credit ECMWF where you use it.",
        # The first keeps four days, and the others are archives.
        (
            "https://data.ecmwf.int/forecasts",
            "https://storage.googleapis.com/ecmwf-open-data",
            "https://ecmwf-forecasts.s3.eu-central-1.amazonaws.com",
        ),
        datetime(2024, 3, 1),
        _ifs_paths,
        _ifs_index,
    ),
    "gfs": Service(
        "NOAA's GFS",
        "This data is NOAA's, and is open to all.",
        (
            "https://noaa-gfs-bdp-pds.s3.amazonaws.com",
            "https://storage.googleapis.com/global-forecast-system",
        ),
        datetime(2021, 3, 23),
        _gfs_paths,
        _gfs_index,
    ),
}
