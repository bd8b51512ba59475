"""Measure what each choice in a preset is worth, by training it with one choice undone at a time.

    python scripts/ablate.py DATA... --out FOLDER --init WHEN [--preset NAME] [--field NAME]
        [--set KEY=VALUE]... [--only NAME...]

Finished runs are kept, and unfinished ones go on. The CPU time is that of this call's training.
"""

import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import weatherzoo
from scripts.experiments import add_preset_and_field, make_parser, run, select_field
from weatherzoo.training.job import train

LEADS = (6, 24, 72)
# For each preset, the settings that undo each of its choices.
VARIANTS = {
    "pangu-tiny": {
        "preset": [],
        "residual": ["model.residual=false"],
        "frames": ["task.frames=1"],
        "clock": ["model.clock=[]"],
        "mean_state": ["model.mean_state=false"],
        "local_start": ["model.local_start=false"],
        "muon": ["optimizer.name=adamw", "optimizer.learning_rate=3e-3"],
        "area_weights": ["loss.area_weights=false"],
        "scale_by_change": ["loss.scale_by_change=false"],
        "roll": ["training.roll=false"],
        "mirror": ["training.mirror=false"],
        "multi_step": ["training.multi_step={}"],
        "average": ["training.average=0"],
    },
    "pangu-small": {
        "preset": [],
        "merge_surface": ["model.merge_surface=false"],
        "relax": ["model.relax=false"],
        "step": ["task.step=6h"],
        "patch": ["model.patch=[8, 4, 4]"],
        "l1": ["loss.name=mse"],
        "multi_step": ["training.multi_step={}"],
        "frames": ["task.frames=2"],
        "augmentation": ["training.roll=true", "training.mirror=true"],
    },
}
for variants in VARIANTS.values():
    variants["another-seed"] = ["training.seed=1"]


def main(arguments: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    add_preset_and_field(parser)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the variants to train")
    options = parser.parse_args(arguments)
    variants = VARIANTS[options.preset]
    names = options.only or list(variants)
    if not set(names) <= set(variants):
        parser.error(f"the variants of {options.preset} are {', '.join(variants)}")

    era5 = weatherzoo.open_era5(*options.data)
    select_field(era5, options.field)  # so that a wrong name is refused before any training
    print(f"{options.field + ' RMSE':16}", *(f"{hours:5} h" for hours in LEADS), "  CPU s")
    for name in names:
        settings, folder = options.set + variants[name], options.out / name
        began = time.process_time()
        model = train(options.preset, options.data, out=folder, settings=settings, resume=True)
        seconds = time.process_time() - began
        scores = weatherzoo.evaluate(
            model, era5, options.init, lead=f"{LEADS[-1]}h", variables=options.field
        )
        rmse = scores.set_index("lead_hours").rmse.reindex(LEADS)  # NaN within the first step
        print(f"{name:16}", *(f"{value:7.1f}" for value in rmse), f"{seconds:7.0f}", flush=True)


if __name__ == "__main__":
    run(main)
