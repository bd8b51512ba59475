"""Which model makes the state at each lead, and from which earlier states. Leads are in hours."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from weatherzoo.domain.task import Task
from weatherzoo.errors import WeatherZooError

MAX_LEAD_DAYS = 3660


class Call(NamedTuple):
    lead: int
    model: int  # its place in the list of models
    inputs: tuple[int, ...]  # oldest first; the states at 0 and before come from the data


@dataclass(frozen=True)
class Schedule:
    leads: list[int]  # those that are written, from 0
    calls: list[Call]  # by ascending lead

    @property
    def initial(self) -> list[int]:
        """The leads of the states that come from the data."""
        return sorted({0, *(lead for call in self.calls for lead in call.inputs if lead < 0)})


def plan(tasks: Sequence[Task], lead: int, every: int | None = None) -> Schedule:
    """Reach each multiple of `every`, and `lead` itself, in the fewest calls, longest first."""
    if lead > 24 * MAX_LEAD_DAYS:
        raise WeatherZooError(f"The lead is {lead / 24:g} days; the limit is {MAX_LEAD_DAYS}.")
    steps = sorted(task.step_hours for task in tasks)
    every = every or steps[0]
    wanted = [*range(every, lead, every), lead]
    last_call = _last_calls(tasks, lead + steps[0])
    if missed := next((hours for hours in wanted if hours not in last_call), None):
        nearest = sorted(sorted(last_call, key=lambda hours: abs(hours - missed))[:4])
        raise WeatherZooError(
            f"Steps of {' and '.join(map(str, steps))} h cannot reach a lead of {missed} h. The "
            f"nearest that they can reach: {', '.join(f'{hours} h' for hours in nearest)}. "
            f"Change {'--lead' if missed == lead else '--every'}."
        )
    needed = set(wanted)
    for call in reversed(last_call.values()):
        if call.lead in needed:
            needed.update(call.inputs)
    return Schedule([0, *wanted], [call for call in last_call.values() if call.lead in needed])


def _last_calls(tasks: Sequence[Task], limit: int) -> dict[int, Call]:
    """For each lead that can be reached, the last call on the shortest way to it."""
    length = {0: 0}
    last_call = {}
    for lead in range(1, limit + 1):
        ways = []
        for model, task in enumerate(tasks):
            step = task.step_hours
            inputs = tuple(range(lead - task.frames * step, lead, step))
            if lead >= step and all(hours < 0 or hours in length for hours in inputs):
                ways.append((length[lead - step] + 1, step, Call(lead, model, inputs)))
        if ways:
            # Among equally short ways, the one that ends on the shortest step began on the longest.
            length[lead], _, last_call[lead] = min(ways)
    return last_call
