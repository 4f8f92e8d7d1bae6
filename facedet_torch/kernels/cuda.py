"""Triton mirrors of `ops.scan`. A window stays in the registers of one warp, or of four at 60 px."""

import math
from contextlib import AbstractContextManager, nullcontext

import torch
import triton
import triton.language as tl
from torch import Tensor

from facedet_torch.ops.boxes import suppress
from facedet_torch.ops.cascade import BINS, REJECTED, Cascade, corner_offsets, prepare, stages
from facedet_torch.ops.filters import CELL, first_block
from facedet_torch.ops.pyramid import SUBPIXELS
from facedet_torch.ops.scan import correlate

__all__ = ["cascade", "correlate", "direction_distance", "levels", "lookup", "project", "resample", "suppress"]

WINDOWS_A_PROGRAM = 8
RANDOM_COST = tl.constexpr(2 / math.pi)


def resample(image: Tensor, table: Tensor, spans: Tensor, canvas: Tensor) -> None:
    grid = (triton.cdiv(canvas.shape[0], 4) * triton.cdiv(canvas.shape[1], 32), len(table))
    with on_device_of(canvas):
        resample_kernel[grid](image, image.shape[1], table, spans, canvas, canvas.shape[1], SUBPIXELS)


def levels(canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool) -> Tensor:
    out = canvas.new_empty(len(corners), size, size)
    return _scan("levels", canvas, corners, size, plane, equalize, out, out)


def project(canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool, weights: Tensor) -> Tensor:
    out = weights.new_empty(len(corners), len(weights) + 2)
    return _scan("project", canvas, corners, size, plane, equalize, out, weights, len(weights)).T


def lookup(canvas: Tensor, corners: Tensor, size: int, plane: bool, equalize: bool, table: Tensor) -> Tensor:
    return _scan("lookup", canvas, corners, size, plane, equalize, table.new_empty(len(corners)), table, table.shape[1])


def direction_distance(windows: Tensor, cells: Tensor, strokes: Tensor, blocks: int, contrast: float) -> Tensor:
    out, size = strokes.new_empty(len(windows)), windows.shape[1]
    corners = (first_block(blocks) + (cells - 1) * CELL).int()
    with on_device_of(windows):
        direction_kernel[(len(windows),)](
            *(windows.contiguous(), corners.contiguous(), strokes.contiguous(), out, len(cells), contrast),
            *(size, blocks, triton.next_power_of_2(len(cells))),
            num_warps=1,
        )
    return out


def cascade(canvas: Tensor, corners: Tensor, side: int, model: Cascade) -> Tensor:
    """Each stage lists its survivors for the next. Their number never leaves the device."""
    sums, corners, inverse = prepare(canvas, corners, side)
    offsets = corner_offsets(model.rectangles, sums.shape[1]).flatten(1)
    learners = torch.cat([offsets, model.rectangles[..., 4], model.offsets[:, None]], 1)
    scores, alive = (torch.zeros_like(inverse), torch.arange(len(corners), dtype=torch.int32, device=canvas.device))
    count = alive.new_full((1,), len(alive))
    for stage in stages(len(learners)):
        survivors, survivor_count = torch.empty_like(alive), torch.zeros_like(count)
        with on_device_of(canvas):
            cascade_kernel[(triton.cdiv(len(alive), 128),)](
                *(sums, corners, inverse, learners, model.scales, model.votes.contiguous(), model.floors, scores),
                *(alive, count, survivors, survivor_count, stage.start, stage.stop, len(learners), BINS, REJECTED),
            )
        alive, count = survivors, survivor_count
    return scores


