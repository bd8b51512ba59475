"""Run a network's layers through `torch.compile`, one layer at a time.

Layers of the same build share their compiled code, so a deep network compiles as fast as a shallow
one. Whatever cannot be compiled runs as it would without compiling.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, wraps
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_leaves

from weatherzoo import __version__
from weatherzoo.layers.tuning.hooks import is_hooked

log = logging.getLogger(__name__)

BACKEND: str | Callable[..., Any] = "inductor"
# For each compiled method, in one process. Each build of block needs a graph for each mode, and for
# a batch of one. Past the limit, layers of a new build run without compiling.
MAX_GRAPHS = 128

Function = Callable[..., Any]


@dataclass
class Compilation:
    """The record that a network's compiled layers share, which says what has really run."""

    compiled_calls: int = 0  # calls of a layer that ran compiled code
    eager_calls: int = 0  # calls of a layer that did not, because of a hook or a failure
    kernel_calls: int = 0  # compiled calls whose attention ran in the fused kernel
    failure: str = ""  # why a layer could not be compiled, if one could not
    without_kernel: str = ""  # why an attention layer took PyTorch's kernel, if one did
    kernel_failure: str = ""  # how the fused kernel failed its check, if it did
    failed_layers: set[int] = field(default_factory=set, repr=False)


class Compilable(nn.Module):
    """A layer that has a `compilable` method."""

    compilation: Compilation | None = None

    @property
    def compiles_whole(self) -> bool:
        """Whether to compile this layer in one piece, and not the layers inside it one by one."""
        return True


def compile_layers(network: nn.Module, enabled: bool = True) -> Compilation | None:
    """Have the outermost compilable layers of `network` compile at their next call, or stop them.

    The result is their shared record.
    """
    compilation = Compilation() if enabled else None

    def mark(module: nn.Module) -> None:
        if isinstance(module, Compilable) and module.compiles_whole:
            module.compilation = compilation
        else:
            for child in module.children():
                mark(child)

    mark(network)
    return compilation


def compilable(method: Function) -> Function:
    """Run a layer's method compiled, if the layer is set to compile.

    The first axis of each of the method's tensors must be the batch.
    """

    @wraps(method)
    def run(layer: Compilable, *inputs: Tensor) -> Any:
        if not should_compile(layer):
            return method(layer, *inputs)
        return run_compiled(method, layer, inputs, lambda: method(layer, *inputs))

    return run


def should_compile(layer: Compilable) -> bool:
    """Whether this call of `layer` should run compiled code.

    It should not inside an export or a user's own `torch.compile`, nor if something watches the
    layer's inside, nor if compiling has failed before or `TORCH_COMPILE_DISABLE` is set.
    """
    if torch.compiler.is_compiling() or layer.compilation is None or torch.jit.is_tracing():
        return False
    compilation = layer.compilation
    # If nothing has ever compiled, the compiler is at fault, and no other layer need try.
    has_failed = compilation.failure and (
        not compilation.compiled_calls or id(layer) in compilation.failed_layers
    )
    if has_failed or torch._dynamo.config.disable or _is_watched(layer):
        compilation.eager_calls += 1
        return False
    return True


def _is_watched(layer: nn.Module) -> bool:
    """Whether a hook inside `layer`, or one of torch's dispatch modes, expects to see each call."""
    has_hook = any(is_hooked(module) for module in layer.modules() if module is not layer)
    modes = _get_current_dispatch_mode_stack()
    return has_hook or not all(mode.ignore_compile_internals() for mode in modes)


def run_compiled(
    method: Function,
    layer: Compilable,
    inputs: tuple[Any, ...],
    eagerly: Callable[[], Any],
    has_kernel: bool = False,
) -> Any:
    """Return `method(layer, *inputs)` from compiled code or, if that fails, `eagerly()`."""
    # Importing Dynamo takes a second, which a run without compiling should not pay.
    from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException

    compilation = layer.compilation
    assert compilation is not None
    if not compilation.compiled_calls:
        say_once(logging.INFO, "Compiling the network. Later runs take the code from a cache.")
    try:
        result = _call_compiled(method, layer, inputs)
    except (TorchDynamoException, FailOnRecompileLimitHit) as error:  # raised before any code runs
        failure = first_line(error)
    else:
        compilation.compiled_calls += 1
        if has_kernel:
            compilation.kernel_calls += 1
        return result
    # If the input is at fault, and not the compiler, this call raises the error that says so.
    result = eagerly()
    if not compilation.failure:
        scope = "A layer" if compilation.compiled_calls else "The network"
        say_once(logging.WARNING, f"{scope} cannot be compiled, and runs without that: {failure}")
    compilation.failure = failure
    compilation.failed_layers.add(id(layer))
    compilation.eager_calls += 1
    return result


def _call_compiled(method: Function, layer: Compilable, inputs: tuple[Any, ...]) -> Any:
    from torch import _dynamo
    from torch._functorch import config as autograd_config

    # One graph serves a batch of one, and another graph serves all larger batches.
    for tensor in tree_leaves(inputs):
        if isinstance(tensor, Tensor) and len(tensor) > 1:
            _dynamo.maybe_mark_dynamic(tensor, 0)
    cache_config: Any = torch.compiler.config
    with (
        # A layer is small enough for its gradients to be shared among processes all at once.
        _dynamo.config.patch(recompile_limit=MAX_GRAPHS, optimize_ddp=False),
        # A backward pass that will not compile must fail now, while the eager path can still run.
        autograd_config.patch(force_non_lazy_backward_lowering=True),
        # The cache does not see a change in the gradient formula of our own operators.
        cache_config.patch(cache_key_tag=f"{cache_config.cache_key_tag} weatherzoo {__version__}"),
    ):
        return _compiled(method, BACKEND)(layer, *inputs)


@cache
def _compiled(method: Function, backend: str | Function) -> Function:
    # Dynamo would otherwise look inside einops, and compile anew when einops meets another type.
    torch.compiler.allow_in_graph(rearrange)
    try:
        compiled = torch.compile(method, backend=backend, fullgraph=True, dynamic=False)
    except RuntimeError as error:  # this torch has no compiler for this Python
        raise torch._dynamo.exc.TorchDynamoException(str(error)) from error
    if compiled is method:
        raise torch._dynamo.exc.TorchDynamoException("TORCHDYNAMO_DISABLE is set")
    return compiled


@cache
def say_once(level: int, message: str) -> None:
    """Log a message, unless this process has logged it before."""
    log.log(level, message)


def first_line(error: BaseException) -> str:
    """The kind of an error and the first line of its message, for a notice."""
    cause = getattr(error, "inner_exception", error)  # Dynamo wraps a back end's errors
    line, _, _ = str(cause).strip().partition("\n")
    return f"{type(cause).__name__}: {line}"
