"""Outputs of PhysicsNeMo 2.3.0 itself, for weights that follow from their names.

To make the fixture again, run this file with a Python that has `nvidia-physicsnemo`. It imports
nothing from the package.
"""

import json
import zlib
from pathlib import Path

import numpy as np
import torch

FIXTURE = Path(__file__).parent / "fixtures/physicsnemo_outputs.npz"
# Patches and windows both need padding on this grid, and every stage has several windows.
SIZES = {"img_size": (45, 120), "embed_dim": 8, "num_heads": (2, 4, 4, 2)}
ARGUMENTS = {"Pangu": SIZES, "Fengwu": SIZES | {"pressure_level": 2}}
CHANNELS = {"Pangu": 72, "Fengwu": 14}


def draw(name, shape):
    # NumPy promises never to change the stream of `RandomState`.
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if name.endswith("weight"):
        values = 1 + values / 4 if len(shape) == 1 else values / np.prod(shape[1:]) ** 0.5
    return torch.from_numpy(values).float()


def weights(shapes):
    return {name: draw(name, shape) for name, shape in shapes.items()}


@torch.no_grad()
def sample_of_output(model, kind):
    parts = model.eval()(draw("input", (1, CHANNELS[kind], *SIZES["img_size"])))
    return torch.cat([part.flatten() for part in parts])[::97].numpy()


if __name__ == "__main__":
    from physicsnemo.models.fengwu import Fengwu
    from physicsnemo.models.pangu import Pangu

    arrays = {}
    for kind, model_class in {"Pangu": Pangu, "Fengwu": Fengwu}.items():
        model = model_class(**ARGUMENTS[kind])
        shapes = {name: tuple(tensor.shape) for name, tensor in model.named_parameters()}
        model.load_state_dict(weights(shapes), strict=False)
        arrays |= {kind: sample_of_output(model, kind), f"{kind} shapes": json.dumps(shapes)}
    np.savez_compressed(FIXTURE, **arrays)
