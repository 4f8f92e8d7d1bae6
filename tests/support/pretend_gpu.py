"""A pretend GPU, which finds device mistakes and counts waits on a machine with none.

After `install()`, torch sees cuda:0, cuda:1 and mps. The data stay on the CPU, and each storage carries its device as a
mark. What a real device would refuse raises DeviceMistake. It says nothing about time.
"""

import contextlib
import sys
import threading
import weakref
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
WAITING = {aten.nonzero, aten._local_scalar_dense, aten.bincount, aten.masked_select, aten._unique2, aten.equal}
FLOATS_ONLY = {aten.mm, aten.bmm, aten.addmm, aten.addmm_, aten.mv, aten.dot, aten.convolution, aten.avg_pool2d}


class DeviceMistake(AssertionError):
    """Not a RuntimeError, which the code under test might catch."""


@dataclass
class Card:
    capability: tuple = (9, 0)
    capacity: int = 2**34  # bytes
    has_kernels: bool = True
    used: int = 0
    launches: int = 0
    waits: list = field(default_factory=list)  # the place of each

    def reset(self):
        self.launches = 0
        self.waits.clear()


card = Card()
_thread = threading.local()


@contextlib.contextmanager
def _setting(name, value):
    before = getattr(_thread, name, 0)
    setattr(_thread, name, value)
    try:
        yield
    finally:
        setattr(_thread, name, before)


def _unchecked():
    return _setting("is_off", True)


def _wait():
    frame = sys._getframe()
    while frame.f_back and "facedet_torch/" not in frame.f_code.co_filename:
        frame = frame.f_back
    card.waits.append(f"{frame.f_code.co_filename.rpartition('facedet_torch/')[2]}:{frame.f_lineno}")


def _device_of(tensor):
    """None for the CPU."""
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "pretend_device", None)


def _resolved(device):
    device = torch.device(device)
    if device.type == "cpu":
        return None
    current = getattr(_thread, "current", 0) if device.type == "cuda" else 0
    return torch.device(device.type, current if device.index is None else device.index)


def _release(size):
    card.used -= size


def _placed(tensor, device):
    if device is None or _device_of(tensor):
        return tensor
    with torch._C.DisableTorchFunction():
        storage = tensor.untyped_storage()
        if device.type == "mps" and tensor.dtype in (torch.float64, torch.complex128):
            raise DeviceMistake("MPS has no float64")
    if card.used + storage.nbytes() > card.capacity:
        raise torch.OutOfMemoryError("CUDA out of memory")
    card.used += storage.nbytes()
    weakref.finalize(storage, _release, storage.nbytes())
    storage.pretend_device = device
    return tensor


def _launch():
    if not card.has_kernels:
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
    card.launches += 1


