"""The least time that `fcn`'s arithmetic and memory traffic allow, from this device's measured ceilings."""

import time
from functools import cache

import torch

from facedet_torch.fcn.pyramid import LAST_LEVEL_SIDE


def _best_rate(work, amount, device):
    times = []
    for _ in range(6):
        start = time.perf_counter()
        work()
        if device.type != "cpu":
            torch.accelerator.synchronize()
        times.append(time.perf_counter() - start)
    return amount / min(times)


@cache
def ceilings(device):
    """Each second: float32 multiply-adds, and bytes copied."""
    side = 1536 if device.type == "cpu" else 8192
    matrix, block = torch.randn(side, side, device=device), torch.ones(2**28, dtype=torch.uint8, device=device)
    copy = torch.empty_like(block)
    return (
        _best_rate(lambda: matrix @ matrix, side**3, device),
        _best_rate(lambda: copy.copy_(block), 2 * len(block), device),
    )


def network_limit(detector, width, height, device):
    """On the CPU, the products that Winograd leaves. On a GPU, each half-precision map written and read once."""
    strides, products, traffic = {-1: 1}, 0, 3
    for index, (spec, weight, _) in enumerate(detector.network.folded()):
        strides[index] = strides[spec.source] * spec.step
        products += weight.numel() / strides[index] ** 2 / (4 if spec.keeps_shape else 1)
        traffic += 4 * spec.channels / strides[index] ** 2
    pixels = width * height * (1 + (max(width, height) > LAST_LEVEL_SIDE) / 16)
    return pixels * (products / ceilings(device)[0] if device.type == "cpu" else traffic / ceilings(device)[1])
