"""Tensors with the published Pangu-Weather's names, and its forward pass straight from them.

Nothing here uses weatherzoo. The sizes are the paper's, but for the grid and the width.
"""

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange

from tests.loading import graphs

HEADS = 2  # at full resolution, and twice as many at half
# The first module and the first graph value of each block.
MODULES = [12, 20, *range(30, 119, 8), 129, 137]
VALUES = [8946, 9053, *sorted([*range(9072, 9673, 120), *range(9179, 9780, 120)]), 9794, 9901]


def make_tensors(shape, dim):
    random = np.random.default_rng(0)
    rows = -(-shape[0] // 4)
    shapes = {
        "/b1/Constant_17": (1, 1, 1, 13, *shape),
        "/b1/Constant_44": (1, 3, 4 * rows, shape[1]),
        "onnx::MatMul_9066": (4 * dim, 2 * dim),
        "onnx::MatMul_9787": (2 * dim, 4 * dim),
        "onnx::MatMul_9788": (dim, dim),
    }
    modules = {1: (dim, 192, 1), 2: (dim, 112, 1), 26: (4 * dim,), 125: (dim,)}
    modules |= {142: (160, 2 * dim, 1), 143: (64, 2 * dim, 1)}
    tables = {}
    for block, (module, value) in enumerate(zip(MODULES, VALUES, strict=True)):
        factor = 2 if 2 <= block < 14 else 1
        width = factor * dim
        modules |= {module + 2: (width,), module + 3: (width,)}
        for bias, weight, inputs, outputs in [
            (module, value, 1, 3),
            (module + 1, value + 5, 1, 1),
            (f"{module + 4}.fc1", value + 6, 1, 4),
            (f"{module + 4}.fc2", value + 7, 4, 1),
        ]:
            shapes[f"onnx::MatMul_{weight}"] = (inputs * width, outputs * width)
            shapes[f"b1.a{bias}.bias"] = (outputs * width,)
        types = 4 * -(-rows // (6 * factor))
        tables[f"onnx::Add_{value + 4}"] = (1, types, factor * HEADS, 2, 2, 6, 6, 23)
    for module, weight in modules.items():
        shapes |= {f"b1.a{module}.weight": weight, f"b1.a{module}.bias": weight[:1]}

    tensors = {name: random.uniform(-0.3, 0.3, size) for name, size in shapes.items()}
    z, y, x = np.indices((2, 6, 12)).reshape(3, -1)
    for name, size in tables.items():
        table = random.uniform(-2, 2, size)
        tensors[name] = table[..., z[:, None], z, y[:, None], y, x[:, None] - x + 11]
    mean, std = graphs.moments(graphs.PANGU_ORDER)
    for values, numbers in (mean, (9, 11, 3292, 3294)), (std, (10, 12, 3291, 3293)):
        upper, surface = values[4:].reshape(5, 13), values[:4].ravel()
        forms = upper.T[::-1, None, None], surface, upper[:, None, :, None, None], values[:4, None]
        tensors |= {f"/b1/Constant_{n}": form for n, form in zip(numbers, forms, strict=True)}
    return {name: np.ascontiguousarray(value, np.float32) for name, value in tensors.items()}


def forward(tensors, state):
    """From and to (69, latitude, longitude), in `graphs.PANGU_ORDER` and physical units."""
    w = {name: torch.from_numpy(value).double() for name, value in tensors.items()}
    mean, std = graphs.moments(graphs.PANGU_ORDER)
    rows = state.shape[1]

    def norm(x, module):
        return F.layer_norm(x, x.shape[-1:], w[f"b1.a{module}.weight"], w[f"b1.a{module}.bias"])

    def convolve(x, module):
        return x @ w[f"b1.a{module}.weight"][..., 0].T + w[f"b1.a{module}.bias"]

    def linear(x, value, bias=None):
        return x @ w[f"onnx::MatMul_{value}"] + (w[f"b1.a{bias}.bias"] if bias else 0)

    def block(x, number):
        module, value, shift = MODULES[number], VALUES[number], np.array([1, 3, 6]) * (number % 2)
        padded = F.pad(x, (0, 0, 0, 0, 0, -x.shape[1] % 6)).roll(tuple(-shift), (0, 1, 2))
        z, y, _ = np.indices(padded.shape[:3])
        side = 2 * (z >= len(z) - shift[0]) + (y >= y.shape[1] - shift[1])
        cut = "(Z z) (Y y) (X x) c -> X (Z Y) (z y x) c"
        side = rearrange(torch.from_numpy(side[..., None]), cut, z=2, y=6, x=12)
        qkv = linear(rearrange(padded, cut, z=2, y=6, x=12), value, module)
        bias = w[f"onnx::Add_{value + 4}"]
        q, k, v = rearrange(qkv, "X T n (p h c) -> p X T h n c", p=3, h=bias.shape[2])
        logits = q @ k.mT / q.shape[-1] ** 0.5 + bias - 100 * (side != side.mT)[:, :, None]
        join = "X (Z Y) h (z y x) c -> (Z z) (Y y) (X x) (h c)"
        mixed = rearrange(logits.softmax(-1) @ v, join, Z=4, z=2, y=6)
        mixed = mixed.roll(tuple(shift), (0, 1, 2))[:, : x.shape[1]]
        x = x + norm(linear(mixed, value + 5, module + 1), module + 2)
        hidden = F.gelu(linear(x, value + 6, f"{module + 4}.fc1"))
        return x + norm(linear(hidden, value + 7, f"{module + 4}.fc2"), module + 3)

    x = torch.from_numpy((state - mean) / std).double()
    upper = torch.cat([x[4:].unflatten(0, (5, 13)), w["/b1/Constant_17"][0, 0]])
    upper = F.pad(upper, (0, 0, 0, -rows % 4, 0, 1))
    upper = rearrange(upper, "v (Z z) (Y y) (X x) -> Z Y X (v z y x)", z=2, y=4, x=4)
    surface = torch.cat([F.pad(x[:4], (0, 0, 0, -rows % 4)), w["/b1/Constant_44"][0]])
    surface = rearrange(surface, "v (Y y) (X x) -> 1 Y X (v y x)", y=4, x=4)
    x = skip = block(block(torch.cat([convolve(surface, 2), convolve(upper, 1)]), 0), 1)
    x = F.pad(x, (0, 0, 0, 0, 0, x.shape[1] % 2))
    x = linear(norm(rearrange(x, "Z (Y y) (X x) c -> Z Y X (y x c)", y=2, x=2), 26), 9066)
    for number in range(2, 14):
        x = block(x, number)
    x = rearrange(linear(x, 9787), "Z Y X (y x c) -> Z (Y y) (X x) c", y=2, x=2)
    x = linear(norm(x[:, : skip.shape[1]], 125), 9788)
    x = torch.cat([skip, block(block(x, 14), 15)], -1)
    surface = rearrange(convolve(x[0], 143), "Y X (v y x) -> v (Y y) (X x)", y=4, x=4)
    upper = rearrange(convolve(x[1:], 142), "Z Y X (v z y x) -> v (Z z) (Y y) (X x)", z=2, y=4, x=4)
    return torch.cat([surface, upper[:, :13].flatten(0, 1)])[:, :rows].numpy() * std + mean
