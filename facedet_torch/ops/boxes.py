"""Boxes are x1 y1 x2 y2."""

import torch
from torch import Tensor


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union of (..., 4) boxes, broadcast against each other."""
    corner = torch.maximum(first[..., :2], second[..., :2])
    sides = (torch.minimum(first[..., 2:], second[..., 2:]) - corner).clamp(min=0)
    shared = sides[..., 0] * sides[..., 1]
    return shared / (area(first) + area(second) - shared).clamp(min=1e-9)


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def holds(boxes: Tensor, points: Tensor) -> Tensor:
    """Whether each (..., 4) box holds each (..., 2) point, broadcast."""
    return ((boxes[..., :2] <= points) & (points <= boxes[..., 2:])).all(-1)


def suppress(boxes: Tensor, overlap: float, limit: int) -> Tensor:
    """Greedy non-maximum suppression of boxes sorted best first: the indices of up to `limit` survivors."""
    from torchvision.ops import nms  # slow to import, and the CPU has a kernel

    kept = torch.zeros(0, dtype=torch.long, device=boxes.device)
    # In chunks, since nms takes quadratic time and memory.
    for chunk in torch.arange(len(boxes), device=boxes.device).split(8192):
        rivals = torch.cat([kept, chunk])
        rank = torch.arange(len(rivals), 0, -1, dtype=boxes.dtype, device=boxes.device)
        kept = rivals[nms(boxes[rivals], rank, overlap)]
        if len(kept) >= limit:
            break
    return kept[:limit]
