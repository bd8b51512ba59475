"""What each training option is worth: pangu-tiny, and the same with one option off at a time.

    python scripts/ablate.py DATA... --out FOLDER --init WHEN [--set KEY=VALUE]... [--only NAME...]

Finished runs are kept, and unfinished ones go on.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import weatherzoo
from scripts.experiments import PRESET, VARIABLE, make_parser, run
from weatherzoo.training.job import train

LEADS = (6, 24, 72)
VARIANTS = {
    "preset": [],
    "another-seed": ["training.seed=1"],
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
}


def main(arguments: list[str] | None = None) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    options = parser.parse_args(arguments)

    era5 = weatherzoo.open_era5(*options.data)
    if VARIABLE not in era5:
        parser.error("the data must hold mean sea level pressure")
    print(f"{'msl RMSE in Pa':16}", *(f"{hours:5} h" for hours in LEADS))
    for name in options.only:
        settings = options.set + VARIANTS[name]
        model = train(PRESET, options.data, out=options.out / name, settings=settings, resume=True)
        forecast = weatherzoo.rollout(model, era5, options.init, lead=f"{LEADS[-1]}h")
        scores = weatherzoo.score(forecast[[VARIABLE]], era5).set_index("lead_hours")
        print(f"{name:16}", *(f"{scores.rmse[hours]:7.1f}" for hours in LEADS), flush=True)


if __name__ == "__main__":
    run(main)
