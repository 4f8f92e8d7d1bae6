"""Greedy non-maximum suppression."""

import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from facedet_torch.jit.compiling import kernel
from facedet_torch.jit.simd import load, maximum, minimum, total


def nms(boxes: Tensor, overlap: float, limit: int) -> Tensor:
    return torch.from_numpy(nms_sorted(boxes.contiguous().numpy(), overlap, limit))


@kernel
def nms_sorted(boxes: ndarray, overlap: float, limit: int) -> ndarray:
    limit = min(limit, len(boxes))
    kept = np.empty(limit, np.int64)
    count = 0
    pitch = limit + 16
    sides = np.zeros((4, pitch), float32)
    for n in range(len(boxes)):
        left, top, right, bottom = boxes[n, 0], boxes[n, 1], boxes[n, 2], boxes[n, 3]
        for k in range(0, count, 16):
            x1, y1 = load(sides, k, 16), load(sides, pitch + k, 16)
            x2, y2 = load(sides, 2 * pitch + k, 16), load(sides, 3 * pitch + k, 16)
            width = minimum(x2, right) - maximum(x1, left)
            height = minimum(y2, bottom) - maximum(y1, top)
            shared = maximum(width, 0) * maximum(height, 0)
            union = (x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - shared
            if total(maximum(shared / maximum(union, 1e-9) - overlap, 0)) > 0:
                break
        else:
            sides[0, count], sides[1, count], sides[2, count], sides[3, count] = left, top, right, bottom
            kept[count] = n
            count += 1
            if count == limit:
                break
    return kept[:count]
