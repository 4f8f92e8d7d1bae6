"""What the fused back ends stand on: vectors, threads and a cache for Numba, and launching for Triton."""

import threading
import warnings
from functools import cache
from typing import Literal

import torch

from facedet_torch.errors import InputError, first_line
from facedet_torch.settings import checked

BackendName = Literal["auto", "torch", "fused"]
Compiler = Literal["numba", "triton"] | None

LEAST_CAPABILITY = 8, 0  # below it, Triton uses no tensor cores, and our kernels spill

_choosing = threading.Lock()


def compiler_for(backend: str, device: torch.device) -> Compiler:
    """Whose kernels a choice of back end means on a device; None for plain torch."""
    if checked("backend", backend, BackendName) == "torch":
        return None
    if device.type == "cpu":
        return "numba"
    if device.type == "cuda":
        with _choosing:
            return _on_cuda(backend == "fused", device if device.index is not None else _current_card())
    if backend == "fused":
        raise InputError(f"there is no fused back end for {device.type}")
    return None


def _current_card() -> torch.device:
    return torch.empty(0, device="cuda").device


@cache
def _on_cuda(insists: bool, device: torch.device) -> Compiler:
    major, minor = torch.cuda.get_device_capability(device)
    if (major, minor) < LEAST_CAPABILITY and not insists:
        fault: str | None = f"its compute capability is {major}.{minor}, and our kernels need 8.0 to be fast"
    else:
        fault = _triton_fault(device)
    if fault and insists:
        raise InputError(f"the fused back end cannot run on {device}: {fault}")
    if fault:
        warnings.warn(f"facedet_torch uses plain torch on {device}: {fault}", stacklevel=2)
    return None if fault else "triton"


def _triton_fault(device: torch.device) -> str | None:
    try:
        from facedet_torch.jit.probe import agrees_with_torch

        return None if agrees_with_torch(device) else "a trial launch of Triton gave a wrong result"
    except Exception as error:  # a missing module, compiler, header or driver each has its own kind
        return f"Triton, which needs a C compiler and Python's headers, failed a trial launch ({first_line(error)})"
