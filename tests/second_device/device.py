"""A pretended GPU, `second`, whose tensors keep their values on the CPU but obey CUDA's rules.

Mixing its tensors with the CPU's is an error, autocast casts as on CUDA, and every copy and every
wait is noted in `transfers`. It has neither NCCL nor CUDA's kernels. Its streams do their work at
once, but for a copy to pinned memory on a stream of its own, which goes as badly as CUDA allows.

Importing this module changes PyTorch for good, through private names, so only the tests' worker
process does that.
"""

import inspect
import threading
import weakref
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import count
from pathlib import Path

import torch
from torch.utils import backend_registration

import weatherzoo
from tests.second_device.transfers import SMALL, Transfer

aten = torch.ops.aten
PACKAGE = weatherzoo.__file__.removesuffix("__init__.py")
INDEXING = aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_
WAITING = torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape
transfers: list[Transfer] = []
this_thread = threading.local()


def require_own_device():
    """On CUDA, a thread that has not chosen its GPU would make a context on the first."""
    if threading.current_thread() is not threading.main_thread() and not vars(this_thread):
        raise RuntimeError(f"{threading.current_thread().name} has not set its device")


class Stream:
    """It serves as its own event."""

    entered = threading.local()
    clock = count()  # puts in order the making of tensors, and the streams' waits for that

    def __init__(self, device=None):
        self.copies, self.has_waited_until = [], -1

    def wait_stream(self, other):
        self.has_waited_until = next(Stream.clock)

    def download(self, target, source):
        """The copy spoils its target at once, and reads its source only when it is waited for."""
        if source.made_at > self.has_waited_until:
            raise RuntimeError("a stream copies a tensor, and has not waited for it to be made")
        target.fill_(torch.nan)
        self.copies.append((target, source.on_cpu, weakref.ref(source)))

    def record_event(self):
        event = Stream()
        event.copies, self.copies = self.copies, []
        return event

    def synchronize(self):
        require_own_device()
        note("to host", 0, waits=True)
        for target, on_cpu, source in self.copies:
            if source() is not None or hasattr(on_cpu, "is_recorded"):  # or its memory was reused
                target.copy_(on_cpu)


class Backend(backend_registration._DummyBackendModule):
    """Random numbers come from the CPU's generator, so that runs on both can be compared."""

    Stream = current_stream = Stream

    @contextmanager
    def stream(self, stream):
        require_own_device()
        Stream.entered.stream = stream
        yield
        del Stream.entered.stream

    def set_device(self, index):
        this_thread.device = index

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def device(self, index):
        return nullcontext()


