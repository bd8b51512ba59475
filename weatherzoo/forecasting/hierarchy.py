"""Hierarchical rollout: which model makes each lead, and from which earlier states, in hours."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from weatherzoo.domain.task import Task
from weatherzoo.errors import WeatherZooError

MAX_LEAD_DAYS = 3660


class Call(NamedTuple):
    lead: int
    model: int  # its place in the list of models
    inputs: tuple[int, ...]  # oldest first; the states at 0 and before come from the data
    advances: bool = True  # its result is the state at its lead
    adds: bool = False  # its accumulations count towards the next lead that is written


@dataclass(frozen=True)
class StepPlan:
    leads: list[int]  # those that are written, from 0
    calls: list[Call]  # by ascending lead

    @property
    def interval(self) -> int:
        """The hours between the leads that are written. The last of them may come sooner."""
        return self.leads[1]

    @property
    def initial(self) -> list[int]:
        """The leads of the states that come from the data."""
        return sorted({0, *(lead for call in self.calls for lead in call.inputs if lead < 0)})


def plan_steps(
    tasks: Sequence[Task], lead: int, every: int | None = None, accumulate: bool = False
) -> StepPlan:
    """Reach each multiple of `every`, and `lead` itself, in the fewest calls, longest first.

    With `accumulate`, the calls that add also cover each interval once, without a gap.
    """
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
    adding = list(_covering_calls(tasks, last_call, [0, *wanted])) if accumulate else []
    last_call |= {call.lead: call for call in adding if call.advances}
    needed = {*wanted, *(call.lead for call in adding if call.advances)}
    needed.update(hours for call in adding for hours in call.inputs)
    for call in reversed(last_call.values()):
        if call.lead in needed:
            needed.update(call.inputs)
    calls = [call for call in adding if not call.advances]
    calls += [call for call in last_call.values() if call.lead in needed]
    return StepPlan([0, *wanted], sorted(calls, key=lambda call: (call.lead, call.advances)))


def _covering_calls(
    tasks: Sequence[Task], last_call: dict[int, Call], leads: list[int]
) -> Iterator[Call]:
    """For each interval between `leads`, calls whose steps add up to it."""
    shortest = min(range(len(tasks)), key=lambda model: tasks[model].step_hours)
    remedy = "or leave the accumulations out with --variables."
    if leads[-1] % leads[1]:
        raise WeatherZooError(
            f"Accumulations are summed over each {leads[1]} h, but the last interval would be "
            f"{leads[-1] % leads[1]} h. Make --lead a multiple of --every, {remedy}"
        )
    if any(task.step_hours % tasks[shortest].step_hours for task in tasks):
        raise WeatherZooError(
            f"Accumulations need steps that are multiples of the shortest. Change them, {remedy}"
        )
    for start, end in pairwise(leads):
        while end > start:
            call = last_call[end]
            if call.inputs[-1] < start:
                # A day's rain does not say what fell in its last 6 h, so the short model runs too.
                call = _call(tasks, shortest, end)._replace(advances=False)
            yield call._replace(adds=True)
            end = call.inputs[-1]


def _call(tasks: Sequence[Task], model: int, lead: int) -> Call:
    step = tasks[model].step_hours
    return Call(lead, model, tuple(range(lead - tasks[model].frames * step, lead, step)))


def _last_calls(tasks: Sequence[Task], limit: int) -> dict[int, Call]:
    """For each lead that can be reached, the last call on the shortest way to it."""
    length = {0: 0}
    last_call = {}
    for lead in range(1, limit + 1):
        ways = []
        for model, task in enumerate(tasks):
            step, call = task.step_hours, _call(tasks, model, lead)
            if lead >= step and all(hours < 0 or hours in length for hours in call.inputs):
                ways.append((length[lead - step] + 1, step, call))
        if ways:
            # A tie goes to the way that ends on the shortest step, so long steps come first.
            length[lead], _, last_call[lead] = min(ways)
    return last_call
