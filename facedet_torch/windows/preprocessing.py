"""Per-window plane subtraction and histogram equalisation, in integers so that kernels can match them.

For a window I of n × n = N pixels, with u, v in {-(n-1), ..., n-3, n-1}, the best plane is

    (3·u·Σ(uI) + 3·v·Σ(vI) + (N-1)·ΣI) / (N·(N-1))
"""

import math
from functools import cache
from typing import Literal, get_args

import torch
from torch import Tensor

from facedet_torch.devices import full_precision, send

Preprocessing = Literal["none", "plane", "equalize", "both"]
PREPROCESSINGS = get_args(Preprocessing)
SHIFT_BITS = 10  # with its sign: subtracting a plane moves a pixel by up to 264 levels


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
    """I - plane + 128 for uint8 (B, n, n), rounded half up and clamped to 0…255, as int32.

    The shift is floor((a + b·u + c·v) / d) for whole a, b and c. Dividing at each pixel is slow, so those three are
    divided first, in fixed point. That errs by less than n units, and n are added, so no shift falls below its floor.
    """
    size = windows.shape[-1]
    divisor = size**2 * (size**2 - 1)
    distinct = divisor // math.gcd(3, size**2 - 1)  # fractions that a shift can have
    bits = (2 * size * distinct).bit_length()  # or the error could reach from one of them to the next
    dtype = torch.int32 if bits + SHIFT_BITS <= 32 else torch.int64
    basis, factors, offsets = _plane_constants(size, windows.device)
    levels = windows.flatten(1)
    with full_precision(windows.device):
        sums = (levels.float() @ basis.T).T.contiguous()
    numerators = torch.addcmul(offsets, sums.long(), factors)
    a, b, c = (((numerators << bits) + divisor // 2) // divisor).to(dtype)[..., None]
    _, u, v = basis.to(dtype)
    shifts = (b * u).addcmul_(c, v).add_(a + size).bitwise_right_shift_(bits)
    return shifts.int().add_(levels.int()).clamp_(0, 255).view_as(windows)


@cache
def _plane_constants(size: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """1, u and v at each pixel; and what turns a window's sums over those into a, b and c."""
    count = size * size
    u = ramp(size, torch.device("cpu"))
    basis = torch.stack([torch.ones(count), u.repeat(size), u.repeat_interleave(size)])
    offset = count * (count - 1) * 257 // 2  # 128, and a half for rounding
    return (
        send(basis, device),
        send(torch.tensor([[1 - count], [-3], [-3]]), device),
        send(torch.tensor([[offset], [0], [0]]), device),
    )


def equalize(windows: Tensor) -> Tensor:
    """A level with c of the N pixels at or below it becomes (255c + N/2) // N, as int32."""
    grey = windows.flatten(1).long()
    count = grey.shape[1]
    histogram = torch.zeros(len(grey), 256, dtype=torch.int32, device=grey.device)
    ones = histogram.new_ones(count)  # a single one, expanded both ways, takes twice as long to scatter
    histogram.scatter_add_(1, grey, ones.expand_as(grey))
    below = histogram.cumsum_(1).float()
    table = below.mul_(255 / count).add_((count // 2 + 0.5) / count).int()  # the half outweighs any rounding
    return table.gather(1, grey).view_as(windows)


def box_sums(values: Tensor, size: int) -> Tensor:
    """The sum of every size × size window of an integer image, from sums over 1, 2, 4… pixels."""
    for axis in (0, 1):
        length = values.shape[axis] - size + 1
        parts = []
        for bit in range(size.bit_length()):
            if bit:
                half = 2**bit // 2
                remaining = values.shape[axis] - half
                values = values.narrow(axis, 0, remaining) + values.narrow(axis, half, remaining)
            if size >> bit & 1:
                parts.append(values.narrow(axis, size % 2**bit, length))
        values = sum(parts[1:], parts[0])
    return values


def window_moments(canvas: Tensor, size: int, plane: bool) -> tuple[Tensor, Tensor]:
    """For every window of a uint8 image, with or without its plane: the mean, and Σ(x - mean)², exactly."""
    count = size * size
    grey = canvas.int()
    total = box_sums(grey, size)
    spread = box_sums(grey * grey, size).long().mul_(count).addcmul_(wide := total.long(), wide, value=-1)
    if not plane:
        return total / count, spread / count
    spread *= count - 1
    y, x = (torch.arange(side, dtype=torch.int32, device=canvas.device) for side in canvas.shape)
    for position, corner in ((x, x[: total.shape[1]]), (y[:, None], y[: len(total), None])):
        slope = (2 * box_sums(grey * position, size) - (2 * corner + size - 1) * total).long()  # a wrap cancels
        spread.addcmul_(slope, slope, value=-3)
    return torch.full_like(total, 128, dtype=torch.float32), spread / (count * (count - 1))
