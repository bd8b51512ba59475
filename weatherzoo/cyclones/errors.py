"""The errors of forecast tracks against a best track, by lead."""

import numpy as np
import pandas as pd

from weatherzoo.errors import WeatherZooError
from weatherzoo.keywords import checks_keywords


@checks_keywords
def track_errors(tracks: pd.DataFrame) -> pd.DataFrame:
    """Summarise by lead how far forecast tracks lie from the best tracks.

    A case is one member's forecast of one storm, at a time at which the best track has that storm.

    Args:
        tracks: The result of `track` with `against`, or the CSV file that it wrote, read by pandas.

    Returns:
        A row for each `lead_hours`, with the numbers of `storms`, of `cases`, and of the cases in
        which the forecast has `lost` the storm. `median_km` counts those as infinitely far.
        `error_km`, `msl_bias` and `msl_mae` in Pa, and `wind_bias` and `wind_mae` in m/s, are means
        over the other cases. Cases that the model was `trained_on` have rows of their own. So do
        the storms that were there `from_start`, which come first: a storm that forms later is found
        only if the forecast has it near the right place, so its errors are small by construction.
    """
    if "lost" not in tracks:
        raise WeatherZooError("These tracks have no errors. Follow the storms with --against.")
    if "from_start" not in tracks:  # as in a table that an earlier release wrote
        is_first = first_times(tracks) == tracks.init
        tracks = tracks.assign(from_start=is_first | (not tracks.lead_hours.any()))
    cases = tracks[tracks.lost | tracks.error_km.notna()]
    cases = cases.assign(
        far=cases.error_km.fillna(np.inf), msl=cases.msl_error.abs(), wind=cases.wind_error.abs()
    )
    by_lead = cases.groupby(["trained_on", "from_start", "lead_hours"], as_index=False).agg(
        storms=("track", "nunique"),
        cases=("lost", "size"),
        lost=("lost", "sum"),
        error_km=("error_km", "mean"),
        median_km=("far", "median"),
        msl_bias=("msl_error", "mean"),
        msl_mae=("msl", "mean"),
        wind_bias=("wind_error", "mean"),
        wind_mae=("wind", "mean"),
    )
    by_lead = by_lead.sort_values(["trained_on", "from_start"], ascending=[True, False])
    return by_lead[[*by_lead.columns[2:], "from_start", "trained_on"]].reset_index(drop=True)


def first_times(tracks: pd.DataFrame) -> pd.Series:
    """Return for each row the time at which its storm first appears in its forecast and member."""
    keys = [name for name in ("init", "number", "track") if name in tracks]
    return tracks.groupby(keys).time.transform("min")


def errors_table(errors: pd.DataFrame) -> str:
    """Lay out the result of `track_errors` as text, in km, hPa and m/s."""
    shown = errors[["storms", "cases", "lost"]].copy()
    shown.insert(0, "lead", errors.lead_hours.map("{:g} h".format))
    if not errors.from_start.all():
        shown.insert(1, "formed", errors.from_start.map({True: "by the start", False: "later"}))
    if errors.trained_on.any():
        shown.insert(1, "trained on", errors.trained_on.map({True: "yes", False: "no"}))
    figures = {
        "mean km": (errors.error_km, 0),
        "median km": (errors.median_km, 0),
        "bias hPa": (errors.msl_bias / 100, 1),
        "mae hPa": (errors.msl_mae / 100, 1),
        "bias m/s": (errors.wind_bias, 1),
        "mae m/s": (errors.wind_mae, 1),
    }
    for heading, (values, digits) in figures.items():
        if values.notna().any():
            words = values.map(f"{{:z.{digits}f}}".format)
            shown[heading] = words.replace({"nan": "-", "inf": "lost"})
    text = shown.to_string(index=False, col_space=dict.fromkeys(shown.columns[4:], 9))
    if errors.lost.any():
        text += "\nThe means leave out the lost cases. The median counts them as the farthest."
    return text
