"""Compare adapting a trained model with training from scratch, for an equal number of steps.

    python scripts/compare_adapting.py DATA... --out FOLDER --init WHEN [--set KEY=VALUE]...

The data must be global, with msl and vo850. Finished runs are kept, and unfinished ones go on.
"""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import xarray as xr

import weatherzoo
from scripts.experiments import make_parser, run
from weatherzoo.data.physics.regrid import regrid
from weatherzoo.domain.area import interior
from weatherzoo.domain.grid import Grid
from weatherzoo.forecaster.base import Forecaster

VARIABLE = "mean_sea_level_pressure"
LEAD = 24
# pangu-tiny's sizes and recipe, fixed here so that the table does not change with the preset.
CONFIG = Path(__file__).with_suffix(".yaml")
PARENTS = {
    "global": ["training.steps=4000"],
    "msl": ["training.steps=1000", "task.upper=[]"],
    "coarse": ["training.steps=1000"],
}
# By the name of each column: the learning rate, and for LoRA its rank.
RECIPES = {
    "scratch": ["optimizer.learning_rate=6e-3"],
    "adapted": ["optimizer.learning_rate=3e-3"],
    "LoRA": ["optimizer.learning_rate=6e-3", "training.lora={rank: 8}"],
}


@dataclass(frozen=True)
class Case:
    """An experiment: the parent to adapt, the settings of the new task, and the recipes to try."""

    parent: str
    settings: list[str] = field(default_factory=list)
    recipes: tuple[str, ...] = ("scratch", "adapted")


CASES = {
    "variable": Case("msl", ["task.upper=[vo850]"]),
    "region": Case("global", ["data.area=[80,-90,20,30]"], tuple(RECIPES)),
    "resolution": Case("coarse"),
    "step": Case("global", ["task.step=24h"], tuple(RECIPES)),
}


def errors(model: Forecaster, era5: xr.Dataset, init: str) -> str:
    """Return the RMSE of msl and vo850 at `LEAD` hours, as two columns of text.

    A regional model gets its boundary from the data, and is scored inside its rim.
    """
    is_regional = not model.grid.wraps
    forecast = weatherzoo.rollout(model, era5, init, lead=f"{LEAD}h", boundary=is_regional)
    scores = weatherzoo.score(forecast, era5, area=interior(model.grid))
    rmse = scores[scores.lead_hours == LEAD].set_index("variable").rmse
    return f"{rmse[VARIABLE]:9.1f} {1e5 * rmse['vorticity']:9.3f}"


def main(arguments: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--steps", type=int, default=200, help="for each run but the parents")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--parent", help="a trained pangu-tiny, in place of a new global parent")
    options = parser.parse_args(arguments)
    era5 = weatherzoo.open_era5(*options.data)
    if not {VARIABLE, "vorticity"} <= set(era5):
        parser.error("the data must hold mean sea level pressure and vorticity")
    rows, columns = Grid.of(era5).shape
    coarse = regrid(era5, Grid.globe((rows + 1) // 2, columns // 2))

    def train(name: str, settings: list[str], data: xr.Dataset = era5, **keywords: Any) -> Any:
        settings = settings + options.set
        out = options.out / name
        return weatherzoo.train(CONFIG, data, out=out, settings=settings, resume=True, **keywords)

    print(f"{f'RMSE at {LEAD} h':28} {'msl, Pa':>9} {'vo, 1e-5':>9}")
    for name in options.only:
        case = CASES[name]
        parent = options.parent
        if not (parent and case.parent == "global"):
            parent = options.out / f"parent-{case.parent}"
            train(parent.name, PARENTS[case.parent], coarse if case.parent == "coarse" else era5)
        short = [*case.settings, "training.multi_step={}", f"training.steps={options.steps}"]
        runs = {"untrained": [*short, "training.steps=0"]}
        runs |= {recipe: short + RECIPES[recipe] for recipe in case.recipes}
        for recipe, settings in runs.items():
            start = {} if recipe == "scratch" else {"start_from": parent, "adapt": True}
            model = train(f"{name}-{recipe}", settings, **start)
            print(f"{name:12}{recipe:16}", errors(model, era5, options.init), flush=True)


if __name__ == "__main__":
    run(main)
