"""Choosing a device, sending it images, and computing on it at full precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from facedet_torch.errors import InputError, check_choice

PINNED_BYTES = 2**28  # torch keeps pinned memory for reuse, so a huge scan is sent without it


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


def send(pixels: Tensor, device: torch.device) -> Tensor:
    """To a GPU by way of pinned memory, so that the host goes on to the next image while this one is under way."""
    if device.type == "cuda" and pixels.is_cpu and pixels.nbytes <= PINNED_BYTES and not pixels.is_pinned():
        return torch.empty_like(pixels, pin_memory=True).copy_(pixels).to(device, non_blocking=True)
    return pixels.to(device)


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
