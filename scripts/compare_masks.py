"""Train a model under our mask and under PhysicsNeMo's, and compare their errors by longitude.

    python scripts/compare_masks.py DATA... --out FOLDER --init WHEN [--preset NAME]
        [--field NAME] [--set KEY=VALUE]... [--seeds N...]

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
from scripts.experiments import add_preset_and_field, make_parser, run, select_field
from weatherzoo.domain.grid import Grid
from weatherzoo.training.job import train

MASKS = {"corrected": False, "PhysicsNeMo": True}
LEAD = np.timedelta64(24, "h")
EDGE_DEGREES = 10


def train_pair(preset: str, data: list[str], settings: list[str], folder: Path) -> None:
    """Train one start under each mask. Finished runs are kept, and unfinished ones go on."""
    untrained = [*settings, "training.steps=0"]
    start = train(preset, data, out=folder / "start", settings=untrained, resume=True)
    for mask, legacy in MASKS.items():
        conventions = replace(start.card.conventions, legacy_mask=legacy)
        start.card = start.card.model_copy(update={"conventions": conventions})
        train(preset, data, out=folder / mask, settings=settings, start_from=start, resume=True)


def squared_error(model: Path, era5: xr.Dataset, init: str, field: str) -> xr.DataArray:
    """Return a field's mean squared error at 24 h, by degrees east of the edge of the grid."""
    forecast = select_field(weatherzoo.rollout(model, era5, init, lead=LEAD), field)
    truth = select_field(era5, field).sel(time=forecast.time + LEAD)
    error = forecast.sel(prediction_timedelta=LEAD) - truth.values
    areas = xr.DataArray(Grid.of(era5).area_weights(), dims="latitude")
    mean = (error**2 * areas).mean(["time", "latitude"])
    east_of_edge = (mean.longitude - mean.longitude[0] + 180) % 360 - 180
    return mean.assign_coords(longitude=east_of_edge.values).sortby("longitude")


def report(errors: dict[str, xr.DataArray], title: str, picture: Path) -> None:
    """Print each mask's RMSE over the globe and near the edge, and draw it against longitude."""
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    print(f"{title}, by seed; the edge is within {EDGE_DEGREES}° of the first column")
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
    axes.set(xlabel="degrees east of the edge of the grid", ylabel=title)
    axes.set(xlim=(-180, 180), xticks=range(-180, 181, 60), ylim=(0, None))
    axes.legend(title="thin lines: single seeds", loc="lower right")
    figure.savefig(picture, dpi=100)


def main(arguments: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    add_preset_and_field(parser)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args(arguments)

    era5 = weatherzoo.open_era5(*options.data)
    title = f"24 h {options.field} RMSE ({select_field(era5, options.field).attrs['units']})"
    if not Grid.of(era5).wraps:
        parser.error("the data must be global")
    folders = [options.out / f"seed-{seed}" for seed in options.seeds]
    for seed, folder in zip(options.seeds, folders, strict=True):
        train_pair(options.preset, options.data, [*options.set, f"training.seed={seed}"], folder)
    errors = {}
    for mask in MASKS:
        models = [folder / mask for folder in folders]
        by_seed = [squared_error(model, era5, options.init, options.field) for model in models]
        errors[mask] = xr.concat(by_seed, "seed")
    report(errors, title, options.out / "masks.png")


if __name__ == "__main__":
    run(main)
