"""The demo: a real forecast from the sample, then both models trained on synthetic data."""

import logging
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecasting.rollouts import rollout
from weatherzoo.plotting.curves import plot_scores
from weatherzoo.plotting.maps import plot_map
from weatherzoo.runtime import netcdf
from weatherzoo.runtime.files import atomic_output, check_output
from weatherzoo.scoring.metrics import score
from weatherzoo.tables.score_rows import field_names
from weatherzoo.training.job import train

log = logging.getLogger(__name__)

SAMPLE_TEST = "2026-02-01/2026-02-05/24h"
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


def run_demo(folder: Path, overwrite: bool = False) -> Iterator[str]:
    """Run the demo's two parts into `folder`, and yield each part's summary when it is done."""
    ends = ".nc", ".png", "-scores.png"
    files = ["synthetic.nc", *(f"{name}{end}" for name in ("real", *MODELS) for end in ends)]
    if not overwrite and any((folder / name).exists() for name in (*MODELS, *files)):
        raise WeatherZooError(f"{folder} holds a demo. Choose another --out, or pass --overwrite.")
    for name in files:
        check_output(folder / name, overwrite)
    yield _forecast_real_weather(folder)
    yield _train_both_models(folder)


def _forecast_real_weather(folder: Path) -> str:
    """Forecast the sample's days with the sample model, and return a summary of the scores."""
    log.info("Forecasting February 2026 from ERA5, with a model trained on the two months before.")
    scores = _verify("sample", "sample", SAMPLE_TEST, "72h", folder / "real")
    days = scores.set_axis(field_names(scores)).loc["msl"].query("lead_hours in (6, 24, 48, 72)")
    table = pd.DataFrame({"pangu-tiny": days.rmse, "persistence": days.persistence_rmse})
    table.index = [f"{hours:g} h" for hours in days.lead_hours]
    return (
        "\nRMSE of sea level pressure in Pa, over five real forecasts:\n"
        f"{table.to_string(float_format='{:.0f}'.format, col_space=8)}\n\n"
        f"The map of the first is {folder / 'real.png'}.\n"
    )


def _train_both_models(folder: Path) -> str:
    """Train and score a tiny Pangu-Weather and FengWu, and return a summary of the scores."""
    log.info("Making a synthetic atmosphere: 69 fields of travelling waves, not real weather.")
    data = folder / "synthetic.nc"
    with atomic_output(data) as draft:
        netcdf.save(synthetic_atmosphere(*GRID, TIMES), draft)
    summary = {}
    for name, sizes in MODELS.items():
        log.info("\nTraining %s.", name)
        settings, run = [*SETTINGS, *sizes, f"training.steps={STEPS}"], folder / name
        train(f"{name}-tiny", data, out=run, settings=settings, device="cpu", overwrite=True)
        scores = _verify(run, data, TEST, LEAD, run, SHOWN)
        day = scores.set_axis(field_names(scores)).query("lead_hours == 24").loc[SHOWN]
        summary[name] = day.rmse
    table = pd.DataFrame(summary | {"persistence": day.persistence_rmse})
    table["units"] = day.variable.map(scores.attrs["units"])
    return (
        "\nRMSE at 24 h on synthetic days that neither model was trained on:\n"
        f"{table.to_string(float_format='{:.2f}'.format, col_space=8)}\n\n"
        f"Checkpoints, forecasts and pictures are in {folder}."
    )


def _verify(
    model: str | Path,
    data: str | Path,
    init: str,
    lead: str,
    stem: Path,
    scored: list[str] | None = None,
) -> pd.DataFrame:
    """Forecast, score and draw into files whose names begin with `stem`, and return the scores."""
    forecast = stem.with_suffix(".nc")
    rollout(model, data, init, lead=lead, out=forecast, overwrite=True).close()
    scores = score(forecast, data, variables=scored)
    plot_map(forecast, data, lead="24h", out=stem.with_suffix(".png"), overwrite=True)
    plot_scores(scores, f"{stem}-scores.png", overwrite=True)
    return scores
