"""What does London's pressure tomorrow depend on today?  python examples/sensitivity.py

Much of it lies upwind, over the Atlantic. PhysicsNeMo's mask cuts the globe open at Greenwich, so
under it the same weights cannot see any of that.
"""

import matplotlib.pyplot as plt
import torch
import xarray as xr

import weatherzoo

LATITUDE, LONGITUDE = 52.5, 0.0  # the grid point nearest London
INIT, STEPS = "2026-02-01/2026-02-08/24h", 4


def sensitivity(model: weatherzoo.Forecaster) -> xr.DataArray:
    """Map the mean absolute gradient of London's forecast pressure to the initial pressure."""
    state, time = model.inputs("sample", INIT)
    *_, tomorrow = model.unroll(state.requires_grad_(), time, steps=STEPS)
    row, column = model.grid.latitude.index(LATITUDE), model.grid.longitude.index(LONGITUDE)
    london = tomorrow[:, model.task.names.index("msl"), row, column]
    (gradient,) = torch.autograd.grad(london.sum(), state)
    pressure = model.to_dataset(gradient).mean_sea_level_pressure
    return abs(pressure.sum("frame")).mean("batch").rename("Pa per Pa")


def main() -> None:
    model = weatherzoo.load("sample")
    maps = {
        "weatherzoo's mask": sensitivity(model),
        "PhysicsNeMo's mask": sensitivity(model.with_legacy_mask()),
    }
    figure, panels = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
    for axes, (title, field) in zip(panels, maps.items(), strict=True):
        weatherzoo.plot_map(
            field, area="75,-70,25,40", title=title, colours="Oranges", limits=(0, 0.08), axes=axes
        )
        axes.plot(LONGITUDE, LATITUDE, "k*", markersize=10)
    figure.suptitle("Sensitivity of London's pressure at 24 h to the initial pressure")
    figure.savefig("sensitivity.png", dpi=110)
    print("Wrote sensitivity.png.")


if __name__ == "__main__":
    main()
