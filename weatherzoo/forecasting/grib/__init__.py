"""Forecasts as GRIB 2, with one message for each map. This needs ecCodes."""
