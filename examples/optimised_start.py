"""Could February's storm have been forecast?  python examples/optimised_start.py

After Vonich and Hakim (2024): 4D-Var finds a small change to the initial state with which the
model makes the storm. The change is fitted to the outcome, so this shows no skill in forecasting.
"""

import matplotlib.pyplot as plt

import weatherzoo

INIT, STEPS, BOX = "2026-02-04T18", 12, "60,290,30,335"


def main() -> None:
    model, era5, lead = weatherzoo.load("sample"), weatherzoo.open_era5("sample"), f"{6 * STEPS}h"
    optimised = weatherzoo.assimilate(
        model, era5, INIT, observations=era5, window=lead, variables="msl", area=BOX, progress=True
    )
    figure, panels = plt.subplots(2, 2, figsize=(11, 8), layout="constrained")
    starts = {"ERA5": era5, "4D-Var": optimised}
    for axes, (name, data) in zip(panels[0], starts.items(), strict=True):
        forecast = weatherzoo.rollout(model, data, INIT, lead=lead)
        rmse = weatherzoo.score(forecast, era5, variables="msl", area=BOX).rmse.iloc[-1]
        print(title := f"From {name}: {rmse:.0f} Pa at {lead}")
        weatherzoo.plot_map(forecast, area=BOX, limits=(952, 1032), title=title, axes=axes)
    outcome = era5.sel(time=optimised.time[-1:])
    weatherzoo.plot_map(outcome, area=BOX, limits=(952, 1032), title="ERA5", axes=panels[1, 0])
    weatherzoo.plot_map(
        optimised,
        minus=era5,
        init=INIT,
        area="75,220,5,340",
        title="The change",
        axes=panels[1, 1],
    )
    increment = (optimised - era5).mean_sea_level_pressure.sel(time=slice(INIT))
    print(f"The largest change: {float(abs(increment).max()):.0f} Pa")
    figure.savefig("optimised_start.png", dpi=110)


if __name__ == "__main__":
    main()
