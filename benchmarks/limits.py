"""The least time that a job's arithmetic and memory traffic allow, from this device's measured ceilings."""

import time
from functools import cache

import torch

from facedet_torch.fcn.detector import LAST_LEVEL_SIDE

# For each window: multiply-adds, and scattered accesses to a histogram or a table. None is counted twice.
WINDOW_WORK = {
    "euclidean": (800, 400),
    "correlation": (800, 400),
    "pca": (1200, 400),
    "perceptron": (800, 400),
    "snow": (400, 400),
    "gradient": (3 * 59 * 59, 3600),
    "mlp": (400 * 96 + 96 * 32, 400),
    "cnn": (25 * 16 + 9 * 16 * 32 + 9 * 32 * 48, 0),
    "svm": (1800, 18),
    "gabor": (80 * 157, 0),
}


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
    """Each second: float32 multiply-adds, bytes copied, and increments of a histogram."""
    side = 1536 if device.type == "cpu" else 8192
    matrix, block = torch.randn(side, side, device=device), torch.ones(2**28, dtype=torch.uint8, device=device)
    copy, levels = torch.empty_like(block), torch.randint(256, (4 * side, 400), device=device)
    counts, ones = torch.zeros(len(levels), 256, dtype=torch.int32, device=device), torch.ones_like(levels).int()
    return (
        _best_rate(lambda: matrix @ matrix, side**3, device),
        _best_rate(lambda: copy.copy_(block), 2 * len(block), device),
        _best_rate(lambda: counts.scatter_add_(1, levels, ones), levels.numel(), device),
    )


def scan_limit(name, windows, device, equalized=True):
    if name not in WINDOW_WORK:  # a cascade's work depends on the picture
        return None
    (products, scattered), (multiply, _, scatter) = WINDOW_WORK[name], ceilings(device)
    return windows * (products / multiply + (scattered / scatter if equalized and device.type == "cpu" else 0))


def network_limit(detector, width, height, device):
    """On the CPU, the products that Winograd leaves. On a GPU, each half-precision map written and read once."""
    strides, products, traffic = {-1: 1}, 0, 3
    for index, (spec, weight, _) in enumerate(detector.network.folded()):
        strides[index] = strides[spec.source] * spec.step
        products += weight.numel() / strides[index] ** 2 / (4 if spec.keeps_shape else 1)
        traffic += 4 * spec.channels / strides[index] ** 2
    pixels = width * height * (1 + (max(width, height) > LAST_LEVEL_SIDE) / 16)
    return pixels * (products / ceilings(device)[0] if device.type == "cpu" else traffic / ceilings(device)[1])
