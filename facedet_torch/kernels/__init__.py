"""Fused back ends. Each has the functions of `ops.scan` or of `ops.network`, and is imported on first use."""

import os
import shutil
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch

from facedet_torch.errors import InputError, check_choice
from facedet_torch.ops import network, scan

BACKENDS = ("auto", "torch", "fused")


@cache
def choose_backend(backend: str, device: torch.device, family: str = "scan") -> ModuleType:
    check_choice("backend", backend, BACKENDS)
    if backend != "torch" and (device.type == "cpu" or (device.type == "cuda" and _triton_can_launch())):
        return import_module(f"{__name__}.{device.type}{'' if family == 'scan' else '.network'}")
    if backend == "fused":
        raise InputError(f"no fused back end for {device.type} here; on CUDA it needs Triton and a C compiler")
    return scan if family == "scan" else network


def _triton_can_launch() -> bool:
    return bool(find_spec("triton") and (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")))
