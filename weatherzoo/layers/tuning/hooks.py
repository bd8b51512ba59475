"""Find users' hooks and replaced modules, which a shortcut must not pass by."""

from typing import TypeVar

import torch
from torch import nn
from torch.nn.modules import module as torch_module

_KINDS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_TUNABLE: set[type[nn.Module]] = {nn.LayerNorm}

ModuleClass = TypeVar("ModuleClass", bound=type[nn.Module])


def tunable(kind: ModuleClass) -> ModuleClass:
    """Declare that the tuning knows what a class computes. A subclass may compute anything."""
    _TUNABLE.add(kind)
    return kind


def is_known(module: nn.Module) -> bool:
    """Whether `module` is of a `tunable` class."""
    return type(module) in _TUNABLE


def is_tunable(module: nn.Module) -> bool:
    """Whether `module` is of a `tunable` class and has no hook."""
    return not is_hooked(module) and is_known(module)


def is_hooked(module: nn.Module) -> bool:
    """Whether calling `module` does anything but run the `forward` of its class.

    Under a compiler, every module counts as hooked.
    """
    return (
        torch.compiler.is_compiling()
        or any(getattr(module, kind) or getattr(torch_module, f"_global{kind}") for kind in _KINDS)
        or "forward" in vars(module)
        or module._compiled_call_impl is not None
    )


def accepts_pieces(layer: nn.Module) -> bool:
    """Whether the modules inside `layer` may be called once for each piece of the grid.

    A hook, or a module of an unknown kind, expects one call with the whole grid.
    """
    return all(
        accepts_pieces(part) if is_tunable(part) else _acts_on_each_token(part)
        for part in layer.children()
    )


def _acts_on_each_token(module: nn.Module) -> bool:
    """True of linear layers and layer norms, and of stand-ins for them such as a LoRA layer."""
    is_alike = hasattr(module, "in_features") or hasattr(module, "normalized_shape")
    return is_alike and not any(map(is_hooked, module.modules()))
