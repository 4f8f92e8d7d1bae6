"""What the fused back ends stand on: vectors, threads and a cache for Numba, and launching for Triton."""

import os
import shutil
from importlib.util import find_spec
from typing import Literal

import torch

from facedet_torch.errors import InputError
from facedet_torch.settings import checked

BackendName = Literal["auto", "torch", "fused"]


def compiler_for(backend: str, device: torch.device) -> Literal["numba", "triton"] | None:
    """Whose kernels a choice of back end means on a device; None for plain torch."""
    if checked("backend", backend, BackendName) == "torch":
        return None
    if device.type == "cpu":
        return "numba"
    if device.type == "cuda" and _triton_can_launch():
        return "triton"
    if backend == "fused":
        raise InputError(f"no fused back end for {device.type} here; on CUDA it needs Triton and a C compiler")
    return None


def _triton_can_launch() -> bool:
    return bool(find_spec("triton") and (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")))
