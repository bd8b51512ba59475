"""Trace a PyTorch module into a small ONNX graph of standard operators."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from onnxscript import optimizer, rewriter
from onnxscript.rewriter.rules import common as rules
from torch import Tensor, nn

OPSET = 18
# Constant folding stops at this many values, or it could write an expanded bias into the file.
FOLDED_VALUES = 64

# The rules of onnxscript that remove no-ops, and the shape arithmetic that tracing leaves behind.
# onnxscript's default set also tries all pairs of Slice nodes: minutes on a deep network.
_REWRITE_RULES = (
    rules.mul_by_1_rule,
    rules.add_0_rule,
    rules.collapse_slice_rule,
    rules.collapse_slice2_rule,
    rules.materialize_reshape_shape_rule,
    rules.no_op_cast_rule,
    rules.no_op_expand_rule,
    rules.reshape_reshape_rule,
    rules.no_op_transpose_rule,
    rules.transpose_transpose_rule,
    rules.unsqueeze_unsqueeze_rule,
    rules.squeeze_reshape_1d_rule,
)


def trace(
    module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str], batched: bool = True
) -> ir.Model:
    """Trace a module on example inputs, and simplify its graph.

    The keys of `inputs`, and `outputs`, name the ports. If `batched`, the first axis of each input
    stays dynamic, and the examples must hold at least two items along it.
    """
    batch = {0: torch.export.Dim("batch")} if batched else None
    with torch.no_grad(), _quiet_exporter():
        program = torch.onnx.export(
            module.eval(),
            kwargs=dict(inputs),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=dict.fromkeys(inputs, batch),
            opset_version=OPSET,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
        assert program is not None
        _simplify(program.model)
    return program.model


def _simplify(model: ir.Model) -> None:
    """Fold small constants, merge repeated work, and drop the exporter's notes, in place."""
    passes.InlinePass()(model)
    for _ in range(2):  # rewriting leaves more constants to fold
        optimizer.fold_constants(model, onnx_shape_inference=True, output_size_limit=FOLDED_VALUES)
        passes.RemoveUnusedNodesPass()(model)
        rewriter.rewrite(model, _REWRITE_RULES)
    ir.passes.Sequential(
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.LiftSubgraphInitializersToMainGraphPass(),
        # Blocks share their index arrays, which the exporter writes once for each block.
        passes.DeduplicateHashedInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.OutputFixPass(),
        passes.NameFixPass(),
        # The exporter's notes can hold the paths of this computer.
        passes.ClearMetadataAndDocStringPass(),
    )(model)
    for value in ir.convenience.create_value_mapping(model.graph).values():
        value.metadata_props.clear()


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Silence the exporter's warnings about its own workings. The file is verified afterwards."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
