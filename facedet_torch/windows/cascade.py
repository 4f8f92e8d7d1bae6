"""A boosted cascade of Haar-like features (Viola and Jones), which may reject after every learner."""

from typing import NamedTuple

import torch
from torch import Tensor

from facedet_torch.devices import memory_budget

BINS = 32
REJECTED = -1000.0  # a rejected window scores this, plus the share of the learners that it passed
STAGES = (4, 12, 32, 96, 256)  # learners after which the survivors are gathered
BYTES_A_VOTE = 256  # while plain torch computes it


class Cascade(NamedTuple):
    """T weak learners. A feature is the weighted sum of two rectangles, over the window's deviation."""

    rectangles: Tensor  # (T, 2, 5) int32: top, left, bottom, right, weight
    scales: Tensor  # (T,): a feature falls in bin floor(feature · scale) + offset
    offsets: Tensor  # (T,) int32
    votes: Tensor  # (T, BINS)
    floors: Tensor  # (T,): a window whose sum of votes falls below this is rejected


def integral(values: Tensor) -> Tensor:
    """(H + 1, W + 1) int32. It may wrap round, which cancels in the sum of any rectangle that fits 32 bits."""
    sums = values.new_zeros(values.shape[0] + 1, values.shape[1] + 1, dtype=torch.int32)
    sums[1:, 1:] = values.cumsum(1, dtype=torch.int32).cumsum(0, dtype=torch.int32)
    return sums


def corner_offsets(rectangles: Tensor, pitch: int) -> Tensor:
    """(..., 4): where in a flat integral image a rectangle's sum is read, with the signs + - - +."""
    top, left, bottom, right = rectangles[..., :4].unbind(-1)
    return torch.stack([top * pitch + left, top * pitch + right, bottom * pitch + left, bottom * pitch + right], -1)


def learner_table(model: Cascade, pitch: int) -> Tensor:
    """(learners, 11), as the kernels read it: both rectangles' corner offsets, their weights, and the bin offset."""
    offsets = corner_offsets(model.rectangles, pitch).flatten(1)
    return torch.cat([offsets, model.rectangles[..., 4], model.offsets[:, None]], 1)


def inverse_deviation(total: Tensor, squares: Tensor, count: int) -> Tensor:
    """1 / (count · deviation), with one grey level added so that a blank window is safe."""
    return (count * squares.long() - total.long() ** 2 + count * count).float().sqrt().reciprocal()


def to_bins(sums: Tensor, inverse: Tensor, scales: Tensor, offsets: Tensor) -> Tensor:
    """Two multiplications and no addition in floats, so that every back end rounds alike."""
    return (sums * inverse).mul_(scales).floor_().add_(offsets).clamp_(0, BINS - 1)


def prepare(canvas: Tensor, corners: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """The canvas's integral image, each window's corner in it, and each window's `inverse_deviation`."""
    sums = integral(canvas)
    squares = integral(canvas.int().square())
    pitch = canvas.shape[1] + 1
    corners = corners + corners // canvas.shape[1]
    totals, square_totals = [
        image[side:, side:] - image[side:, :-side] - image[:-side, side:] + image[:-side, :-side]
        for image in (sums, squares)
    ]
    inverse = inverse_deviation(totals, square_totals, side * side)
    return sums, corners, inverse.flatten()[corners - corners // pitch * side]


def stages(count: int) -> list[range]:
    ends = [end for end in STAGES if end < count] + [count]
    return [range(start, end) for start, end in zip([0, *ends], ends, strict=False)]


def cascade(canvas: Tensor, corners: Tensor, side: int, model: Cascade) -> Tensor:
    """(N,): each side × side window's sum of votes."""
    sums, corners, inverse = prepare(canvas, corners, side)
    offsets = corner_offsets(model.rectangles, sums.shape[1])
    count = len(model.votes)
    scores = torch.zeros_like(inverse)
    alive = torch.arange(len(corners), device=canvas.device)
    for stage in stages(count):
        learners = torch.arange(stage.start, stage.stop, device=canvas.device)
        for tile in alive.split(
            2**18 // len(stage) if canvas.is_cpu else memory_budget() // BYTES_A_VOTE // len(stage)
        ):
            a, b, c, d = sums.flatten()[corners[tile, None, None, None] + offsets[learners]].unbind(-1)
            features = ((a - b - c + d) * model.rectangles[learners, :, 4]).sum(2)
            bins = to_bins(features.float(), inverse[tile, None], model.scales[learners], model.offsets[learners])
            running = scores[tile, None] + model.votes[learners, bins.long()].cumsum(1)
            failed, first = (running < model.floors[learners]).max(1)
            scores[tile] = torch.where(failed, REJECTED + learners[first] / count, running[:, -1])
        alive = alive[scores[alive] > REJECTED + 1]
    return scores
