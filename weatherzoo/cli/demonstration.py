"""The whole job in miniature, on a synthetic atmosphere: train, roll out, score and draw."""

import logging
from pathlib import Path

import pandas as pd

from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.scores.metrics import score
from weatherzoo.evaluation.scores.tables import field_names
from weatherzoo.forecasting import rollout
from weatherzoo.loading.opening import load
from weatherzoo.plotting.curves import plot_scores
from weatherzoo.plotting.maps import draw_maps
from weatherzoo.plotting.scenes import read_scenes
from weatherzoo.runtime.files import atomic_output, check_output
from weatherzoo.training.config.reading import load_config
from weatherzoo.training.loop import train

log = logging.getLogger(__name__)

GRID = 25, 48
TIMES = 244  # to the end of 2020-03-01
TEST = "2020-02-22/2020-02-28/48h"
SETTINGS = (
    "data.train=2020-01-01/2020-02-17",
    "data.valid=2020-02-18/2020-02-20",
    "task.frames=1",
    "model.mlp_ratio=2",
    "model.window=[2,3,4]",
    "model.clock=[]",
    "optimizer.learning_rate=5e-3",
    "training.batch_size=2",
    "training.checkpoint_every=1000",
    "training.multi_step={}",
    "training.average=0",
)
MODELS = {
    "pangu": (
        "model.dim=32",
        "model.patch=[4,3,3]",
        "model.depths=[1,1,1,2]",
        "model.heads=[1,2,2,1]",
    ),
    "fengwu": ("model.dim=32", "model.patch=[3,3]", "model.depths=[1,1,2]", "model.heads=[1,2]"),
}
STEPS = 300
LEAD = "48h"
SHOWN = ["z500", "t850", "msl", "t2m"]


def run_demo(folder: Path, overwrite: bool = False) -> str:
    """Leave everything in `folder`, and return a summary of the scores."""
    data = folder / "synthetic.nc"
    files = [f"{name}{end}" for name in MODELS for end in (".nc", ".png", "-scores.png")]
    if not overwrite and any((folder / name).exists() for name in (data.name, *MODELS, *files)):
        raise WeatherZooError(f"{folder} holds a demo. Choose another --out, or pass --overwrite.")
    for name in (data.name, *files):
        check_output(folder / name, overwrite)

    log.info("Making a synthetic atmosphere: 69 fields of travelling waves, not real weather.")
    with atomic_output(data) as draft:
        synthetic_atmosphere(*GRID, TIMES).to_netcdf(draft)
    summary = {}
    for name, sizes in MODELS.items():
        log.info("\nTraining %s.", name)
        config = load_config(f"{name}-tiny", [*SETTINGS, *sizes, f"training.steps={STEPS}"], [data])
        train(config, folder / name, device="cpu", overwrite=overwrite)
        forecast = folder / f"{name}.nc"
        rollout(
            load(folder / name), data, TEST, lead=LEAD, out=forecast, overwrite=overwrite
        ).close()
        scores = score(forecast, data)
        plot_scores(scores, folder / f"{name}-scores.png")
        scenes = read_scenes(forecast, [data], variable="msl", lead="24h")
        draw_maps(scenes, folder / f"{name}.png")
        day = scores.set_axis(field_names(scores)).query("lead_hours == 24").loc[SHOWN]
        summary[name] = day.rmse
    table = pd.DataFrame(summary | {"persistence": day.persistence_rmse})
    table["units"] = day.variable.map(scores.attrs["units"])
    return (
        "\nRMSE at 24 h on synthetic days that neither model was trained on:\n"
        f"{table.to_string(float_format='{:.2f}'.format, col_space=8)}\n\n"
        f"Checkpoints, forecasts and pictures are in {folder}. Start with {folder / 'pangu.png'}."
    )
