"""A second implementation of the released FengWu, which imports nothing from the package.

It rolls, cuts and masks in the plain way, and stores every score. Its tensors have the names of
the authors' checkpoints, and the tracing exporter turns it into stand-ins for the released files.
"""

import random
import warnings
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from torch import nn


@dataclass(frozen=True)
class Sizes:
    """The defaults are tiny. `groups` are the channels of the surface and of each variable."""

    grid: tuple = (17, 32)
    groups: tuple = (2, 3, 3)
    frames: int = 2
    dim: int = 8
    depths: tuple = (1, 2)
    heads: tuple = (1, 2)
    fuser_dim: int = 24
    fuser_depths: tuple = (1, 2)  # the first group attends over the whole grid
    fuser_heads: int = 3
    window: tuple = (2, 4)
    # Departures from the released network.
    masks_longitude: bool = False
    flat_angles: bool = False  # stored as (token, pair), which does not show the window
    reverse_join: bool = False


RELEASED = Sizes(
    (721, 1440), (4, *[13] * 5), 2, 96, (2, 2, 2), (3, 6, 6), 1152, (4, 4, 4), 6, (6, 12)
)


def holder(**parts):
    module = nn.Module()
    for name, part in parts.items():
        setattr(module, name, nn.ModuleList(part) if isinstance(part, list) else part)
    return module


def norm(width):
    return nn.LayerNorm(width, eps=1e-6)


def table(tokens, width):
    return nn.Parameter(torch.zeros(1, tokens[0] * tokens[1], width))


