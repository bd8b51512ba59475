"""`weatherzoo.doctor`: which checks run on a device, and in what order."""

import logging
import time
from functools import partial
from os import PathLike

import torch

from weatherzoo.arguments import Sources
from weatherzoo.checkup.agreement import check_compiled_agrees, check_precision_agrees
from weatherzoo.checkup.isolation import Check, run_isolated
from weatherzoo.checkup.machine import device_rows, version_rows
from weatherzoo.checkup.reference import Comparison
from weatherzoo.checkup.report import Report, failure
from weatherzoo.checkup.speed import time_forecast_step, timing_grid
from weatherzoo.errors import WeatherZooError
from weatherzoo.keywords import checks_keywords
from weatherzoo.runtime.devices import PRECISIONS, is_native

log = logging.getLogger(__name__)

BUDGET_SECONDS = 100  # which leaves time to start Python within the two minutes


@checks_keywords
def doctor(
    device: str | torch.device = "auto",
    *,
    model: str | PathLike[str] | None = None,
    data: Sources | None = None,
    reference: Sources | None = None,
) -> Report:
    """Check within two minutes that weatherzoo computes the right values on this machine.

    Small networks run on the device in each precision and compiled, and are compared with float64
    on the CPU. A step of Pangu-Weather is timed. All this happens in a child process, so it changes
    neither the caller's random state nor its GPU memory, and a crash only fails a row.

    Args:
        device: The device to check: "auto", "cpu", "cuda", "cuda:N" or "mps".
        model: A model's path or name. One forecast is made with it in float32, and compared with
            `reference` channel by channel. That takes as long as it needs, beyond the two minutes.
        data: The initial states for that forecast, in any form that `open_era5` takes. For
            "pangu-weather-24h" and "pangu-weather-6h", the default is WeatherBench 2's ERA5.
        reference: A forecast that was made from `data` with the same weights, on the model's grid.
            For those two models, the default is Google's run of the official code.

    Returns:
        A report that prints as a table. `report.passed` is false if any row failed. `report.rows`
        has each row by its name, with its `result`, `note`, relative `error` and `limit`,
        `milliseconds` and `peak_gb` (10⁹ bytes).

    Raises:
        WeatherZooError: If the device is absent, or the model, data and reference do not fit.
    """
    if model is None and (data is not None or reference is not None):
        raise WeatherZooError("--data and --reference are for comparing a forecast. Add --model.")
    chosen, about_device = device_rows(device)
    comparison = None if model is None else Comparison.plan(model, data, reference)
    report = Report(version_rows() | about_device)
    if chosen is None:
        return report

    log.info("Checking %s, which takes up to two minutes.", chosen)
    report.rows |= run_isolated(device_checks(chosen), time.monotonic() + BUDGET_SECONDS)
    if comparison is not None:
        try:
            report.rows |= comparison.run(device)
        except Exception as error:  # the other rows belong in the report of this failure
            report.rows["forecast"] = failure(error)
    return report


def device_checks(device: torch.device) -> list[Check]:
    """List the checks of a device, the most important first, since the last may run out of time."""
    checks = [
        Check(f"{precision} against the CPU", partial(check_precision_agrees, device, precision))
        for precision in PRECISIONS
    ]
    # A GPU's user would choose the fastest precision that it has. Elsewhere float32 is the rule.
    precisions = ["float32"]
    if device.type == "cuda":
        precisions = [name for name in reversed(PRECISIONS) if is_native(name, device)]
    step = "Pangu-Weather step at {} × {}".format(*timing_grid(device))

    def timing(precision: str, compile: bool = False) -> Check:
        name = f"{step}, {precision}, compiled" if compile else f"{step}, {precision}"
        return Check(name, partial(time_forecast_step, device, precision, compile), True)

    def compiled(precision: str) -> Check:
        name = f"compiled {precision} against the CPU"
        return Check(name, partial(check_compiled_agrees, device, precision), True)

    checks += map(timing, precisions)
    checks += map(compiled, precisions[:2])
    if device.type == "cuda":
        checks.append(timing(precisions[0], compile=True))
    return checks