def on_device_of(tensor: Tensor) -> AbstractContextManager:
    """Triton launches on the current GPU, wherever its arguments are."""
    return torch.cuda.device(tensor.device) if tensor.is_cuda else nullcontext()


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
    with on_device_of(canvas):
        scan_kernel[(triton.cdiv(len(corners), WINDOWS_A_PROGRAM),)](
            *(canvas, canvas.shape[1], corners.contiguous(), len(corners), weights.contiguous(), out),
            *(mode, columns, size, lanes, plane, equalize, WINDOWS_A_PROGRAM),
            num_warps=max(1, lanes // 1024),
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
        if mode == "levels":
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


@triton.jit(do_not_specialize=["image_pitch", "pitch"])
def resample_kernel(
    image: tl.tensor,
    image_pitch: tl.tensor,
    table: tl.tensor,
    spans: tl.tensor,
    canvas: tl.tensor,
    pitch: tl.tensor,
    subpixels: tl.constexpr,
) -> None:
    patch = table + 6 * tl.program_id(1)
    height, width = tl.load(patch + 2), tl.load(patch + 3)
    blocks = tl.cdiv(width, 32)
    if tl.program_id(0) // blocks * 4 < height:
        y = tl.minimum(tl.program_id(0) // blocks * 4 + tl.arange(0, 4), height - 1)[:, None]
        x = tl.minimum(tl.program_id(0) % blocks * 32 + tl.arange(0, 32), width - 1)[None, :]
        down, across = spans + 2 * (tl.load(patch + 4) + y), spans + 2 * (tl.load(patch + 5) + x)
        top, bottom = tl.load(down).to(tl.int32), tl.load(down + 1).to(tl.int32)
        left, right = tl.load(across).to(tl.int32), tl.load(across + 1).to(tl.int32)
        columns = tl.max(tl.cdiv(right, subpixels) - left // subpixels)
        rows = tl.max(tl.cdiv(bottom, subpixels) - top // subpixels)
        sums = tl.zeros((4, 32), tl.int64)
        for i in range(rows):
            row = top // subpixels + i
            tall = tl.minimum(bottom, (row + 1) * subpixels) - tl.maximum(top, row * subpixels)
            line = tl.zeros((4, 32), tl.int32)
            for j in range(columns):
                column = left // subpixels + j
                wide = tl.minimum(right, (column + 1) * subpixels) - tl.maximum(left, column * subpixels)
                line += tl.load(image + (row * image_pitch + column), (tall > 0) & (wide > 0), 0).to(tl.int32) * wide
            sums += line.to(tl.int64) * tall
        area = (bottom - top).to(tl.int64) * (right - left)
        place = canvas + (tl.load(patch) + y) * pitch + tl.load(patch + 1) + x
        tl.store(place, ((2 * sums + area) // (2 * area)).to(tl.uint8))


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
    energy, cosine, sine = (
        tl.zeros((lanes,), tl.float32),
        tl.zeros((lanes,), tl.float32),
        tl.zeros((lanes,), tl.float32),
    )
    for y in tl.static_range(blocks):
        for x in tl.static_range(blocks):
            at = corner + (y * size + x)
            falling = tl.load(at + (size + 1)).to(tl.float32) - tl.load(at).to(tl.float32)
            rising = tl.load(at + 1).to(tl.float32) - tl.load(at + size).to(tl.float32)
            energy += (falling * falling + rising * rising) / 2
            cosine += falling * rising
            sine += (falling * falling - rising * rising) / 2
    energy, length = tl.maximum(energy, 1e-12), tl.sqrt(cosine * cosine + sine * sine)
    weight = length / energy * tl.minimum(tl.sqrt(energy) / (blocks * contrast), 1.0)
    along = cosine * tl.load(strokes + 3 * cell) + sine * tl.load(strokes + 3 * cell + 1)
    error = tl.sqrt(tl.maximum(along / tl.maximum(length, 1e-12) / 2 + 0.5, 0.0))
    share = tl.load(strokes + 3 * cell + 2, tl.arange(0, lanes) < cells, 0.0)
    tl.store(out + tl.program_id(0), tl.sum((weight * (error - RANDOM_COST) + RANDOM_COST) * share))


@triton.jit(do_not_specialize=["first", "last", "length"])
def cascade_kernel(
    sums: tl.tensor,
    corners: tl.tensor,
    inverses: tl.tensor,
    learners: tl.tensor,
    scales: tl.tensor,
    votes: tl.tensor,
    floors: tl.tensor,
    scores: tl.tensor,
    listed: tl.tensor,
    listed_count: tl.tensor,
    survivors: tl.tensor,
    survivor_count: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    length: tl.tensor,
    bins: tl.constexpr,
    rejected: tl.constexpr,
) -> None:
    if tl.program_id(0) * 128 < tl.load(listed_count):
        slot = tl.program_id(0) * 128 + tl.arange(0, 128)
        present = slot < tl.load(listed_count)
        window = tl.load(listed + slot, present, 0)
        at, inverse = sums + tl.load(corners + window), tl.load(inverses + window)
        score, alive = tl.load(scores + window), present
        for t in range(first, last):
            feature = tl.zeros((128,), tl.int32)
            for corner in tl.static_range(8):
                weight = tl.load(learners + 11 * t + 8 + corner // 4) * (1 if corner % 4 % 3 == 0 else -1)
                feature += weight * tl.load(at + tl.load(learners + 11 * t + corner), alive, 0)
            index = tl.floor(feature.to(tl.float32) * inverse * tl.load(scales + t)) + tl.load(learners + 11 * t + 10)
            summed = score + tl.load(votes + bins * t + tl.minimum(tl.maximum(index, 0), bins - 1).to(tl.int32))
            passes = summed >= tl.load(floors + t)
            score = tl.where(alive, tl.where(passes, summed, rejected + t / length), score)
            alive = alive & passes
        tl.store(scores + window, score, present)
        start = tl.atomic_add(survivor_count, tl.sum(alive.to(tl.int32)))
        tl.store(survivors + start + tl.cumsum(alive.to(tl.int32)) - 1, window, alive)
