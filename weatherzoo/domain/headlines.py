"""The fields by which forecasts are usually judged, for summaries that have room for only a few."""

from collections.abc import Sequence

HEADLINES = ("z500", "t850", "q700", "t2m", "msl", "u10", "tp06", "tp24", "u850", "v10", "v850")


def choose_headlines(names: Sequence[str], most: int) -> list[str]:
    """Choose up to `most` of the channel names: the headline fields first, then the others."""
    usual = [name for name in HEADLINES if name in names]
    return list(dict.fromkeys([*usual, *names]))[:most]
