"""The cascade, on integral images."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from facedet_torch.jit.launching import OPTIONS, launching_on
from facedet_torch.windows.cascade import BINS, REJECTED, Cascade, learner_table, prepare, stages


def cascade(canvas: Tensor, corners: Tensor, side: int, model: Cascade) -> Tensor:
    """Each stage lists its survivors for the next. Their number never leaves the device."""
    sums, corners, inverse = prepare(canvas, corners, side)
    learners = learner_table(model, sums.shape[1])
    scores = torch.zeros_like(inverse)
    alive = torch.arange(len(corners), dtype=torch.int32, device=canvas.device)
    count = alive.new_full((1,), len(alive))
    for stage in stages(len(learners)):
        survivors = torch.empty_like(alive)
        survivor_count = torch.zeros_like(count)
        with launching_on(canvas):
            cascade_kernel[(triton.cdiv(len(alive), 128),)](
                *(sums, corners, inverse, learners, model.scales, model.votes.contiguous(), model.floors, scores),
                *(alive, count, survivors, survivor_count, stage.start, stage.stop, len(learners), BINS, REJECTED),
                **OPTIONS,
            )
        alive, count = survivors, survivor_count
    return scores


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
        at = sums + tl.load(corners + window)
        inverse = tl.load(inverses + window)
        score = tl.load(scores + window)
        alive = present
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
