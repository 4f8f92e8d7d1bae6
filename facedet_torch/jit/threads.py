"""Running serial `nogil` kernels on as many threads as torch uses.

Numba's own `parallel=True` would kill forked DataLoader workers and change torch's thread count. A pool
of our own would fight torch's OpenMP threads, which spin for milliseconds after each operation and so
halve a kernel's speed. So the work goes to those very threads where it can, and to a pool elsewhere.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

Job = ctypes.CFUNCTYPE(None, ctypes.py_object)


def _openmp_parallel() -> Any:
    entry = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None) if sys.platform == "linux" else None
    if entry:
        entry.argtypes = [Job, ctypes.py_object, ctypes.c_uint, ctypes.c_uint]
        entry.restype = None
    return entry


def _after_fork() -> None:
    global _parallel, _pool
    # The parent's threads are gone, and OpenMP would wait for them.
    _parallel = None
    _pool = ThreadPoolExecutor(256)


def _is_forked() -> bool:
    """Linux flags a process that was forked and has not since run a program of its own."""
    try:
        with open("/proc/self/stat", "rb") as status:  # noqa: PTH123
            return bool(int(status.read().rpartition(b")")[2].split()[6]) & 0x40)
    except OSError:
        return True


_parallel = None if _is_forked() else _openmp_parallel()
_pool = ThreadPoolExecutor(256)
_call = Job(lambda job: job())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def together(work: Callable[[], object], most: int) -> None:
    """Call `work` on up to `most` threads, the caller's among them. Any one call must be able to do it all."""
    threads = torch.get_num_threads()
    if min(threads, most) <= 1:
        work()
        return
    errors: list[BaseException] = []
    seats = iter(range(most))

    def guarded() -> None:
        try:
            if next(seats, None) is not None:
                work()
        except BaseException as error:  # it cannot pass through C
            errors.append(error)

    if _parallel:
        _parallel(_call, guarded, threads, 0)  # a smaller team would make OpenMP end the other threads
    else:
        helpers = [_pool.submit(guarded) for _ in range(min(threads, most) - 1)]
        guarded()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    if errors:
        raise errors[0]


def in_chunks(work: Callable[[slice], object], count: int, chunk: int) -> None:
    """Call `work` on slices of range(count). Each thread takes the next when it is free."""
    starts = iter(range(0, count, chunk))

    def drain() -> None:
        for start in starts:
            work(slice(start, min(start + chunk, count)))

    together(drain, -(-count // chunk))
