"""Boxes are x1 y1 x2 y2, along a tensor's last dimension."""

import torch
from torch import Tensor

from facedet_torch.tracing import pieces

NMS_CHUNK = 8192  # boxes; torchvision's time and memory grow with their square


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union of (..., 4) boxes, broadcast against each other."""
    corner = torch.maximum(first[..., :2], second[..., :2])
    overlap = (torch.minimum(first[..., 2:], second[..., 2:]) - corner).clamp(min=0)
    shared = overlap[..., 0] * overlap[..., 1]
    return shared / (area(first) + area(second) - shared).clamp(min=1e-9)


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def sides(boxes: Tensor) -> Tensor:
    """(..., 2): width and height."""
    return boxes[..., 2:] - boxes[..., :2]


def longer_side(boxes: Tensor) -> Tensor:
    return sides(boxes).amax(-1)


def centres(boxes: Tensor) -> Tensor:
    """(..., 2): x and y."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def contains(boxes: Tensor, points: Tensor) -> Tensor:
    """Whether each (..., 4) box contains each (..., 2) point, broadcast."""
    return ((boxes[..., :2] <= points) & (points <= boxes[..., 2:])).all(-1)


def nms(boxes: Tensor, overlap: float, limit: int) -> Tensor:
    """Greedy non-maximum suppression of (N, 4) boxes sorted best first: the indices of up to `limit` survivors."""
    everyone = torch.arange(boxes.shape[0], device=boxes.device)
    kept = everyone[:0]
    for piece in pieces(boxes.shape[0], NMS_CHUNK):
        if kept.shape[0] >= limit:
            break
        rivals = torch.cat([kept, everyone[piece]])
        kept = rivals[_survivors(boxes[rivals], overlap)]
    return kept[:limit]


def _survivors(boxes: Tensor, overlap: float) -> Tensor:
    import torchvision  # slow to import, and the CPU has a kernel

    # In an exported graph its operator insists on two survivors, so two empty boxes come last.
    padded = torch.cat([boxes, boxes.new_zeros(2, 4)])
    rank = torch.arange(padded.shape[0], 0, -1, device=boxes.device).to(boxes.dtype)
    return torchvision.ops.nms(padded, rank, overlap)[:-2]
