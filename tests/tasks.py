"""Tasks for tests, from lists of names."""

from dataclasses import replace

from weatherzoo.domain.task import Channel, Role, Task
from weatherzoo.domain.variables import long_name


def task_of(*sizes, omitted=(), diagnostic=(), forcing=(), masked=(), bounds=(), **named):
    """`Task.of`, with exceptions. `bounds` holds (channel, low, high)."""
    omitted, diagnostic, forcing, masked = (
        [_long(one) for one in channels] for channels in (omitted, diagnostic, forcing, masked)
    )
    sides = {_long(channel): (low, high) for channel, low, high in bounds}
    plain = Task.of(*sizes, **named)
    table = [one for one in plain.table if one not in omitted]
    table = [replace(one, role=Role.DIAGNOSTIC) if one in diagnostic else one for one in table]
    table += [replace(one, role=Role.FORCING) for one in forcing]
    return plain.with_table(
        replace(one, masked=one in masked, bounds=sides.get(one, (None, None))) for one in table
    )


def _long(channel):
    return Channel(long_name(channel.variable), channel.level)


def changed(task, **lists):
    """A task with other values for some of the arguments of `task_of`."""
    held = {
        "step_hours": task.step_hours,
        "frames": task.frames,
        "surface": task.surface,
        "upper": task.upper,
        "levels": task.levels,
        "static": [one.variable for one in task.static],
        "omitted": [one for one in task.padded_channels if one not in task.channels],
        "diagnostic": task.diagnostic,
        "forcing": task.forcing,
        "masked": task.masked,
        "bounds": [(one, *one.bounds) for one in task.bounded],
    }
    return task_of(**held | lists)
