"""What the scripts that train variants of pangu-tiny and score their pressure have in common."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from weatherzoo import WeatherZooError

PRESET = "pangu-tiny"
VARIABLE = "mean_sea_level_pressure"


def make_parser(doc: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    parser.add_argument("data", nargs="+", help="data with mean sea level pressure")
    parser.add_argument("--out", type=Path, required=True, help="for the runs and any picture")
    parser.add_argument("--init", required=True, help="initial times that training does not see")
    parser.add_argument("--set", action="append", default=[], help=f"a change to {PRESET}")
    return parser


def run(main: Callable[[], None]) -> None:
    try:
        main()
    except WeatherZooError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
