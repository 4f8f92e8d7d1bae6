"""Loops that bound memory, in code that `torch.export` also traces."""

import torch


def pieces(count: int, size: int) -> list[slice]:
    """Slices of range(count), at least one. A graph cannot loop by its data, so it takes all at once."""
    if torch.compiler.is_exporting():
        return [slice(None)]
    size = max(size, 1)
    return [slice(start, start + size) for start in range(0, max(count, 1), size)]
