"""Read times and forecast steps in the many ways that files write them."""

import re
import warnings

import cftime
import numpy as np
import pandas as pd
import xarray as xr
from xarray.coding.times import decode_cf_datetime

from weatherzoo.errors import WeatherZooError

_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")
_DIGITS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M"}
_DURATION = re.compile(r"(?:nano|micro|milli)?seconds?|n?s|minutes?|min|hours?|hr?|days?|d", re.I)
_MINUTE = 60 * 10**9  # ns


def has_dates(variable: xr.Variable) -> bool:
    """Whether a variable holds dates, decoded or not."""
    units = str(variable.attrs.get("units", ""))
    return variable.dtype.kind == "M" or bool(re.search(" since | as %Y", units))


def has_durations(variable: xr.Variable) -> bool:
    """Whether a variable holds durations, decoded or not."""
    units = str(variable.attrs.get("units", ""))
    return variable.dtype.kind == "m" or bool(_DURATION.fullmatch(units))


def _are_nanoseconds(values: np.ndarray, least: int) -> bool:
    """Whether values are bare counts of nanoseconds, as in Earth2Studio's stores in Zarr 3.0."""
    return values.dtype == np.int64 and abs(values).max() >= least and not (values % _MINUTE).any()


def as_dates(variable: xr.Variable, name: object) -> xr.Variable:
    """Decode a variable of times to datetime64[ns] in UTC.

    They are rounded to the second, since fractions of a day are never exact.
    """
    zoned = hasattr(variable.dtype, "tz")  # pandas' own type, which numpy cannot hold
    values = np.ravel(np.asarray(variable.data, object) if zoned else variable.values)
    units = str(variable.attrs.get("units", ""))
    try:
        if values.dtype.kind in "iuf" and " since " in units:
            values = _counted(values, units, str(variable.attrs.get("calendar", "standard")))
        elif not units and _are_nanoseconds(values, 10**15):
            values = values.astype("datetime64[ns]")
        dates = _spelled(values, units) if values.dtype.kind in "iuf" else _parsed(values)
        exact = dates.as_unit("ns").to_numpy()
        exact = (exact + np.timedelta64(500, "ms")).astype("datetime64[s]").astype(exact.dtype)
        return xr.Variable(variable.dims, exact.reshape(variable.shape))
    except WeatherZooError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise WeatherZooError(
            f"its time axis '{name}' is not decoded: it holds values like "
            f"{variable.values.ravel()[:1].tolist()}{units and f' in {units!r}'}, not dates. Give "
            "it a units attribute such as 'hours since 1940-01-01', or datetime64 values."
        ) from error


def _counted(values: np.ndarray, units: str, calendar: str) -> np.ndarray:
    """Decode CF's counts, such as `hours since 1900-01-01`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Ambiguous reference date")  # NOMADS's year "1-1-1"
        return decode_cf_datetime(values, units, calendar)


def _spelled(values: np.ndarray, units: str) -> pd.DatetimeIndex:
    """Decode numbers such as 20200101 and 2020010106, and CDO's 20200101.25 with part of a day."""
    whole = np.floor(values).astype(np.int64)
    pattern = _DIGITS.get(len(str(whole[0])))
    fractions = values - whole
    if pattern is None or (fractions.any() and not units.startswith("day as")):
        raise ValueError("not a date in digits")
    dates = pd.to_datetime(whole.astype(str), format=pattern)
    if not all(1800 < year < 2200 for year in dates.year):
        raise ValueError("more likely a count than a date")
    return dates + pd.to_timedelta(fractions, unit="D")


def _parsed(values: np.ndarray) -> pd.DatetimeIndex:
    """Convert NumPy's, pandas' or cftime's dates, or ISO 8601 text, to UTC without a zone."""
    if values.dtype.kind == "M":
        return pd.DatetimeIndex(values)
    if isinstance(values[0], cftime.datetime):
        if values[0].calendar not in _CALENDARS:
            raise WeatherZooError(
                f"its calendar is '{values[0].calendar}', which real weather does not follow. "
                "Convert it with xarray's convert_calendar('standard')."
            )
        values = np.array([date.isoformat() for date in values])
    values = values.astype(str) if values.dtype.kind == "S" else values
    return pd.to_datetime(values, format="ISO8601", utc=True).tz_localize(None)


def as_durations(step: xr.Variable) -> xr.Variable:
    """Decode a variable of forecast steps to timedelta64[ns], to the nearest second."""
    if "units" not in step.attrs and _are_nanoseconds(step.values, _MINUTE):
        step = step.astype("timedelta64[ns]")
    if not has_durations(step):
        raise WeatherZooError(
            "its forecast steps have no units attribute, such as 'hours', to make them durations."
        )
    unit = None if step.dtype.kind == "m" else re.sub("^d$", "D", step.attrs["units"].lower())
    durations = pd.to_timedelta(step.values.ravel(), unit=unit).round("s")
    return xr.Variable(step.dims, durations.to_numpy("timedelta64[ns]").reshape(step.shape))
