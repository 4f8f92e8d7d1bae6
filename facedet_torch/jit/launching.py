"""Launching on the right GPU, and compiling only once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

OPTIONS = {"enable_fp_fusion": True}  # for every launch, since Triton warns that its default will change

_launching = threading.Lock()


@contextmanager
def launching_on(tensor: Tensor) -> Iterator[None]:
    """Triton launches on the current GPU, wherever its arguments are.

    Threads take turns, or each would compile a new kernel for itself. A launch holds the GIL anyway.
    """
    with _launching, torch.cuda.device(tensor.device) if tensor.is_cuda else nullcontext():
        yield


class Launcher:
    """A kernel with its constants, for one GPU and for arguments that always specialise it in the same way.

    Triton's own call looks up the machine code each time, which takes longer than a small kernel runs.
    """

    def __init__(self, kernel: Any, options: dict[str, Any], **constants: Any) -> None:
        self.kernel = kernel
        self.options = OPTIONS | options
        self.constants = [constants[name] for name in kernel.arg_names[-len(constants) :]]
        self.compiled: Any = None  # which Triton's interpreter never gives

    def __call__(self, grid: tuple[int, int, int], *arguments: Any) -> None:
        if self.compiled is None:
            self.compiled = self.kernel[grid](*arguments, *self.constants, **self.options)
        else:
            self.compiled[grid](*arguments, *self.constants)
