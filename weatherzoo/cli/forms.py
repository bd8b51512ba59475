"""Refuse a malformed option before the command imports PyTorch, which takes seconds.

The functions behind the commands check these values too, with the same parsers.
"""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

from weatherzoo.arguments import local_path
from weatherzoo.errors import Problems


def checking_forms(command: Callable[..., None]) -> Callable[..., None]:
    """Make a command that runs a model check the form of its options first."""

    @wraps(command)
    def checked(**options: Any) -> None:
        _check(command.__name__, options)
        command(**options)

    return checked


def _check(command: str, options: Mapping[str, Any]) -> None:
    """Refuse all the malformed values together, and then the name of the output."""
    from weatherzoo.assimilation import ranges
    from weatherzoo.domain.area import parse_area
    from weatherzoo.domain.times import parse_hours, parse_times, parse_tolerance
    from weatherzoo.forecasting.ranges import check_amplitude, check_member_count

    parsers: dict[str, Callable[[Any], object]] = {
        **dict.fromkeys(["lead", "every", "nudge_time", "window"], parse_hours),
        **dict.fromkeys(["area", "nudge"], parse_area),
        "init": parse_times,
        "members": check_member_count,
        "perturbation": check_amplitude,
    }
    if command == "score":
        parsers["tolerance"] = parse_tolerance
    problems = Problems()
    for name, parse in parsers.items():
        if options.get(name) not in (None, [], ()):
            with problems:
                parse(options[name])
    if command == "assimilate":
        with problems:
            ranges.check_numbers(*(options[name] for name in ranges.NUMBERS))
    problems.refuse("These options cannot be used")

    if command == "rollout":
        from weatherzoo.forecasting.output.formats import check_suffix
        from weatherzoo.forecasting.output.names import PLACEHOLDERS
        from weatherzoo.runtime.files import check_name

        check_suffix(local_path(options["out"]))
        check_name(local_path(options["out"]), PLACEHOLDERS)
    elif command == "assimilate":
        from weatherzoo.runtime.storage import check_format

        check_format(local_path(options["out"]))
