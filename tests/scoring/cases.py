"""A small truth, forecasts of it, and ways to look into tables of scores."""

import numpy as np
import xarray as xr

from tests.forecasting.fakes import HOUR, T2M, make_data

LEAD = "prediction_timedelta"
# sin(upper edge) − sin(lower edge) for 90, 45, 0, −45, −90, scaled to a mean of 1.
WEIGHTS = xr.DataArray([0.190301, 1.352990, 1.913417, 1.352990, 0.190301], dims="latitude")


def noisy(data, seed):
    random = np.random.default_rng(seed)
    return data.map(lambda field: field + random.normal(0, 2, field.shape).astype("float32"))


def perfect(truth, starts=3):
    times = xr.DataArray(truth.time.values[:starts], dims="init")
    leads = xr.DataArray(np.array([0, 6, 12]) * HOUR, dims=LEAD)
    forecast = truth.sel(time=times + leads).drop_vars("time").rename(init="time")
    return forecast.assign_coords({"time": times.values, LEAD: leads.values})


def row(table, name=T2M, lead=6, level=None):
    at_level = table.level.isna() if level is None else table.level == level
    return table[(table.variable == name) & (table.lead_hours == lead) & at_level].squeeze()


def assert_same(one, other):
    assert list(one.variable) == list(other.variable)
    numbers = one.columns[1:].drop("rank_histogram", errors="ignore")
    np.testing.assert_allclose(
        one[numbers].astype(float), other[numbers].astype(float), rtol=1e-4, atol=1e-5
    )


def a_year_earlier(data):
    """The same values as other weather, for a climatology that does not hold what is scored."""
    return data.assign_coords(time=data.time - 365 * 24 * HOUR)


TRUTH = noisy(make_data(), 0)
PERFECT = perfect(TRUTH)
FORECAST = noisy(PERFECT, 1)
ENSEMBLE = noisy(PERFECT.expand_dims(number=[0, 1, 2, 3], axis=2), 2)

MEAN = TRUTH.mean("time")
BY_DAY = noisy(MEAN.expand_dims(hour=[0, 6, 12, 18], dayofyear=[1, 2, 366]), 3)
