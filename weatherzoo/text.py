"""Small pieces of text that summaries and messages share."""

from collections.abc import Iterable, Mapping


def fact_table(facts: Mapping[str, object]) -> str:
    """Write one line for each fact that is not empty, with the values aligned in a column."""
    width = max(map(len, facts)) + 2
    return "\n".join(f"{name:{width}}{fact}" for name, fact in facts.items() if fact)


def describe_levels(levels: Iterable[float]) -> str:
    """Write pressure levels as in `500, 850 hPa`."""
    return ", ".join(f"{level:g}" for level in levels) + " hPa"
