"""Launching on the right GPU, and compiling only once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor

_launching = threading.Lock()


@contextmanager
def launching_on(tensor: Tensor) -> Iterator[None]:
    """Triton launches on the current GPU, wherever its arguments are.

    Threads take turns, or each would compile a new kernel for itself. A launch holds the GIL anyway.
    """
    with _launching, torch.cuda.device(tensor.device) if tensor.is_cuda else nullcontext():
        yield
