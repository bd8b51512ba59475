"""What `torchrun` tells each of its processes, through the environment."""

import os
from typing import NamedTuple

from weatherzoo.errors import WeatherZooError, refuse

_REMEDY = "Start several processes with torchrun, or unset WORLD_SIZE to run one"


class Place(NamedTuple):
    rank: int  # among the processes of all nodes
    local_rank: int  # among those of this node


def process_count() -> int:
    """How many processes share the work. A dry run needs no more than this."""
    text = os.environ.get("WORLD_SIZE", "").strip() or "1"
    if not (text.isdecimal() and int(text)):
        raise WeatherZooError(f"WORLD_SIZE is '{text}', and not a number from 1 up. {_REMEDY}.")
    return int(text)


def read_place(count: int, on_gpu: bool) -> Place:
    """This process's place among `count`, once all that they need to meet is known to be set."""
    problems = [] if os.environ.get("MASTER_ADDR") else ["MASTER_ADDR is not set"]

    def number(name: str, limit: int) -> int:
        text = os.environ.get(name, "").strip()
        if text.isdecimal() and int(text) < limit:
            return int(text)
        fault = f"'{text}', and not a number below {limit}" if text else "not set"
        problems.append(f"{name} is {fault}")
        return 0

    number("MASTER_PORT", 2**16)
    place = Place(number("RANK", count), number("LOCAL_RANK", count) if on_gpu else 0)
    refuse(f"WORLD_SIZE is {count}, but the processes cannot meet. {_REMEDY}", problems)
    return place
