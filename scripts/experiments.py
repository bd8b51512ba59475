"""The options and error handling of the scripts that train variants of a preset and score them."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import xarray as xr

from weatherzoo import WeatherZooError
from weatherzoo.domain.task import parse_channel

PRESETS = ("pangu-tiny", "pangu-small")


def make_parser(doc: str) -> argparse.ArgumentParser:
    """Return a parser with the shared options, described by the first line of `doc`."""
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    parser.add_argument("data", nargs="+", help="the data to train on and to score against")
    parser.add_argument("--out", type=Path, required=True, help="for the runs and any picture")
    parser.add_argument("--init", required=True, help="initial times that training does not see")
    parser.add_argument("--set", action="append", default=[], help="a change to the preset")
    return parser


def add_preset_and_field(parser: argparse.ArgumentParser) -> None:
    """Add the options of a script that can train any of the `PRESETS`, and score any field."""
    parser.add_argument("--preset", choices=PRESETS, default=PRESETS[0])
    parser.add_argument("--field", default="msl", help="the field to score, such as z500")


def select_field(data: xr.Dataset, name: str) -> xr.DataArray:
    """Return one field, such as `msl` or `z500`, from analyses or from a forecast."""
    channel = parse_channel(name)
    try:
        field = data[channel.variable]
        if channel.level is not None:
            return field.sel(level=channel.level, drop=True)
    except KeyError:
        raise WeatherZooError(f"The data has no {name}. Choose another --field.") from None
    if "level" in field.dims:
        raise WeatherZooError(f"--field must name one level, such as {name}500.")
    return field


def run(main: Callable[[], None]) -> None:
    """Call `main`, and report one of our errors without a traceback."""
    try:
        main()
    except WeatherZooError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
