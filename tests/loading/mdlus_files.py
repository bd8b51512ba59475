"""PhysicsNeMo's files, and a call of its models."""

import io
import json
import zipfile

import torch


def run(model, x):
    with torch.no_grad():
        return torch.cat([part.flatten(1, -3) for part in model.eval()(x)], 1)


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_mdlus(path, state, name="Pangu", **arguments):
    weights = io.BytesIO()
    torch.save(state, weights)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model.pt", weights.getvalue())
        archive.writestr("args.json", json.dumps({"__name__": name, "__args__": arguments}))
    return path