class Attention(nn.Module):
    def __init__(self, width, heads, window, shifts, sizes):
        super().__init__()
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.heads, self.size, self.window, self.sizes = heads, width // heads, window, sizes
        self.shift = (window[0] // 2, window[1] // 2) if shifts else None
        quarter = self.size // 4
        angles = np.indices(window)[..., None] * 10000.0 ** (-np.arange(quarter) / quarter)
        angles = angles.reshape(2, -1, quarter) if sizes.flat_angles else angles
        self.waves = [[torch.tensor(wave(one)) for wave in (np.cos, np.sin)] for one in angles]

    def turn(self, x):
        shape, (by_row, by_column) = x.shape, self.waves
        a, b, c, e = x.reshape(-1, *by_row[0].shape[:-1], self.size).split(self.size // 4, -1)
        (a, c), (b, e) = (
            (first * cos.to(x) - second * sin.to(x), second * cos.to(x) + first * sin.to(x))
            for first, second, (cos, sin) in ((a, c, by_row), (b, e, by_column))
        )
        return torch.cat([a, b, c, e], -1).reshape(shape)

    def cut(self, x):
        """(batch, row, column, width) -> (batch, window, token, width)."""
        (batch, rows, columns, width), (high, wide) = x.shape, self.window
        x = x.reshape(batch, rows // high, high, columns // wide, wide, width).transpose(2, 3)
        return x.reshape(batch, -1, high * wide, width)

    def mask(self, x):
        band = torch.zeros(1, x.shape[1], x.shape[2], 1)
        band[:, -self.shift[0] :] = 1
        if self.sizes.masks_longitude:
            band[:, :, -self.shift[1] :] += 2
        band = self.cut(band)[0]
        apart = band != band.transpose(1, 2)
        return torch.zeros(apart.shape).masked_fill(apart, -torch.inf).to(x)[:, None]

    def forward(self, x):
        (batch, rows, columns, width), (high, wide) = x.shape, self.window
        rolled = x.roll((-self.shift[0], -self.shift[1]), (1, 2)) if self.shift else x
        qkv = self.qkv(self.cut(rolled)).reshape(batch, -1, high * wide, 3, self.heads, self.size)
        query, key, value = qkv.permute(3, 0, 1, 4, 2, 5).unbind(0)
        out = self.mix(self.turn(query) * self.size**-0.5, self.turn(key), value, x)
        out = out.transpose(2, 3).reshape(batch, rows // high, columns // wide, high, wide, width)
        out = out.transpose(2, 3).reshape(x.shape)
        return self.proj(out.roll(self.shift, (1, 2)) if self.shift else out)

    def mix(self, query, key, value, x):
        scores = query @ key.transpose(-1, -2)
        return (scores + self.mask(x) if self.shift else scores).softmax(-1) @ value


class Block(nn.Module):
    def __init__(self, width, *attention):
        super().__init__()
        self.norm, self.attn, self.norm2 = norm(width), Attention(width, *attention), norm(width)
        self.mlp = holder(fc1=nn.Linear(width, 4 * width), fc2=nn.Linear(4 * width, width))

    def forward(self, x):
        x = x + self.attn(self.norm(x))
        return x + self.mlp.fc2(F.gelu(self.mlp.fc1(self.norm2(x))))


def stage(width, heads, depth, sizes, whole_grid=None):
    window = whole_grid or sizes.window
    shifts = [number % 2 and not whole_grid for number in range(depth)]
    return holder(blocks=nn.Sequential(*(Block(width, heads, window, s, sizes) for s in shifts)))


class Encoder(nn.Module):
    def __init__(self, channels, tokens, sizes):
        super().__init__()
        self.patch_embed = holder(proj=nn.Conv2d(channels, sizes.dim, (3, 2), 2))
        self.absolute_pos_embed, self.layers = table(tokens, sizes.dim), nn.ModuleList()
        for number, (heads, depth) in enumerate(zip(sizes.heads, sizes.depths, strict=True)):
            width = sizes.dim * 2**number
            self.layers.append(stage(width, heads, depth, sizes))
            if number:
                reduction = nn.Linear(2 * width, width, bias=False)
                self.layers[-1].downsample = holder(norm=norm(2 * width), reduction=reduction)
        self.norm = norm(width)

    def forward(self, maps):
        grid = self.patch_embed.proj(maps)
        x = grid.flatten(2).transpose(1, 2) + self.absolute_pos_embed
        x, kept = x.reshape(grid.shape[0], grid.shape[2], grid.shape[3], -1), []
        for layer in self.layers:
            if kept:
                x = torch.cat([x[:, row::2, column::2] for column in (0, 1) for row in (0, 1)], -1)
                x = layer.downsample.reduction(layer.downsample.norm(x))
            x = layer.blocks(x)
            kept.append(x)
        return self.norm(x), kept


class Decoder(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.layers_up, self.concat_back_dim = nn.ModuleList(), nn.ModuleList()
        for number in reversed(range(len(sizes.depths))):
            width = sizes.dim * 2**number
            self.concat_back_dim.append(nn.Linear(2 * width, width))
            self.layers_up.append(stage(width, sizes.heads[number], sizes.depths[number], sizes))
            if number:
                expand = nn.Linear(width, 2 * width, bias=False)
                self.layers_up[-1].upsample = holder(expand=expand, norm=norm(width // 2))
        self.norm_up = norm(sizes.dim)

    def forward(self, x, kept):
        for join, layer, skip in zip(self.concat_back_dim, self.layers_up, kept[::-1], strict=True):
            x = layer.blocks(join(torch.cat([x, skip], -1)))
            if hasattr(layer, "upsample"):
                batch, rows, columns, _ = x.shape
                x = layer.upsample.expand(x).reshape(batch, rows, columns, 2, 2, -1).transpose(2, 3)
                x = layer.upsample.norm(x.reshape(batch, 2 * rows, 2 * columns, -1))
        return self.norm_up(x)


class PlainFengWu(nn.Module):
    """(batch, frames × channel, lat, lon) -> all the means, and then all the log-variances."""

    def __init__(self, sizes):
        super().__init__()
        self.sizes, scale = sizes, 2 ** (len(sizes.depths) - 1)
        tokens = sizes.grid[0] // 2, sizes.grid[1] // 2
        coarse = tokens[0] // scale, tokens[1] // scale
        joined, width = len(sizes.groups) * sizes.dim * scale, sizes.fuser_dim
        self.enc = holder(
            enc_list=[Encoder(sizes.frames * size, tokens, sizes) for size in sizes.groups],
            proj=nn.Linear(joined, width),
        )
        self.net = holder(
            pos_embed=table(coarse, width),
            layers=[
                stage(width, sizes.fuser_heads, depth, sizes, None if number else coarse)
                for number, depth in enumerate(sizes.fuser_depths)
            ],
        )
        self.dec = holder(
            proj=nn.Linear(width, joined),
            dec_list=[Decoder(sizes) for _ in sizes.groups],
            final_proj_list=[
                nn.ConvTranspose2d(sizes.dim, 2 * size, (3, 2), 2) for size in sizes.groups
            ],
        )

    def forward(self, maps):
        groups, order = len(self.sizes.groups), -1 if self.sizes.reverse_join else 1
        parts = maps.split(self.sizes.groups * self.sizes.frames, 1)
        encoded = [
            encoder(torch.cat(parts[number::groups], 1))
            for number, encoder in enumerate(self.enc.enc_list)
        ]
        x = self.enc.proj(torch.cat([tokens for tokens, _ in encoded[::order]], -1))
        x = (x.flatten(1, 2) + self.net.pos_embed).reshape(x.shape)
        for layer in self.net.layers:
            x = layer.blocks(x)
        shares = self.dec.proj(x).split(self.dec.proj.out_features // groups, -1)[::order]
        means, variances = [], []
        for number, (_, kept) in enumerate(encoded):
            tokens = self.dec.dec_list[number](shares[number], kept)
            out = self.dec.final_proj_list[number](tokens.permute(0, 3, 1, 2))
            means.append(out[:, : out.shape[1] // 2])
            variances.append(out[:, out.shape[1] // 2 :])
        return torch.cat(means + variances, 1)


def make(sizes):
    """With seeded weights that are all different, and large enough that each of them matters."""
    torch.manual_seed(0)
    network = PlainFengWu(sizes).eval().requires_grad_(False)
    for name, parameter in network.named_parameters():
        if parameter.ndim == 2:
            parameter.normal_(0, parameter.shape[1] ** -0.5)
        else:
            parameter.normal_(float("norm" in name and name.endswith("weight")), 0.2)
    return network


def example(sizes, batch=1):
    shape = batch, sizes.frames * sum(sizes.groups), *sizes.grid
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


def export(network, path, opset=13, **options):
    """Write a stand-in for a released file, by the tracing exporter."""
    ports = {"input_names": ["input"], "output_names": ["output"], "opset_version": opset}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(network, example(network.sizes), path, dynamo=False, **ports, **options)
    return path


def scramble(source, path):
    """Give every value and node a meaningless name, and shuffle the nodes and the weights."""
    model, draw = onnx.load(source), random.Random(0)
    graph = model.graph
    values = [one.name for one in graph.initializer] + [v for n in graph.node for v in n.output]
    names = dict(zip(values, map(str, draw.sample(range(len(values)), len(values))), strict=True))
    names["output"] = "output"
    for tensor in graph.initializer:
        tensor.name = names[tensor.name]
    for node in graph.node:
        node.name = ""
        node.input[:] = [names.get(one, one) for one in node.input]
        node.output[:] = [names[one] for one in node.output]
    del graph.value_info[:]
    for items in graph.node, graph.initializer:
        items.sort(key=lambda _: draw.random())
    onnx.save(model, path)
    return path


def simplify(source, path):
    """Fold shapes, masks and angles into weights, merge equal ones, and fuse what will fuse."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    onnxruntime.InferenceSession(source, options)
    return path
