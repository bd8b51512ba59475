"""The kernel's programs as one PyTorch operator, which a compiled graph can call."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from weatherzoo.layers.conventions import SOFT_MASK
from weatherzoo.layers.tuning.kernel.tables import from_text, tables_of
from weatherzoo.layers.windows import WindowLayout

ALIGNMENT = 16  # bytes


@torch.library.custom_op("weatherzoo::earth_attention", mutates_args=())
def earth_attention(qkv: Tensor, table: Tensor, layout: str) -> tuple[Tensor, Tensor]:
    """Attend within all the windows of a layout, which is given by `tables.as_text`.

    `qkv` is (batch, token, 3 × dim), with the padding token last if the layout has padding.
    `table` is the Earth position bias, (type, head, row) in float32. The results are the mixed
    values, (batch, token, dim), and the logarithms of the softmax's sums for the backward pass.
    """
    return attend(qkv, table, layout)


@torch.library.custom_op("weatherzoo::earth_attention_backward", mutates_args=())
def earth_attention_backward(
    of_out: Tensor, qkv: Tensor, table: Tensor, out: Tensor, log_sums: Tensor, layout: str
) -> tuple[Tensor, Tensor]:
    """The gradients of `qkv` and `table`, from that of the mixed values."""
    return gradients(of_out, qkv, table, out, log_sums, layout)


def attend(qkv: Tensor, table: Tensor, layout: str) -> tuple[Tensor, Tensor]:
    """Launch the forward program. Arguments and results are those of `earth_attention`."""
    qkv, table = _aligned(qkv), _aligned(table)
    out, log_sums = _empty_results(qkv, table, layout)
    _run("forward", from_text(layout), len(qkv), qkv=qkv, table=table, out=out, log_sums=log_sums)
    return out, log_sums


def gradients(
    of_out: Tensor, qkv: Tensor, table: Tensor, out: Tensor, log_sums: Tensor, layout: str
) -> tuple[Tensor, Tensor]:
    """Launch the backward programs, and return the gradients of `qkv` and `table`."""
    windows = from_text(layout)
    tables, (batch, tokens, dim) = tables_of(windows, qkv.device), out.shape
    pairs = 1 if windows.conventions.dense_bias else windows.window[-1]
    spares = max(1, tables.spares)  # an empty tensor would have no address
    of_qkv, of_spares = qkv.new_empty(qkv.shape), qkv.new_empty(batch, spares, 2 * dim)
    of_pairs = table.new_zeros(len(tables.groups) * pairs, *table.shape)
    shared = {
        "qkv": _aligned(qkv),
        "table": _aligned(table),
        "log_sums": _aligned(log_sums),
        "of_out": _aligned(of_out),
        "means": log_sums.new_empty(log_sums.shape),
        "of_qkv": of_qkv,
    }
    of_queries = {"out": _aligned(out), "of_pairs": of_pairs, "batch": batch, "PAIRS": pairs}
    _run("query_gradients", windows, 1, **shared, **of_queries)
    _run("key_gradients", windows, batch, **shared, of_spares=of_spares, SPARES=spares)

    repeats = len(tables.repeats)
    if repeats:  # no token is repeated twice, so the order of the additions is fixed
        of_qkv[..., dim:].index_add_(1, tables.repeats, of_spares[:, :repeats])
    if tables.spares > repeats:
        of_qkv[:, tokens, :dim] = 0
        of_qkv[:, tokens, dim:] = of_spares[:, repeats:].sum(1)
    return of_qkv, of_pairs.sum(0)


def _run(program: str, layout: WindowLayout, samples: int, **arguments: Any) -> None:
    """Launch a program for each group of windows, with so many samples side by side."""
    qkv, table = arguments["qkv"], arguments["table"]
    tables, places = tables_of(layout, qkv.device), math.prod(layout.window)
    types, heads, bias_rows = table.shape
    head_size = qkv.shape[2] // (3 * heads)
    tile = _tile(places, head_size)
    arguments |= {
        "bias_rows": tables.bias_rows,
        "regions": tables.regions,
        "query_tokens": tables.query_tokens,
        "key_tokens": tables.key_tokens,
        "TOKENS": int(math.prod(layout.resolution)),
        "QKV_ROWS": qkv.shape[1],
        "WINDOWS": len(tables.key_tokens),
        "TYPES": types,
        "HEADS": heads,
        "HEAD_SIZE": head_size,
        "PLACES": places,
        "TILE": tile,
        "BIAS_ROWS": bias_rows,
        "SOFT_MASK": None if layout.conventions.exact_mask else SOFT_MASK,
    }
    count = samples * types * heads * math.ceil(places / tile)
    for group, windows in enumerate(tables.groups):
        walk = {"group": group, "first": windows.start, "last": windows.stop}
        launch(program, count, **arguments, **walk, num_warps=4, num_stages=2)


def launch(program: str, count: int, **arguments: Any) -> None:
    """Run so many copies of one of the Triton programs, on the device of its tensors."""
    from weatherzoo.layers.tuning.kernel import programs

    with torch.cuda.device_of(arguments["qkv"]):
        getattr(programs, program)[(count,)](**arguments)


def _tile(places: int, head_size: int) -> int:
    """How many places a program owns. The sizes are those at which `forward` spills no register."""
    fits = (places <= 144 and head_size <= 32) or (places <= 128 and head_size <= 64)
    return 64 if fits and places > 32 else 16


def _aligned(tensor: Tensor) -> Tensor:
    """Make a tensor contiguous and aligned, as it was when the programs were checked."""
    if tensor.is_contiguous() and tensor.data_ptr() % ALIGNMENT == 0:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


@earth_attention.register_fake
def _empty_results(qkv: Tensor, table: Tensor, layout: str) -> tuple[Tensor, Tensor]:
    windows, batch = from_text(layout), qkv.shape[0]
    out = qkv.new_empty(batch, math.prod(windows.resolution), qkv.shape[2] // 3)
    slots = (windows.counts[-1], *table.shape[:2], math.prod(windows.window))
    return out, table.new_empty(batch, *slots)


@earth_attention_backward.register_fake
def _empty_gradients(of_out: Tensor, qkv: Tensor, table: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return qkv.new_empty(qkv.shape), table.new_empty(table.shape)


def _keep_for_backward(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    qkv, table, ctx.layout = inputs
    ctx.save_for_backward(qkv, table, *output)
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, of_out: Tensor, _: Tensor | None) -> tuple[Tensor | None, ...]:
    return *earth_attention_backward(of_out, *ctx.saved_tensors, ctx.layout), None


earth_attention.register_autograd(_backward, setup_context=_keep_for_backward)


def _product_flops(qkv: torch.Size, table: torch.Size, layout: str) -> int:
    """The FLOPs of one product between the queries and the keys of every window."""
    windows = from_text(layout)
    pairs = math.prod(windows.counts) * math.prod(windows.window) ** 2
    return 2 * qkv[0] * pairs * qkv[2] // 3


@register_flop_formula(torch.ops.weatherzoo.earth_attention)
def _forward_flops(qkv: torch.Size, table: torch.Size, layout: str, **_: Any) -> int:
    return 2 * _product_flops(qkv, table, layout)


@register_flop_formula(torch.ops.weatherzoo.earth_attention_backward)
def _backward_flops(
    of_out: torch.Size, qkv: torch.Size, table: torch.Size, *rest: Any, **_: Any
) -> int:
    return 7 * _product_flops(qkv, table, rest[-1])
