"""Plane subtraction and equalisation, fused with what follows. A window stays in registers."""

import triton
import triton.language as tl
from torch import Tensor

from facedet_torch.jit.launching import OPTIONS, launching_on

WINDOWS_A_PROGRAM = 8
MOST_WEIGHTS = 8  # past this many, a matrix product of whole windows is faster


def preprocess(canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool) -> Tensor:
    out = canvas.new_empty(len(corners), size, size)
    return _scan("pixels", canvas, corners, size, plane, equalize, out, out)


def project(canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool, weights: Tensor) -> Tensor:
    out = weights.new_empty(len(corners), len(weights) + 2)
    return _scan("project", canvas, corners, size, plane, equalize, out, weights, len(weights)).T


def fuses_projection(size: int, count: int) -> bool:
    return count <= MOST_WEIGHTS


def lookup(canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool, table: Tensor) -> Tensor:
    return _scan("lookup", canvas, corners, size, plane, equalize, table.new_empty(len(corners)), table, table.shape[1])


def _scan(
    mode: str,
    canvas: Tensor,
    corners: Tensor,
    size: int,
    plane: bool,
    equalize: bool,
    out: Tensor,
    weights: Tensor,
    columns: int = 0,
) -> Tensor:
    lanes = triton.next_power_of_2(size * size)
    with launching_on(canvas):
        scan_kernel[(triton.cdiv(len(corners), WINDOWS_A_PROGRAM),)](
            *(canvas, canvas.shape[1], corners.contiguous(), len(corners), weights.contiguous(), out),
            *(mode, columns, size, lanes, plane, equalize, WINDOWS_A_PROGRAM),
            num_warps=max(1, lanes // 512),
            **OPTIONS,
        )
    return out


@triton.jit(do_not_specialize=["pitch", "windows"])
def scan_kernel(
    canvas: tl.tensor,
    pitch: tl.tensor,
    corners: tl.tensor,
    windows: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    mode: tl.constexpr,
    columns: tl.constexpr,
    size: tl.constexpr,
    lanes: tl.constexpr,
    plane: tl.constexpr,
    equalize: tl.constexpr,
    group: tl.constexpr,
) -> None:
    count: tl.constexpr = size * size
    divisor: tl.constexpr = count * (count - 1)
    position = tl.arange(0, lanes)
    inside = position < count
    y, x = position // size, position % size
    u, v = 2 * x - (size - 1), 2 * y - (size - 1)
    for member in range(group):
        window = tl.minimum(tl.program_id(0) * group + member, windows - 1).to(tl.int64)
        pixels = tl.load(canvas + tl.load(corners + window) + (y * pitch + x), inside, 0).to(tl.int32)
        if plane:
            level, across, down = tl.sum(pixels), tl.sum(pixels * u), tl.sum(pixels * v)
            if size > 20:
                level, across, down = level.to(tl.int64), across.to(tl.int64), down.to(tl.int64)
            # Raised by 1024 levels, since // rounds towards zero.
            numerators = (1024 * divisor + divisor // 2 - (count - 1) * level) - 3 * across * u - 3 * down * v
            shift = numerators.to(tl.uint64 if size > 20 else tl.uint32) // divisor
            pixels = tl.minimum(tl.maximum(pixels + shift.to(tl.int32) - (1024 - 128), 0), 255)
        if equalize:
            pixels = tl.where(inside, pixels, 255)  # spare lanes go to the last bin, which is capped
            below = tl.minimum(tl.cumsum(tl.histogram(pixels, 256)), count).to(tl.uint32)
            pixels = tl.gather((255 * below + count // 2) // count, pixels, 0).to(tl.int32)
        if mode == "pixels":
            tl.store(out + window * count + position, pixels.to(tl.uint8), inside)
        elif mode == "lookup":
            tl.store(out + window, tl.sum(tl.load(weights + columns * position + (pixels * columns >> 8), inside, 0.0)))
        else:
            centred = tl.where(inside, pixels - 128, 0)
            offset, squares = tl.sum(centred).to(tl.int64), tl.sum(centred * centred).to(tl.int64)
            row = out + window * (columns + 2)
            tl.store(row, 128 + offset.to(tl.float32) / count)
            tl.store(row + 1, (count * squares - offset * offset).to(tl.float32) / count)
            for k in tl.static_range(columns):
                tl.store(row + 2 + k, tl.sum(centred * tl.load(weights + k * count + position, inside, 0.0)))