backend_registration._setup_privateuseone_for_python_backend("second", Backend())
SECOND, CPU = torch.device("second", 0), torch.device("cpu")


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, on_cpu):
        layout = on_cpu.shape, on_cpu.stride(), on_cpu.storage_offset()
        # A view of an ordinary tensor stays ordinary in inference mode, and the other way round.
        with torch.inference_mode(on_cpu.is_inference()):
            tensor = cls._make_wrapper_subclass(cls, *layout, dtype=on_cpu.dtype, device=SECOND)
        tensor.on_cpu, tensor.made_at = on_cpu, next(Stream.clock)
        return tensor

    def __repr__(self):
        return f"DeviceTensor({self.on_cpu})"

    def untyped_storage(self):  # safetensors looks for tensors that share memory
        return self.on_cpu.untyped_storage()

    def record_stream(self, stream):
        self.on_cpu.is_recorded = True

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        # In inference mode, operators such as `to` and `item` arrive whole.
        if (result := operator.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        if operator is aten.copy_.default:
            return copy(*args, **kwargs)
        if operator is aten._to_copy.default and kwargs.get("device") == CPU:
            note("to host", args[0].nbytes, waits=not kwargs.pop("non_blocking", False))
        else:
            check_rules(operator, args, kwargs)
        return compute(operator, *args, **kwargs)


def compute(operator, *args, **kwargs):
    """Run an operator on the values, and put its results where it would leave them."""
    given = {id(values(one)): one for one in tensors_in(args, kwargs)}
    stays = kwargs.get("device") != CPU
    args, kwargs = map_tensors(values, (args, kwargs))
    results = operator(*args, **kwargs | ({"device": CPU} if "device" in kwargs else {}))

    def place(result):
        same = given.get(id(result))  # as when the operator works in place
        if same is None:
            return DeviceTensor(result) if stays else result
        assert same.shape == result.shape, f"this device cannot resize a tensor for {operator}"
        return same

    return map_tensors(place, results)


def copy(target, source, non_blocking=False):
    if target.device != source.device:
        # CUDA copies in the background only with pinned memory, or when it sends very little.
        if target.is_cpu:
            note("to host", source.nbytes, waits=not (non_blocking and is_pinned(target)))
            if non_blocking and is_pinned(target) and hasattr(Stream.entered, "stream"):
                Stream.entered.stream.download(target, source)
                return target
        else:
            queued = non_blocking and (is_pinned(source) or source.nbytes <= SMALL)
            note("to device", source.nbytes, waits=not queued)
    values(target).copy_(values(source))
    return target


def check_rules(operator, args, kwargs):
    others = tensors_in(args, kwargs)
    waits = any(tag in operator.tags for tag in WAITING)
    if operator.overloadpacket in INDEXING:
        # An index may be on the CPU, but is then copied. A mask must first be counted.
        indices, others = tensors_in(args[1]), tensors_in(args[0], args[2:])
        waits = any(index.dtype == torch.bool and not index.is_cpu for index in indices)
        for index in indices:
            if index.is_cpu:
                note("to device", index.nbytes, waits=True)
    written = tensors_in(args[0]) if operator._schema.is_mutable else []
    if any(one.is_cpu for one in written) or any(one.is_cpu and one.ndim for one in others):
        raise RuntimeError(f"{operator} expected all tensors on one device, but one is on the CPU")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{operator} expected a generator on its own device, not the CPU's")
    if waits:
        note("to host", 0, waits=True)


def note(kind, size, waits):
    frame = inspect.currentframe()
    while frame and not frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
    place = f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else "the caller"
    # Another thread may wait, since the main one goes on giving the device work.
    waits = waits and threading.current_thread() is threading.main_thread()
    transfers.append(Transfer(kind, size, waits, place))


def values(tensor):
    return tensor.on_cpu if isinstance(tensor, DeviceTensor) else tensor


def tensors_in(*trees):
    found = []
    map_tensors(found.append, trees)
    return found


def map_tensors(function, tree):
    """Like PyTorch's `tree_map_only`, which would take most of these tests' time."""
    if isinstance(tree, list | tuple):
        return type(tree)([map_tensors(function, branch) for branch in tree])
    if isinstance(tree, dict):
        return {key: map_tensors(function, branch) for key, branch in tree.items()}
    return function(tree) if isinstance(tree, torch.Tensor) else tree


def pin_memory(tensor):
    require_own_device()
    pinned = tensor.clone()
    pinned.untyped_storage().pretends_pinned = True
    return pinned


def empty(*args, make=torch.empty, **kwargs):
    pinned = kwargs.pop("pin_memory", False)
    return pin_memory(make(*args, **kwargs)) if pinned else make(*args, **kwargs)


def is_pinned(tensor):
    return hasattr(tensor.untyped_storage(), "pretends_pinned")


def create(operator, *args, **kwargs):
    check_rules(operator, args, kwargs)
    return compute(operator, *args, **kwargs)


def autocast(dtype, operator, *args, **kwargs):
    def cast(tensor):
        eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
        return tensor.to(dtype or torch.get_autocast_dtype("second")) if eligible else tensor

    with torch.autocast("second", enabled=False):
        args, kwargs = map_tensors(cast, (args, kwargs))
        return operator(*args, **kwargs)


# The operators on CUDA's autocast lists that a network is likely to use. The CPU's lists differ:
# there, layer_norm keeps bfloat16.
REDUCED = "linear matmul mm addmm bmm baddbmm einsum conv2d conv3d scaled_dot_product_attention"
FLOAT32 = "layer_norm group_norm softmax.int sum sum.dim_IntList exp log rsqrt pow.Tensor_Scalar"
# The other functions that create a tensor fill an empty one.
CREATING = "empty.memory_format empty_strided arange arange.start arange.start_step linspace eye"

kernels, fallbacks = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
for names, kernel, key in [
    (CREATING, create, "PrivateUse1"),
    (REDUCED, partial(autocast, None), "AutocastPrivateUse1"),
    (FLOAT32, partial(autocast, torch.float32), "AutocastPrivateUse1"),
]:
    for name in names.split():
        packet, _, overload = name.partition(".")
        kernels.impl(
            name, partial(kernel, getattr(getattr(aten, packet), overload or "default")), key
        )
kernels.impl("_copy_from", lambda source, target, *rest: copy(target, source, *rest), "PrivateUse1")
fallbacks.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
torch.Tensor.pin_memory, torch.Tensor.is_pinned, torch.empty = pin_memory, is_pinned, empty
