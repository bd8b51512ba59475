"""The ranges of 4D-Var's numbers. The command checks them before it imports PyTorch."""

from weatherzoo.errors import WeatherZooError

LENGTH_SCALES = 50, 5000  # km
MAX_CYCLES, MAX_ITERATIONS = 100_000, 10_000
NUMBERS = "cycles", "length_scale", "iterations", "tolerance"  # The arguments of `check_numbers`.


def check_numbers(cycles: int, length_scale: float, iterations: int, tolerance: float) -> None:
    """Refuse all the numbers that lie outside their ranges, in one message."""
    ranges = {
        "--cycles": (cycles, 1, MAX_CYCLES),
        "--length-scale (km)": (length_scale, *LENGTH_SCALES),
        "--iterations": (iterations, 1, MAX_ITERATIONS),
        "--tolerance": (tolerance, 0, 1),
    }
    wrong = [
        f"{name} must be from {low} to {high}, not {value}."
        for name, (value, low, high) in ranges.items()
        if not low <= value <= high
    ]
    if wrong:
        raise WeatherZooError(" ".join(wrong))
