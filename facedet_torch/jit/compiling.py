"""Numba's decorators as the kernels need them, with a cache on disk that can be trusted."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

# A kernel's helpers allocate nothing, so their arrays need no reference counts, which are slow atomics.
_HELPER = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
helper: Any = numba.njit(**_HELPER)
inlined: Any = numba.njit(**_HELPER, forceinline=True)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, and cache the machine code where some folder can be written."""
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    try:
        compiled._cache = _Cache(function)
    except RuntimeError:  # a read-only install with no home folder
        _announce("set NUMBA_CACHE_DIR to a folder that can be written, to keep them")
    return compiled


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba watches only the kernel's own file, but helpers and constants from others are compiled in too.
        self._cache_file._source_stamp = self._cache_file._source_stamp, _source_digest()

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            compiled = super().load_overload(signature, context)
        except Exception:  # a damaged file raises many kinds; without it, the kernel compiles again
            compiled = None
            with suppress(OSError):
                self.flush()
        if compiled is None:
            _announce("later runs find them cached")
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # a full disk, or a damaged index that could not be replaced
            super().save_overload(signature, compiled)


@cache
def _announce(outlook: str) -> None:
    logging.getLogger(__name__).info("Compiling kernels for this processor takes some seconds; %s.", outlook)


@cache
def _source_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
