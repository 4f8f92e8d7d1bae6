"""A pool for serial `nogil` kernels. It follows torch's thread count and survives a fork.

Numba's own `parallel=True` would kill forked DataLoader workers and change torch's thread count.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch


@cache
def pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(os.cpu_count() or 1, 2), "facedet")  # threads start on demand


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)


def in_chunks(work: Callable[[slice], object], count: int, chunk: int) -> None:
    """Call `work` on slices of range(count). Each thread, the caller's too, takes the next when free."""
    starts = iter(range(0, count, chunk))

    def drain() -> None:
        for start in starts:
            work(slice(start, min(start + chunk, count)))

    helpers = [pool().submit(drain) for _ in range(min(torch.get_num_threads(), -(-count // chunk)) - 1)]
    drain()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
