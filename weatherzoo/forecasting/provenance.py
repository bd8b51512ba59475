"""A forecast's record of how it was made: its models, its initial state and what was added."""

import xarray as xr

from weatherzoo.data.summary import origin_of
from weatherzoo.forecasting.inputs import Inputs
from weatherzoo.forecasting.members import Members
from weatherzoo.forecasting.rim import interior


def provenance(data: xr.Dataset, inputs: Inputs, members: Members) -> dict[str, str]:
    models = inputs.models
    attrs = {
        "model": "; ".join(model.description for model in models.all),
        "initial_state": origin_of(data),
        "synthetic": data.attrs.get("synthetic", ""),
        "perturbations": members.describe(),
        "persisted": ", ".join(inputs.persisted),
    }
    if any(models.checkpoints):
        attrs["checkpoint"] = "; ".join(file or "none" for file in models.checkpoints)
    if inputs.boundary:
        attrs["boundary"] = "The rim of the grid was taken from the data at every step."
        attrs["boundary_interior"] = interior(models.first.grid)
    return {name: text for name, text in attrs.items() if text}
