"""Choosing a device, and computing on it at full precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from facedet_torch.errors import InputError, check_choice


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is CUDA where there is a GPU, else the CPU. A device that is absent is an error."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(name).partition(":")
    check_choice("device", kind, ["auto", "cpu", "cuda", "mps"])
    if index and (kind == "auto" or not index.isdecimal()):
        raise InputError(f"unknown device {name!r}; number a device as in cuda:0")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"device={name} needs a CUDA GPU, and torch finds {torch.cuda.device_count()}")
    if kind == "mps" and not torch.backends.mps.is_available():
        raise InputError("device=mps needs an Apple GPU, and torch finds none")
    return torch.device(name)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Keep float32 from turning into TF32, cuDNN's default, or into the caller's autocast type."""
    conv = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before = conv.fp32_precision
    switch = device.type == "cuda" and before != "ieee"
    try:
        if switch:
            conv.fp32_precision = "ieee"
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        if switch:
            conv.fp32_precision = before


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU, threads: {torch.get_num_threads()}" if device.type == "cpu" else device.type
