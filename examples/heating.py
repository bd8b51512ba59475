"""Heat a mean state steadily, and map the response.  python examples/heating.py

This follows Hakim and Masanam (2024). A model does not leave a mean state at rest, so its own drift
is subtracted at every step, and all that remains is the response. `sample` has no temperature, so
here the heating is the fall in pressure that it causes. With Pangu-Weather, name the field t500 and
give it in K a day.
"""

from functools import partial

import numpy as np
import torch
import xarray as xr

import weatherzoo

INIT, STEPS = np.datetime64("2026-02-01T06"), 12


def main() -> None:
    model, era5 = weatherzoo.load("sample"), weatherzoo.open_era5("sample")
    mean = era5.mean("time").expand_dims(time=[INIT - np.timedelta64(6, "h"), INIT])
    rest, _ = model.inputs(mean, INIT)

    def without_drift(state: torch.Tensor, time: np.ndarray) -> torch.Tensor:
        """Subtract the mean state's drift over this step, which depends on the time of day."""
        return state - model(rest, time - np.timedelta64(6, "h")) + rest[:, -1]

    east = (era5.longitude - 160) * np.cos(np.deg2rad(era5.latitude))
    bell = np.exp(-(east**2 + (era5.latitude - 35) ** 2) / 2 / 7**2)
    heating = xr.Dataset({"msl": (-0.5 * bell).assign_attrs(units="hPa/day")})

    rollout = partial(weatherzoo.rollout, model, mean, INIT, lead=f"{6 * STEPS}h")
    control = rollout(intervene=without_drift)
    heated = rollout(intervene=without_drift, tendency=heating)
    for name, run in {"control": control, "heated": heated}.items():
        pressure = run.mean_sea_level_pressure
        print(f"{name}: moves by up to {float(abs(pressure - pressure[:, 0]).max()):.1f} Pa")
    weatherzoo.plot_map(
        heated, minus=control, area="75,110,5,280", out="heating.png", overwrite=True
    )


if __name__ == "__main__":
    main()
