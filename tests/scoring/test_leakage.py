"""No score is flattered: by training days, a copied rim, a climatology or the forecast itself."""

import numpy as np
import pytest
import xarray as xr

from tests.forecasting.fakes import HOUR, REGION, START, Fake, make_data
from tests.forecasting.kinds import DATA, SST, Forced
from tests.scoring.cases import BY_DAY, FORECAST, TRUTH, assert_same, row
from weatherzoo import WeatherZooError, climatology, open_era5, plot_map, rollout, score, spectra
from weatherzoo.forecaster.card import Training
from weatherzoo.plotting.curves import plot_scores, plot_spectra
from weatherzoo.scoring.text import scores_table

# The forecasts start at 00, 06 and 12, so at a lead of 6 h only the first is valid in this period.
SEEN = FORECAST.assign_attrs(trained_on="2019-01-01/2019-06-30, 2019-12-01/2020-01-01T06")


class Trained(Forced):
    history = (Training(train="2019/2020-01-01T06"),)


def test_training_cases_are_left_out_or_get_rows_of_their_own(caplog):
    new, old = (row(score(FORECAST.isel(time=times), TRUTH)) for times in ([1, 2], [0]))
    assert row(score(SEEN, TRUTH)).equals(new) and (new.cases, new.trained_on) == (2, False)
    assert "1 of the 6 cases" in caplog.text and "include_training=True" in caplog.text
    both = row(score(SEEN, TRUTH, include_training=True))
    assert both[["rmse", "cases", "trained_on"]].values.tolist() == [
        [new.rmse, 2, False],
        [old.rmse, 1, True],
    ]
    by_init = row(score(SEEN, TRUTH, include_training=True, by_init=True))
    assert by_init.sort_values("init").trained_on.tolist() == [True, False, False]


def test_a_forecast_of_training_days_alone_is_scored_and_marked():
    table = score(FORECAST.assign_attrs(trained_on="2020/2020"), TRUTH)
    assert table.trained_on.all() and table.rmse.equals(score(FORECAST, TRUTH).rmse)
    assert "trained on" in scores_table(table)


def test_a_comparison_leaves_out_what_any_of_the_models_was_trained_on():
    expected = row(score(FORECAST.isel(time=[1, 2]), TRUTH)).rmse
    for first, second in ((FORECAST, SEEN), (SEEN, FORECAST)):
        assert row(score(first, TRUTH, compare=second)).rmse.tolist() == [expected] * 2


def test_spectra_and_pictures_keep_the_two_kinds_apart(tmp_path):
    new = spectra(FORECAST.isel(time=[1, 2]), TRUTH, variables="t2m")
    assert row(spectra(SEEN, TRUTH, variables="t2m")).equals(row(new))
    for measure, plot in ((score, plot_scores), (spectra, plot_spectra)):
        table = measure(SEEN, TRUTH, variables="t2m", include_training=True)
        titles = " ".join(one.get_title() for one in plot(table).axes)
        assert "trained on" in titles and "new cases" in titles


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".grib2"])
def test_every_format_carries_the_history(tmp_path, suffix):
    model, out = Trained(), tmp_path / f"f{suffix}"
    rollout(model, DATA, "2020-01-01/2020-01-01T12/6h", lead="6h", out=out).close()
    found = row(score(out, DATA))
    assert (found.cases, found.future_inputs) == (2, SST)


def test_what_was_read_from_the_future_is_named_for_its_own_forecast_only():
    peeking, honest = (
        rollout(Forced(), DATA, START, lead="6h", persist=one) for one in (None, "sst")
    )
    assert "future_inputs" not in honest.attrs and "future_inputs" not in score(honest, DATA)
    table = score(honest, DATA, compare=peeking)
    assert row(table).future_inputs.tolist() == ["", SST]
    assert scores_table(table).endswith(f"Read from the future: {SST}.")
    assert "future_inputs" not in rollout(Forced(forcing=("tisr",)), DATA, lead="6h").attrs


def test_a_copied_rim_is_in_neither_the_scores_nor_a_maps_title():
    """The weather gains 1 at each step and the model 3, so it errs by 2 wherever it forecasts."""
    data = make_data(REGION)
    forecast = rollout(Fake(grid=REGION, gain=3), data, START, lead="6h", boundary=True)
    found = row(score(forecast, data))
    assert found.rmse == pytest.approx(2) and found.future_inputs == "the rim"
    titles = [axes.get_title() for axes in plot_map(forecast, data, variable="t2m", dpi=30).axes]
    assert any("RMSE 2 " in title for title in titles)


def winters(first):
    return ", ".join(f"{year}-12-05/{year + 1}-01-03" for year in range(first, 2020))


@pytest.mark.parametrize(
    ("axes", "too_short", "enough"),
    [
        (["dayofyear"], winters(2011), winters(2009)),
        ([], "2011-01-01/2020-01-03", "2009-01-01/2020-01-03"),
        ([], winters(2011), winters(2009)),
    ],
    ids=["by hour", "by day of the year", "by day of one season"],
)
def test_a_climatology_may_hold_the_scored_weather_only_as_a_small_part(axes, too_short, enough):
    def scores(periods):
        climate = BY_DAY.mean(axes).assign_attrs(periods=periods)
        return score(FORECAST, TRUTH, climatology=climate, variables="t2m")

    assert "acc" in scores(enough)
    with pytest.raises(WeatherZooError, match="holds much of the weather"):
        scores(too_short)


def test_a_climatology_of_the_days_around_the_scored_ones_serves():
    days = [TRUTH.assign_coords(time=TRUTH.time + hours * HOUR) for hours in (-240, 240)]
    assert "acc" in score(FORECAST, TRUTH, climatology=climatology(xr.concat(days, "time")))
    with pytest.raises(WeatherZooError, match="holds much of the weather"):
        score(FORECAST, TRUTH, climatology=climatology(xr.concat([*days, TRUTH], "time")))


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".grib2"])
def test_no_forecast_is_taken_for_the_truth(tmp_path, suffix):
    """As a shell expands era5/*. The truth ends before the forecasts do."""
    (truth := make_data(steps=2)).to_netcdf(tmp_path / "era5.nc")
    for name, gain in {"a": 3, "b": 5}.items():
        out = tmp_path / f"{name}{suffix}"
        rollout(Fake(gain=gain), truth, START, lead="18h", out=out).close()
    files = sorted(tmp_path.iterdir())
    expected = score(files[0], truth)
    assert expected.lead_hours.max() == 6 and row(expected).rmse == pytest.approx(2, abs=1e-3)
    assert_same(score(files[0], *files), expected)
    assert_same(score(files[0], tmp_path), expected)
    for action in (score, spectra, plot_map):
        with pytest.raises(WeatherZooError, match="its own truth"):
            action(files[0], files[0])
    with pytest.raises(WeatherZooError, match="its own truth"):
        score(files[0], open_era5(files[0]))


def test_another_programs_forecast_is_not_its_own_truth_either(tmp_path):
    FORECAST.isel(time=[0]).to_netcdf(tmp_path / "forecast.nc")
    TRUTH.isel(time=[0, 1]).to_netcdf(tmp_path / "era5.nc")
    table = score(tmp_path / "forecast.nc", *tmp_path.iterdir())
    assert table.lead_hours.max() == 6 and np.all(table.rmse > 1)
