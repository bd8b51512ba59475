"""The ranges of an ensemble's numbers. The command checks them before it imports PyTorch."""

from weatherzoo.errors import WeatherZooError

MAX_MEMBERS = 1000
MAX_AMPLITUDE = 10


def check_member_count(members: int) -> None:
    if not 1 <= members <= MAX_MEMBERS:
        raise WeatherZooError(f"--members must be from 1 to {MAX_MEMBERS}, not {members}.")


def check_amplitude(amplitude: float) -> None:
    if not 0 <= amplitude <= MAX_AMPLITUDE:
        raise WeatherZooError(
            f"--perturbation is in standard deviations, from 0 to {MAX_AMPLITUDE}, not {amplitude}."
        )
