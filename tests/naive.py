"""Earth attention in float64, one pair of tokens at a time.

This module imports nothing from the package, and is slow and plain on purpose: the tests and the
golden tensors are checked against it.
"""

import itertools
import math

import torch


def _bounded_window(position, size, window, shift):
    """The window that holds a position on an axis with ends: (its type, its members' places)."""
    padded = math.ceil(size / window) * window
    # Shifted borders fall at shift, shift + window, ...; the stub before them ends the roll.
    first = position - (position - shift) % window
    members = {p: p - first for p in range(first, first + window) if 0 <= p < size}
    return (position - shift) % padded // window, members


def _wrapping_window(position, size, window, shift):
    """The same for a global longitude, whose first window starts at or before column 0."""
    start = shift - window if shift else 0
    first = start + (position - start) % size // window * window
    return 0, {(first + place) % size: place for place in range(min(window, size))}


def neighbours(token, resolution, window, shift, wrap):
    """The token's window type, and the tokens that it may attend to, with their places."""
    kind, axes = 0, []
    for axis, along in enumerate(zip(token, resolution, window, shift, strict=True)):
        is_longitude = axis == len(token) - 1
        number, members = (_wrapping_window if is_longitude and wrap else _bounded_window)(*along)
        if not is_longitude:
            kind = kind * math.ceil(resolution[axis] / window[axis]) + number
        axes.append(members)
    return kind, {
        key: tuple(members[p] for members, p in zip(axes, key, strict=True))
        for key in itertools.product(*axes)
    }


def bias_row(query, key, window):
    (zq, hq, wq), (zk, hk, wk) = ((0, *place)[-3:] for place in (query, key))
    depth, height, width = (1, *window)[-3:]
    offsets = 2 * width - 1
    return (
        height**2 * offsets * (zq + depth * zk) + offsets * (hq + height * hk) + wq - wk + width - 1
    )


def rotary_logits(query, keys, place, places):
    """(batch, head, d) and (batch, key, head, d) -> (batch, key, head), by complex numbers."""
    quarter = query.shape[-1] // 4
    rates = [10_000 ** (-i / quarter) for i in range(quarter)]
    angles = [[(key[at] - place[at]) * rate for at in (0, 1) for rate in rates] for key in places]
    turns = torch.exp(1j * query.new_tensor(angles))[:, None]
    query, keys = (torch.complex(*x.chunk(2, -1)) for x in (query, keys))
    return (query[:, None].conj() * keys * turns).real.sum(-1)


def attention(x, weights, window, shift, wrap, rotary_heads=None):
    """`weights` is the layer's state dict. A rotary layer has no table to tell its heads."""
    weights = {name: tensor.double() for name, tensor in weights.items()}
    resolution, heads = x.shape[1:-1], rotary_heads or weights["bias_table"].shape[1]
    qkv = x.double() @ weights["qkv.weight"].T + weights["qkv.bias"]
    queries, keys, values = qkv.flatten(1, -2).unflatten(-1, (3, heads, -1)).unbind(2)
    tokens = {t: at for at, t in enumerate(itertools.product(*map(range, resolution)))}
    mixed, scale = [], math.sqrt(keys.shape[-1])
    for token, at in tokens.items():
        kind, places = neighbours(token, resolution, window, shift, wrap)
        others = [tokens[key] for key in places]
        if rotary_heads:
            pairs = places[token], places.values()
            logits = rotary_logits(queries[:, at], keys[:, others], *pairs) / scale
        else:
            rows = [bias_row(places[token], place, window) for place in places.values()]
            logits = (queries[:, at, None] * keys[:, others]).sum(-1) / scale
            logits = logits + weights["bias_table"][kind][:, rows].T
        mixed.append((logits.softmax(1)[..., None] * values[:, others]).sum(1))
    return torch.stack(mixed, 1).view(x.shape) @ weights["out.weight"].T + weights["out.bias"]


def block(x, weights, window, shift, wrap, rotary_heads=None, epsilon=1e-5):
    """A whole block, with the norm before each branch. `weights` is the block's state dict."""

    def norm(x, name):
        centred = x - x.mean(-1, keepdim=True)
        unit = centred / (centred.square().mean(-1, keepdim=True) + epsilon).sqrt()
        return unit * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    inner = {name.removeprefix("attention."): tensor for name, tensor in weights.items()}
    x = x + attention(norm(x, "attention_norm"), inner, window, shift, wrap, rotary_heads)
    hidden = linear(norm(x, "mlp_norm"), "mlp_in")
    return x + linear(hidden * (1 + torch.erf(hidden / math.sqrt(2))) / 2, "mlp_out")
