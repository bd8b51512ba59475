"""Channels by name, and each kind of them: single, masked and diagnostic."""

import numpy as np
import pytest
import xarray as xr

from tests.evaluation.test_metrics import (
    FORECAST,
    TRUTH,
    assert_same,
    perfect,
)
from tests.forecasting.fakes import HOUR, MSL, START, T2M  # noqa: F401
from tests.plotting.test_maps import headings
from weatherzoo import WeatherZooError, climatology, plot_map, score, spectra
from weatherzoo.evaluation.scores.tables import field_names, scores_table
from weatherzoo.plotting.curves import plot_scores
from weatherzoo.plotting.meteograms import point
from weatherzoo.plotting.scenes import read_scenes


def test_the_10_m_wind_and_the_wind_at_10_hpa_stay_apart(tmp_path):
    calm = 0 * TRUTH[T2M]
    truth = xr.Dataset({"u10": calm, "u": calm.expand_dims(level=[10])})
    forecast = perfect(xr.Dataset({"u10": truth.u10 + 1, "u": truth.u + 2}))
    table = score(forecast, truth)
    assert [line.split()[0] for line in scores_table(table).splitlines()[1::3]] == ["u10", "u10hPa"]
    panels = plot_scores(table, tmp_path / "a.png").axes
    assert {axes.get_title(): list(axes.lines[0].get_ydata()) for axes in panels} == {
        "u10": pytest.approx([1] * 3),
        "u10hPa": pytest.approx([2] * 3),
    }
    assert set(field_names(score(forecast, truth, variables="u10hPa"))) == {"u10hPa"}
    assert point(forecast, (0, 0)).iloc[0, 4:].to_dict() == {"u10": 1, "u10hPa": 2}
    assert headings(plot_map(forecast, variable="u10hPa"))[0] == "Eastward wind at 10 hPa"


def test_single_channels_can_be_chosen():
    every = score(FORECAST, TRUTH)
    chosen = every[np.isin(field_names(every), ["z850", "t500"])]
    assert_same(score(FORECAST, TRUTH, variables="z850,t500"), chosen)
    climate = climatology(TRUTH, variables="z850,t500")
    assert climate.geopotential.isnull().all(["hour", "latitude", "longitude"]).values.tolist() == [
        *(True, False)
    ]
    found = score(FORECAST, TRUTH, variables="z850,t500", climatology=climate).acc
    assert list(found) == list(
        score(FORECAST, TRUTH, climatology=climatology(TRUTH)).acc[chosen.index]
    )


def test_levels_that_a_model_omits_are_not_holes(caplog):
    forecast = FORECAST.copy(deep=True)
    forecast.geopotential[:, :, 0] = forecast.temperature[:, :, 1] = np.nan
    assert_same(score(forecast, TRUTH), score(FORECAST, TRUTH, variables="msl,t2m,z850,t500"))
    assert set(field_names(spectra(forecast, TRUTH))) == {"msl", "t2m", "z850", "t500"}
    assert list(point(forecast, (0, 0)))[4:] == ["msl", "t2m", "z850", "t500"]
    assert read_scenes(forecast, variable="z").chart.title.endswith("850 hPa")
    assert not caplog.text
    assert set(score(FORECAST, TRUTH, compare=forecast, variables="z").level) == {850}
    assert "forecast 2 lacks them: z500" in caplog.text
    with pytest.raises(WeatherZooError, match="does not have z500"):
        score(forecast, TRUTH, variables="z500")
