"""Rain and its like, which a model gives for its own step and a forecast for each interval."""

from dataclasses import replace

from weatherzoo.domain.task import Channel, Task
from weatherzoo.domain.variables import accumulated_name, accumulation_hours


def summed_channels(task: Task, hours: int) -> dict[Channel, Channel]:
    """The diagnostics that cover one step, each with the channel of its sum over `hours`."""
    sums = {
        channel: Channel(accumulated_name(channel.variable, hours))
        for channel in task.diagnostic
        if accumulation_hours(channel.variable) == task.step_hours
    }
    # A model that forecasts the longer sum itself keeps both as they are.
    return {old: new for old, new in sums.items() if new == old or new not in task.channels}


def written_task(task: Task, hours: int) -> Task:
    """The task's channels in their order, as a forecast with a lead every `hours` names them."""
    sums = summed_channels(task, hours)

    def renamed(channels: tuple[Channel, ...]) -> tuple[Channel, ...]:
        return tuple(sums.get(channel, channel) for channel in channels)

    return replace(
        task,
        surface=tuple(name for name, _ in renamed(tuple(map(Channel, task.surface)))),
        diagnostic=renamed(task.diagnostic),
        masked=renamed(task.masked),
        bounds=(),
    )
