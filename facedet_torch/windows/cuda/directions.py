"""The distance of a directional image from a template."""

import math

import triton
import triton.language as tl
from torch import Tensor

from facedet_torch.jit.launching import OPTIONS, launching_on
from facedet_torch.windows.filters import CELL, first_block

RANDOM_COST = tl.constexpr(2 / math.pi)


def direction_distance(windows: Tensor, cells: Tensor, strokes: Tensor, blocks: int, contrast: float) -> Tensor:
    out = strokes.new_empty(len(windows))
    size = windows.shape[1]
    corners = (first_block(blocks) + (cells - 1) * CELL).int()
    with launching_on(windows):
        direction_kernel[(len(windows),)](
            *(windows.contiguous(), corners.contiguous(), strokes.contiguous(), out, len(cells), contrast),
            *(size, blocks, triton.next_power_of_2(len(cells))),
            num_warps=1,
            **OPTIONS,
        )
    return out


@triton.jit
def direction_kernel(
    windows: tl.tensor,
    corners: tl.tensor,
    strokes: tl.tensor,
    out: tl.tensor,
    cells: tl.tensor,
    contrast: tl.tensor,
    size: tl.constexpr,
    blocks: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    cell = tl.minimum(tl.arange(0, lanes), cells - 1)
    corner = windows + tl.program_id(0).to(tl.int64) * size * size
    corner += tl.load(corners + 2 * cell) * size + tl.load(corners + 2 * cell + 1)
    energy = tl.zeros((lanes,), tl.float32)
    cosine = tl.zeros((lanes,), tl.float32)
    sine = tl.zeros((lanes,), tl.float32)
    for y in tl.static_range(blocks):
        for x in tl.static_range(blocks):
            at = corner + (y * size + x)
            falling = tl.load(at + (size + 1)).to(tl.float32) - tl.load(at).to(tl.float32)
            rising = tl.load(at + 1).to(tl.float32) - tl.load(at + size).to(tl.float32)
            energy += (falling * falling + rising * rising) / 2
            cosine += falling * rising
            sine += (falling * falling - rising * rising) / 2
    energy = tl.maximum(energy, 1e-12)
    length = tl.sqrt(cosine * cosine + sine * sine)
    weight = length / energy * tl.minimum(tl.sqrt(energy) / (blocks * contrast), 1.0)
    along = cosine * tl.load(strokes + 3 * cell) + sine * tl.load(strokes + 3 * cell + 1)
    error = tl.sqrt(tl.maximum(along / tl.maximum(length, 1e-12) / 2 + 0.5, 0.0))
    share = tl.load(strokes + 3 * cell + 2, tl.arange(0, lanes) < cells, 0.0)
    tl.store(out + tl.program_id(0), tl.sum((weight * (error - RANDOM_COST) + RANDOM_COST) * share))
