"""Choosing a device, moving data without waiting, and computing at full precision and within its memory."""

import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch import Tensor

from facedet_torch.errors import InputError, brief, check_choice, first_line
from facedet_torch.overrides import Overrides

PINNED_BYTES = 2**28  # torch keeps pinned memory for reuse, so a huge scan is sent without it
GPU_BUDGET = 2**31  # bytes that one piece of work may take
LEAST_BUDGET = 2**22
SMALL_JOB = 2**22  # pixels: for these, asking for the free memory would cost more than it saves

_backends: Any = torch.backends
_IEEE = {
    "cuda": Overrides(*((kind, "fp32_precision", "ieee") for kind in (_backends.cudnn.conv, _backends.cuda.matmul))),
    "cpu": Overrides(*((kind, "fp32_precision", "ieee") for kind in (_backends.mkldnn.conv, _backends.mkldnn.matmul))),
}
_budget = ContextVar("budget", default=GPU_BUDGET)


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is CUDA where there is a GPU that works, else the CPU. A device that is absent is an error."""
    if name == "auto":
        return _best_device(os.getpid()) if torch.cuda.is_available() else torch.device("cpu")
    kind, _, index = str(name).partition(":")
    check_choice("device", kind, ["auto", "cpu", "cuda", "mps"])
    if index and (kind == "auto" or not index.isdecimal()):
        raise InputError(f"unknown device {brief(name)}; number a device as in cuda:0")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"device={name} needs a CUDA GPU, and torch finds {torch.cuda.device_count()}")
    if kind == "cuda" and (fault := _fault(torch.device(name))):
        raise InputError(f"torch cannot run on {name}: {fault}")
    if kind == "mps" and not torch.backends.mps.is_available():
        raise InputError("device=mps needs an Apple GPU, and torch finds none")
    return torch.device(name)


@cache
def _best_device(process: int) -> torch.device:
    """Asked anew in each process, since a forked one cannot use its parent's CUDA."""
    if fault := _fault(torch.device("cuda")):
        warnings.warn(f"facedet_torch uses the CPU, since torch cannot run on the GPU: {fault}", stacklevel=4)
    return torch.device("cpu" if fault else "cuda")


def _fault(device: torch.device) -> str | None:
    """torch also lists a card that it has no kernels for."""
    try:
        torch.ones(1, device=device).add_(1).item()
    except RuntimeError as error:
        return first_line(error)
    return None


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """To a GPU by way of pinned memory, so that the host goes on while it is under way."""
    if device.type == "cuda" and tensor.is_cpu and tensor.nbytes <= PINNED_BYTES:
        return torch.empty_like(tensor, pin_memory=True).copy_(tensor).to(device, non_blocking=True)
    return tensor.to(device)


def fetch(tensors: Sequence[Tensor]) -> list[Tensor]:
    """From one device to the host, with one wait: for the last, which follows the others."""
    under_way = [tensor.to("cpu", non_blocking=tensor.is_cuda) for tensor in tensors[:-1]]
    return under_way + [tensor.cpu() for tensor in tensors[-1:]]


def fetch_each(lots: Sequence[Sequence[Tensor]]) -> list[list[Tensor]]:
    """As `fetch`, with one wait for several lots."""
    fetched = iter(fetch([tensor for lot in lots for tensor in lot]))
    return [[next(fetched) for _ in lot] for lot in lots]


def first_true(mask: Tensor, room: int) -> tuple[Tensor, Tensor]:
    """`nonzero` with no wait: `room` indices, of which the spare ones repeat the last; and how many there should be."""
    running = mask.cumsum(0)
    wanted = torch.arange(1, min(room, len(mask)) + 1, device=mask.device)
    return torch.searchsorted(running, wanted).clamp_(max=len(mask) - 1), running[-1].clone()


def memory_budget() -> int:
    """The bytes that a piece of work on a GPU may take now."""
    return _budget.get()


def within_memory[Result](
    work: Callable[[], Result], device: torch.device, pixels: float, most: int = GPU_BUDGET, least: int = LEAST_BUDGET
) -> Result:
    """Do a job of that many pixels, which sizes its pieces by `memory_budget`. If the GPU runs out, start it again."""
    budget = most if pixels <= SMALL_JOB else int(min(most, max(least, _free_memory(device) / 2)))
    while True:
        before = _budget.set(budget)
        try:
            return work()
        except RuntimeError as error:  # MPS and Triton do not raise torch's own kind
            is_full = isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)
            if not is_full or budget <= least or device.type == "cpu":
                raise
        finally:
            _budget.reset(before)
        budget = max(least, budget // 4)


def _free_memory(device: torch.device) -> float:
    """Bytes, with those that torch holds for reuse. Where the device does not tell, running out will."""
    with suppress(RuntimeError, AssertionError, AttributeError):
        if device.type == "cuda":
            free, _ = torch.cuda.mem_get_info(device)
            return free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        if device.type == "mps":
            return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    return math.inf


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Keep float32 from turning into TF32, cuDNN's default, or into what the caller has chosen for its own model."""
    if torch.compiler.is_exporting():
        yield
        return
    with _IEEE.get(device.type, nullcontext()), torch.autocast(device.type, enabled=False):
        yield


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU, threads: {torch.get_num_threads()}" if device.type == "cpu" else device.type
