"""Names the fields in a table of scores or spectra, for both its text and its pictures."""

import pandas as pd

from weatherzoo.domain.task import Channel, channel_names


def field_names(rows: pd.DataFrame) -> list[str]:
    """Return the short name of each row's field, such as z500. Different fields never share one."""
    channels = [
        Channel(name, None if pd.isna(level) else level)
        for name, level in zip(rows.variable, rows.level, strict=True)
    ]
    return channel_names([*channels, *map(Channel, rows.attrs.get("surface", ()))])[: len(rows)]
