"""The table that `score` prints: short, however many rows there are."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from weatherzoo.domain.task import Task
from weatherzoo.scoring.text import scores_table

TASK = Task.of(6, ["msl", "u10", "v10", "t2m"], "zqtuv", [50, 200, 300, 500, 700, 850])


def scores_of(channels, last_hour):
    """Rows every 6 h, whose RMSE is the lead in hours plus the channel's place in thousands."""
    rows = [
        (channel.variable, channel.level or np.nan, lead, lead and 1000 * place + lead, 1, False)
        for (place, channel), lead in product(enumerate(channels, 1), range(0, last_hour + 1, 6))
    ]
    columns = ["variable", "level", "lead_hours", "rmse", "cases", "trained_on"]
    table = pd.DataFrame(rows, columns=columns)
    table.attrs["units"] = dict.fromkeys(table.variable, "K")
    return table


def printed(table, **options):
    """Each line of the first table, as its field, its lead and its RMSE."""
    lines = scores_table(table, **options).split("\n\n")[0].splitlines()[1:]
    return [(words[0], int(words[2]), float(words[4])) for words in map(str.split, lines)]


def test_many_rows_are_cut_to_the_headline_fields_at_whole_days():
    table = scores_of(TASK.channels, 120)
    names = ["z500", "t850", "q700", "t2m", "msl", "u10", "u850"]
    assert printed(table) == [
        (name, lead, 1000 * (TASK.names.index(name) + 1) + lead)
        for name, lead in product(names, [24, 48, 72, 96, 120])
    ]
    assert "35 of 714 rows" in scores_table(table) and len(table) == 714


@pytest.mark.parametrize(
    ("fields", "last_hour", "leads"),
    [
        (34, 18, [6, 12, 18]),  # the headline fields alone are few enough
        (34, 36, [24, 36]),
        (34, 14 * 24, [24, 72, 120, 168, 240, 336]),
        (1, 240, [*range(24, 241, 24)]),
        (2, 48, [*range(6, 49, 6)]),
    ],
)
def test_the_leads_that_are_shown(fields, last_hour, leads):
    lines = printed(scores_of(TASK.channels[:fields], last_hour))
    assert sorted({lead for _, lead, _ in lines}) == leads


def test_fields_that_were_asked_for_are_all_shown():
    table = scores_of(TASK.channels, 48)
    assert {name for name, *_ in printed(table, all_fields=True)} == set(TASK.names)
    table["threshold"] = np.where(
        table.variable.eq("temperature") & table.level.eq(50), "t50", None
    )
    assert "t50" in scores_table(table.assign(brier=0.5)).partition("Brier scores")[2]
