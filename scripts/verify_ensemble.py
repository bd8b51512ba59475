"""Score an ensemble's sea level pressure beside its parent's, with 95% confidence intervals.

python scripts/verify_ensemble.py ENSEMBLE.nc PARENT.nc DATA...
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import weatherzoo
from scripts.experiments import run
from weatherzoo.domain.times import HOUR
from weatherzoo.scoring.bootstrap import interval

VARIABLE = "mean_sea_level_pressure"
LEADS = [6, 24, 72]
WAVENUMBERS = np.arange(5, 21)


def scores_by_init(forecast: xr.Dataset, era5: xr.Dataset) -> pd.DataFrame:
    """Score a forecast, with a row for each initial time and a column for each score and lead."""
    table = weatherzoo.score(forecast, era5, by_init=True).set_index(["init", "lead_hours"])
    return table.unstack()


def energies_by_init(forecast: xr.Dataset, era5: xr.Dataset) -> list[np.ndarray]:
    """Return the spectra of forecast and truth at the last lead, as (initial time, wavenumber)."""
    last = forecast.isel(prediction_timedelta=[-1])
    tables = [
        weatherzoo.spectra(last.sel(time=[time]), era5).set_index("wavenumber").loc[WAVENUMBERS]
        for time in last.time.values
    ]
    return [np.stack([table[name] for table in tables]) for name in ("energy", "truth_energy")]


def six_over_its_neighbours(energy: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Divide the forecast's relative energy at wavenumber 6 by the mean of that at 5 and 7."""
    five, six, seven = np.split((energy / truth)[..., :3], 3, -1)
    return 2 * six / (five + seven)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("forecasts", nargs=2, help="the ensemble's, then the parent's, to 72 h")
    parser.add_argument("data", nargs="+")
    options = parser.parse_args(arguments)
    era5 = weatherzoo.open_era5(*options.data)[[VARIABLE]].load()
    ensemble, parent = (
        xr.open_dataset(path, decode_timedelta=True)[[VARIABLE]]
        .sel(prediction_timedelta=np.array(LEADS) * HOUR)
        .load()
        for path in options.forecasts
    )

    def show(
        name: str, digits: int, statistic: Callable, *terms: np.ndarray, least: float = 0
    ) -> None:
        """Print a statistic of the `terms` with its bootstrap interval, cut off at `least`."""
        arrays = list(map(np.asarray, terms))
        ends = interval(statistic, arrays, parent.time.values, LEADS[-1] * HOUR, (least, np.inf))
        cells = (
            f"{value:.{digits}f} [{low:.{digits}f}, {high:.{digits}f}]"
            for value, low, high in ends.T
        )
        print(f"{name:34}", *cells, sep="  ")

    ours, theirs = scores_by_init(ensemble, era5), scores_by_init(parent, era5)
    factor, squares = 1 + 1 / ensemble.sizes["number"], (ours.rmse**2, theirs.rmse**2)
    print(f"At {LEADS} h:")
    show("CRPS", 1, np.asarray, ours.crps)
    show("the parent's MAE", 1, np.asarray, theirs.mae)
    show("spread-skill", 2, lambda a, b: np.sqrt(factor * a / b), ours.spread**2, squares[0])
    show("RMSE of the mean", 1, np.sqrt, squares[0])
    show(
        "the same, less the parent's",
        1,
        lambda a, b: np.sqrt(a) - np.sqrt(b),
        *squares,
        least=-np.inf,
    )
    print(f"Energy over the truth's, at wavenumbers {WAVENUMBERS[0]} to {WAVENUMBERS[-1]}:")
    show("members", 2, np.divide, *energies_by_init(ensemble, era5))
    energies = energies_by_init(parent, era5)
    show("parent", 2, np.divide, *energies)
    show("the parent's 6 over its neighbours", 2, six_over_its_neighbours, *energies)


if __name__ == "__main__":
    run(main)
