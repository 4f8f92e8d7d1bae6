"""How much of a scan is worked on at a time."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from facedet_torch.devices import memory_budget

BYTES_A_PIXEL = 64  # of a tile's windows on a GPU, through all their steps
BAND = 2**17  # pixels of a canvas whose maps stay in a CPU's cache


def in_tiles(work: Callable[[Tensor], Tensor], corners: Tensor, size: int, pixels: int = 2**19) -> Tensor:
    """Work on as many windows at a time as stay in the cache, or fill a GPU."""
    _keep_freed_memory()
    budget = pixels if corners.is_cpu else memory_budget() // BYTES_A_PIXEL
    return torch.cat([work(tile) for tile in corners.split(max(1, budget // size**2))])


@cache
def _keep_freed_memory() -> None:
    """Until glibc has seen a larger block freed, it hands back each tile's memory, at thrice the work's cost."""
    torch.empty(30 * 2**20, dtype=torch.uint8)