class _Operators(TorchDispatchMode):
    """Checks each operator's inputs, and leaves its results on their device."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = operator(*args, **kwargs)
        if getattr(_thread, "is_off", False):
            return result
        inputs = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        if not (device := next(filter(None, map(_device_of, inputs)), None)):
            return result
        with torch._C.DisableTorchFunction():
            self._check(operator.overloadpacket, args, kwargs, inputs, device)
            if not (operator.is_view or "empty" in operator.__name__):
                _launch()
            for output in tree_leaves(result):
                if isinstance(output, Tensor) and all(output is not given for given in inputs):
                    _placed(output, device)
        return result

    @staticmethod
    def _check(kind, args, kwargs, inputs, device):
        if "embedding_bag" in str(kind):  # torch makes its offsets out of our sight
            inputs = [given for given in inputs if given is not args[2]]
        if kind is aten.copy_:
            if _device_of(args[0]) != _device_of(args[1]):
                _wait()
        elif kind in INDEXING:
            if not _device_of(args[0]) or (len(args) > 2 and args[2].ndim and not _device_of(args[2])):
                raise DeviceMistake(f"{kind} mixes the host and {device}")
            if any(index is not None and (index.dtype == torch.bool or not _device_of(index)) for index in args[1]):
                _wait()
        elif any(_device_of(given) != device and (_device_of(given) or given.ndim) for given in inputs):
            raise DeviceMistake(f"{kind} mixes {device} with another device")
        if kind in FLOATS_ONLY and not inputs[0].is_floating_point():
            raise DeviceMistake(f"{kind} takes no integers on {device}")
        has_no_size = kind is aten.repeat_interleave and kwargs.get("output_size") is None
        if kind in WAITING or has_no_size or str(kind) == "torchvision.nms":
            _wait()


class _Transfer(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, device):
        context.source = _device_of(tensor)
        with _unchecked():
            copy = tensor.clone()
        return _placed(copy, device)

    @staticmethod
    def backward(context, gradient):
        return _Transfer.apply(gradient, context.source), None


def _moved(tensor, device, non_blocking=False):
    if _device_of(tensor) == device:
        return tensor
    if not non_blocking:
        _wait()
    return _Transfer.apply(tensor, device)


def _to(tensor, *args, copy=False, **kwargs):
    if args and isinstance(args[0], Tensor):
        args = _device_of(args[0]) or "cpu", args[0].dtype
    device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
    target = _device_of(tensor) if device is None else _resolved(device)
    if target is None:  # before its type changes, since the host has more of those
        tensor = _moved(tensor, None, non_blocking)
    converted = tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout or torch.preserve_format)
    return _moved(converted, target, non_blocking)


class _Functions(TorchFunctionMode):
    """Answers for `device` and `is_cuda`, and stands in for transfers and for making tensors on a device."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if getattr(_thread, "is_off", False) or function in (torch.device, torch._C._nn._parse_to):
            return function(*args, **kwargs)
        name = getattr(function, "__name__", "")
        device = _device_of(args[0]) if args and isinstance(args[0], Tensor) else None
        if name == "__get__" and device:
            answers = {Tensor.device: device, Tensor.is_cuda: device.type == "cuda", Tensor.is_cpu: False}
            if function.__self__ in answers:
                return answers[function.__self__]
        if name in ("numpy", "__array__") and device:
            raise DeviceMistake(f"a tensor on {device} has no array")
        if name == "tolist" and device:
            _wait()
            with _unchecked():
                return function(*args)
        if name == "quantile" and device:  # torch makes tensors of its own in there
            return _moved(function(*tree_map_only(Tensor, lambda own: _moved(own, None), args), **kwargs), device)
        if name == "pin_memory":
            return args[0].clone()
        if name in ("cpu", "cuda"):
            return _moved(args[0], _resolved(name))
        if name == "to":
            return _to(*args, **kwargs)
        kwargs.pop("pin_memory", None)
        if name == "new_tensor":
            kwargs.setdefault("device", device)
        if kwargs.get("device") is None:
            return function(*args, **kwargs)
        target = _resolved(kwargs["device"])
        with _unchecked():
            made = function(*args, **kwargs | {"device": "cpu"})
        if name in ("tensor", "as_tensor", "new_tensor"):
            return _moved(made, target)
        if target and "empty" not in name:
            _launch()
        return _placed(made, target)


def _interpret_triton():
    """The interpreter uses the CPU's memory. A launch's arguments must lie on the current card."""
    from triton.runtime.interpreter import InterpretedFunction

    run = InterpretedFunction.run

    def checked(kernel, *args, **kwargs):
        devices = {_device_of(given) for given in (*args, *kwargs.values()) if isinstance(given, Tensor)}
        if devices != {_resolved("cuda")}:
            raise DeviceMistake(f"a kernel on {_resolved('cuda')} got tensors on {devices}")
        _launch()
        with _unchecked():
            return run(kernel, *args, **kwargs)

    InterpretedFunction.run = checked


def install(interpreted):
    """For the rest of the process. Without Triton's interpreter, the card is too old for Triton."""
    import torch._dynamo  # noqa: F401  # these look at the real devices when they are imported
    import torchvision  # noqa: F401

    if interpreted:
        _interpret_triton()
    else:
        card.capability = 7, 5
    torch.cuda.is_available = torch.backends.mps.is_available = lambda: True
    torch.cuda.device_count = lambda: 2
    torch.cuda.get_device_name = lambda _=None: "pretend"
    torch.cuda.get_device_capability = lambda _=None: card.capability
    torch.cuda.mem_get_info = lambda _=None: (card.capacity - card.used, card.capacity)
    torch.cuda.is_bf16_supported = torch.cuda.is_current_stream_capturing = lambda **_: False
    torch.cuda.device = lambda device: _setting("current", torch.device(device).index or 0)
    torch.accelerator.synchronize = _wait
    torch.optim.Optimizer._accelerator_graph_capture_health_check = lambda _: None
    run = threading.Thread.run

    def in_modes(thread):
        with _Functions(), _Operators():
            run(thread)

    threading.Thread.run = in_modes
    _Functions().__enter__()
    _Operators().__enter__()
