"""Per-window plane subtraction and histogram equalisation, in integers so that kernels can match them.

For a window I of n × n = N pixels, with u, v in {-(n-1), ..., n-3, n-1}, the best plane is

    (3·u·Σ(uI) + 3·v·Σ(vI) + (N-1)·ΣI) / (N·(N-1))
"""

from typing import Literal, get_args

import torch
from torch import Tensor

Preprocessing = Literal["none", "plane", "equalize", "both"]
PREPROCESSINGS = get_args(Preprocessing)


def subtracts_plane(preprocessing: str) -> bool:
    return preprocessing in ("plane", "both")


def equalizes(preprocessing: str) -> bool:
    return preprocessing in ("equalize", "both")


def ramp(size: int, device: torch.device) -> Tensor:
    return torch.arange(1 - size, size, 2, device=device)


def without_plane(windows: Tensor) -> Tensor:
    """Float (..., n, n) less its best plane. The map is symmetric, so it can move onto a template."""
    u = ramp(windows.shape[-1], windows.device).to(windows.dtype)
    norm = len(u) * u.square().sum()
    centred = windows - windows.mean((-2, -1), keepdim=True)
    across = (centred * u).sum((-2, -1), keepdim=True) / norm
    down = (centred * u[:, None]).sum((-2, -1), keepdim=True) / norm
    return centred - across * u - down * u[:, None]


def subtract_plane(windows: Tensor) -> Tensor:
    """I - plane + 128, rounded half up and clamped to uint8."""
    count = windows.shape[-1] ** 2
    divisor = count * (count - 1)
    u = ramp(windows.shape[-1], windows.device)
    columns, rows = windows.sum(1), windows.sum(2)
    across = divisor // 2 - (count - 1) * rows.sum(1, True) - 3 * (columns * u).sum(1, True) * u
    down = -3 * (rows * u).sum(1, True) * u
    # floor((a + b) / d) from the two quotients and a carry takes 2n divisions, not n².
    carry = (across % divisor).int()[:, None] >= (divisor - down % divisor).int()[..., None]
    shift = (across // divisor + 128).short()[:, None] + (down // divisor).short()[..., None]
    return (shift + carry + windows).clamp_(0, 255).to(torch.uint8)


def equalize(windows: Tensor) -> Tensor:
    """A level with c of the N pixels at or below it becomes (255c + N/2) // N."""
    grey = windows.flatten(1).long()
    count = grey.shape[1]
    histogram = torch.zeros(len(grey), 256, dtype=torch.int32, device=grey.device)
    histogram.scatter_add_(1, grey, histogram.new_ones(1).expand_as(grey))
    table = (255 * histogram.cumsum(1, dtype=torch.int32) + count // 2) // count
    return table.to(torch.uint8).gather(1, grey).view_as(windows)


def box_sums(values: Tensor, size: int) -> Tensor:
    """The sum of every size × size window of an integer image. Floats would drift on large ones."""
    for axis in (0, 1):
        running = values.cumsum(axis)
        values = running.narrow(axis, size - 1, running.shape[axis] - size + 1).clone()
        later = values.shape[axis] - 1
        values.narrow(axis, 1, later).sub_(running.narrow(axis, 0, later))
    return values


def window_moments(canvas: Tensor, size: int, plane: bool) -> tuple[Tensor, Tensor]:
    """For every window of a uint8 image, with or without its plane: the mean, and Σ(x - mean)², exactly."""
    count = size * size
    grey = canvas.long()
    total = box_sums(grey, size)
    spread = (count - 1) * (count * box_sums(grey * grey, size) - total * total)
    if plane:
        y, x = (torch.arange(side, device=canvas.device) for side in canvas.shape)
        for position, corner in ((x, x[: total.shape[1]]), (y[:, None], y[: len(total), None])):
            slope = 2 * box_sums(grey * position, size) - (2 * corner + size - 1) * total
            spread -= 3 * slope * slope
        total = torch.full_like(total, 128 * count)
    return total.float() / count, spread.float() / (count * (count - 1))
