"""What the corrected mask is worth: one model trained under each mask, and its error by longitude.

    python scripts/compare_masks.py DATA... --out FOLDER --init WHEN [--set KEY=VALUE]...

Each seed gives both masks the same initial weights and the same samples.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import weatherzoo
from scripts.experiments import PRESET, VARIABLE, make_parser, run
from weatherzoo.domain.grid import Grid
from weatherzoo.training.job import train

MASKS = {"corrected": False, "PhysicsNeMo": True}
LEAD = np.timedelta64(24, "h")
EDGE_DEGREES = 10


def train_pair(data: list[str], settings: list[str], folder: Path) -> None:
    """Finished runs are kept, and unfinished ones go on."""
    untrained = [*settings, "training.steps=0"]
    start = train(PRESET, data, out=folder / "start", settings=untrained, resume=True)
    for mask, legacy in MASKS.items():
        conventions = replace(start.card.conventions, legacy_mask=legacy)
        start.card = start.card.model_copy(update={"conventions": conventions})
        train(PRESET, data, out=folder / mask, settings=settings, start_from=start, resume=True)


def squared_error(model: Path, era5: xr.Dataset, init: str) -> xr.DataArray:
    """At 24 h, by longitude from -180, so that the edge of the grid lies in the middle."""
    forecast = weatherzoo.rollout(weatherzoo.load(model), era5, init, lead=LEAD)[VARIABLE]
    error = (
        forecast.sel(prediction_timedelta=LEAD)
        - era5[VARIABLE].sel(time=forecast.time + LEAD).values
    )
    areas = xr.DataArray(Grid.of(era5).area_weights(), dims="latitude")
    mean = (error**2 * areas).mean(["time", "latitude"])
    east_of_edge = (mean.longitude - mean.longitude[0] + 180) % 360 - 180
    return mean.assign_coords(longitude=east_of_edge.values).sortby("longitude")


def report(errors: dict[str, xr.DataArray], picture: Path) -> None:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    print(f"24 h msl RMSE in Pa, by seed; the edge is within {EDGE_DEGREES}° of the first column")
    for colour, (mask, squares) in zip(["tab:blue", "tab:red"], errors.items(), strict=True):
        axes.plot(squares.longitude, squares.T**0.5, color=colour, linewidth=0.5, alpha=0.5)
        axes.plot(
            squares.longitude, squares.mean("seed") ** 0.5, color=colour, label=f"{mask} mask"
        )
        edge = squares.sel(longitude=slice(-EDGE_DEGREES, EDGE_DEGREES))
        for name, part in (("globe", squares), ("edge", edge)):
            print(
                f"{mask:12}{name:6}",
                *(f"{rmse:6.0f}" for rmse in part.mean("longitude").values ** 0.5),
            )
    axes.set(xlabel="degrees east of the edge of the grid", ylabel="24 h msl RMSE (Pa)")
    axes.set(xlim=(-180, 180), xticks=range(-180, 181, 60), ylim=(0, None))
    axes.legend(title="thin lines: single seeds", loc="lower right")
    figure.savefig(picture, dpi=100)


def main(arguments: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args(arguments)

    era5 = weatherzoo.open_era5(*options.data)
    if VARIABLE not in era5 or not Grid.of(era5).wraps:
        parser.error("the data must be global, and hold mean sea level pressure")
    folders = [options.out / f"seed-{seed}" for seed in options.seeds]
    for seed, folder in zip(options.seeds, folders, strict=True):
        train_pair(options.data, [*options.set, f"training.seed={seed}"], folder)
    errors = {
        mask: xr.concat([squared_error(one / mask, era5, options.init) for one in folders], "seed")
        for mask in MASKS
    }
    report(errors, options.out / "masks.png")


if __name__ == "__main__":
    run(main)
