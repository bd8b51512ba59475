"""Plans a hierarchical rollout: which model makes each lead, and from which earlier states."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from weatherzoo.domain.task import Task
from weatherzoo.errors import WeatherZooError

MAX_LEAD_DAYS = 3660


class Call(NamedTuple):
    """One call of a model, which ends at `lead`. All leads are in hours.

    A model with two frames reads their difference as a tendency. If a longer step made the newer
    frame, the two come from different forecasts, and the model would take their disagreement for a
    tendency. The newer frame's lead is then among `jumps`. The model makes its own state at that
    lead too, in a call that does not advance, and the older frames are shifted by the difference
    between the two states. So it goes on from the longer step's state, with its own tendency.
    """

    lead: int
    model: int  # its place in the list of models
    inputs: tuple[int, ...]  # oldest first; the states at 0 and before come from the data
    advances: bool = True  # its result is the state at its lead
    adds: bool = False  # its accumulations count towards the next lead that is written
    jumps: tuple[int, ...] = ()


@dataclass(frozen=True)
class StepPlan:
    """The leads that a rollout writes, in hours, and the model calls that reach them."""

    leads: list[int]  # the leads that are written, from 0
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
    """Plan the model calls that reach each multiple of `every`, and `lead` itself, in hours.

    Each lead is reached in the fewest calls, longest step first. With `accumulate`, further calls
    are planned where needed, so that rain can be summed over each interval without a gap.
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
    calls = _with_their_inputs(tasks, last_call, [*(last_call[hours] for hours in wanted), *adding])
    return StepPlan([0, *wanted], sorted(calls, key=lambda call: (call.lead, call.advances)))


def _with_their_inputs(
    tasks: Sequence[Task], last_call: dict[int, Call], wanted: list[Call]
) -> list[Call]:
    """Return the wanted model calls and all the calls that make their inputs, each once.

    Each call's `jumps` are filled in: the input frames that a longer step has made.
    """
    found: dict[tuple[int, int], Call] = {}
    waiting = list(wanted)
    while waiting:
        call = waiting.pop()
        key = call.lead, call.model
        if key in found:
            found[key] = found[key]._replace(adds=found[key].adds or call.adds)
            continue
        if unreached := [lead for lead in call.inputs if lead > 0 and lead not in last_call]:
            raise WeatherZooError(
                f"The {tasks[call.model].step_hours} h model would need a frame at a lead of "
                f"{unreached[0]} h, which no step reaches. Use steps that divide each other."
            )
        jumps = tuple(
            newer
            for older, newer in pairwise(call.inputs)
            if not _descends(newer, older, last_call)
        )
        found[key] = call._replace(jumps=jumps)
        waiting += [last_call[lead] for lead in call.inputs if lead > 0]
        waiting += [_call(tasks, call.model, lead)._replace(advances=False) for lead in jumps]
    return list(found.values())


def _descends(lead: int, ancestor: int, last_call: dict[int, Call]) -> bool:
    """Tell whether the state at `lead` was forecast from that at `ancestor`, or from the data."""
    while lead > ancestor > 0:
        lead = last_call[lead].inputs[-1]
    return lead == ancestor or ancestor <= 0


def _covering_calls(
    tasks: Sequence[Task], last_call: dict[int, Call], leads: list[int]
) -> Iterator[Call]:
    """Yield the calls whose accumulations add up to the sum over each interval between `leads`."""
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
    """Describe the call of the model at index `model` that ends at `lead`."""
    step = tasks[model].step_hours
    return Call(lead, model, tuple(range(lead - tasks[model].frames * step, lead, step)))


def _last_calls(tasks: Sequence[Task], limit: int) -> dict[int, Call]:
    """Find for each reachable lead up to `limit` the last call on the shortest way to it."""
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
