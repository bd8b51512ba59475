import json

import numpy as np
import pytest
import xarray as xr

from tests.forecasting.fakes import REGION, T2M, make_data
from tests.scoring.cases import LEAD, noisy, perfect, row
from weatherzoo import WeatherZooError, spectra
from weatherzoo.domain.grid import Grid
from weatherzoo.plotting.curves import plot_spectra

EQUATOR = 2 * np.pi * 6_371_000
CALM = 0 * make_data(Grid.globe(5, 16))[[T2M]] + 280
CIRCLE = EQUATOR / 2**0.5  # at 45°, that grid's only mid-latitude


def wave(number, amplitude):
    return amplitude * np.cos(number * np.deg2rad(CALM.longitude) + 1)


def test_a_pure_wave_has_half_its_squared_amplitude_at_its_wavenumber():
    found = row(spectra(perfect(CALM + wave(3, 4)), CALM + wave(5, 2)))
    assert list(found.wavenumber) == list(range(9))
    assert found.energy.values / CIRCLE == pytest.approx([280**2, 0, 0, 8, 0, 0, 0, 0, 0], abs=1e-3)
    assert found.truth_energy.values[1:] / CIRCLE == pytest.approx(2 * np.eye(8)[4], abs=1e-3)


@pytest.mark.parametrize("columns", [8, 9])
def test_parseval(columns):
    truth = noisy(make_data(Grid.globe(7, columns)), 0)
    forecast = noisy(perfect(truth), 1)
    table = spectra(forecast, truth, region=["midlatitudes", "0,0,-30,360"])
    for region, rows in {"midlatitudes": [60, 30, -30, -60], "0,0,-30,360": [0, -30]}.items():
        found = row(table[table.region == region], "temperature", 12, 850)
        for column, data in {"energy": forecast, "truth_energy": perfect(truth)}.items():
            maps = data.temperature.isel({LEAD: 2}).sel(level=850, latitude=rows).astype(float)
            integral = (maps**2).mean("longitude") * EQUATOR * np.cos(np.deg2rad(maps.latitude))
            assert found[column].sum() == pytest.approx(float(integral.mean()), rel=1e-12)


def test_an_ensemble_gives_its_members_energy_and_not_that_of_their_mean():
    members = perfect(CALM) + xr.DataArray([1, -1], dims="number") * wave(2, 4)
    assert row(spectra(members, CALM)).energy.iloc[2] / CIRCLE == pytest.approx(8, 1e-4)


@pytest.mark.parametrize(
    ("truth", "options"),
    [(make_data(REGION), {}), (CALM, {"area": "90,0,0,90"}), (CALM, {"region": "90,0,0,90"})],
)
def test_part_of_a_circle_is_refused(truth, options):
    with pytest.raises(WeatherZooError, match="whole circles"):
        spectra(perfect(truth), truth, **options)


def test_the_table_json_and_picture_show_a_blurred_forecast(cli, tmp_path):
    large = CALM + wave(1, 2) + wave(2, 2) + np.cos(8 * np.deg2rad(CALM.longitude))
    files = tmp_path / "f.nc", tmp_path / "t.nc"
    perfect(large + wave(5, 1)).to_netcdf(files[0])
    (large + wave(5, 2)).to_netcdf(files[1])
    _, head, *_, last = (
        line.split() for line in cli("score", *files, "--spectra").out.splitlines()
    )
    assert head[3:] == ["1", "2-3", "4-7", "8"]
    assert last == ["t2m", "midlatitudes", "12", "h", "1.00", "1.00", "0.25", "1.00"]
    assert list(json.loads(cli("score", *files, "--spectra", "--json").out)[0]) == [
        *("variable", "level", "lead_hours", "region", "wavenumber", "energy", "truth_energy"),
        *("cases", "trained_on"),
    ]
    energy, ratio = plot_spectra(spectra(*files)).axes
    assert [line.get_label() for line in energy.lines] == ["6 h", "12 h", "truth at 12 h"]
    assert ratio.lines[1].get_xydata()[4] == pytest.approx([5, 0.25], 1e-3)
