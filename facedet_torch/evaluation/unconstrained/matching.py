"""Pairing one image's detections, best first, with its labelled faces, by each set's own rule."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from facedet_torch.boxes import area, centres, contains, iou
from facedet_torch.structures import Sample

BOTH_ENDS = torch.tensor([0, 0, 1, 1])  # added to a box, so that a side counts both its end pixels
OUTLINE = 0.5  # pixels by which an ellipse that OpenCV fills reaches past its radii


class Match(NamedTuple):
    face: Tensor  # (M,): the face that each detection is on, or -1
    hit: Tensor  # (M,) bool: the first on its face; later ones are false
    credit: Tensor  # (M,): what it adds to FDDB's continuous score


def match_by_overlap(sample: Sample, boxes: Tensor) -> Match:
    return _best_pairs(_chunked_iou(boxes, sample.boxes), 0.5)


def match_wider(sample: Sample, boxes: Tensor) -> Match:
    """WIDER counts both end pixels in a side."""
    return _best_pairs(_chunked_iou(boxes + BOTH_ENDS, sample.boxes + BOTH_ENDS), 0.5)


def match_cmu(sample: Sample, boxes: Tensor) -> Match:
    """Ours, as the set has no rule: the box holds the eyes and the mouth, and is at most five eye distances wide."""
    points = torch.cat([sample.eyes, sample.extras["mouth"][:, None]], 1)
    fits = contains(boxes[:, None, None], points).all(2) & ((boxes[:, 2] - boxes[:, 0])[:, None] <= 2.5 * sample.sizes)
    return _best_pairs(fits * _nearness(sample, boxes), 1e-9)


def match_by_centre(sample: Sample, boxes: Tensor) -> Match:
    """Ours: the box holds the face's centre, and is within a factor of two of its size."""
    labelled = area(sample.boxes).sqrt()
    size = torch.where(labelled.isnan(), sample.sizes, labelled)
    ratio = area(boxes).sqrt()[:, None] / size
    fits = contains(boxes[:, None], sample.centres) & ((ratio >= 0.5) & (ratio <= 2) | (size == 0))
    return _best_pairs(fits * _nearness(sample, boxes), 1e-9)


def match_fddb(sample: Sample, boxes: Tensor) -> Match:
    """The Hungarian matching at every threshold: each detection gets what it adds to that of the better ones."""
    from scipy.optimize import linear_sum_assignment

    overlaps = ellipse_overlaps(boxes, sample.extras["ellipses"], sample.boxes, sample.extras["image_size"]).numpy()
    face = torch.full((len(boxes),), -1)
    credit = torch.zeros(len(boxes))
    touching = np.flatnonzero(overlaps.any(1))
    found: set[int] = set()
    total = 0.0
    for count, detection in enumerate(touching, 1):
        rows, columns = linear_sum_assignment(overlaps[touching[:count]], maximize=True)
        paired = overlaps[touching[rows], columns]
        now = set(columns[paired > 0.5].tolist())
        if len(now) > len(found):
            face[detection] = min(now - found)
            found.add(int(face[detection]))
        credit[detection] = float(paired.sum()) - total
        total = float(paired.sum())
    return Match(face, face >= 0, credit)


def ellipse_overlaps(boxes: Tensor, ellipses: Tensor, bounds: Tensor, size: Tensor) -> Tensor:
    """(M, N): the IoU of boxes with ellipses (semi-axes, angle and centre), within an image of this width and height.

    Both are rasterised as in FDDB's own program: a box holds its end pixels, and the radii are cut to whole pixels.
    """
    overlaps = torch.zeros(len(boxes), len(ellipses))
    corner = size.repeat(2)
    pixels = (boxes.round().long() + BOTH_ENDS).clamp(min=0).minimum(corner)
    regions = (bounds.floor().long() + torch.tensor([-2, -2, 3, 3])).clamp(min=0).minimum(corner)
    for index, (major, minor, angle, centre_x, centre_y) in enumerate(ellipses):
        left, top, right, bottom = regions[index].tolist()
        x = torch.arange(left, right) - centre_x.round()
        y = torch.arange(top, bottom)[:, None] - centre_y.round()
        along = x * angle.cos() + y * angle.sin()
        across = y * angle.cos() - x * angle.sin()
        inside = (along / (major.floor() + OUTLINE)) ** 2 + (across / (minor.floor() + OUTLINE)) ** 2 <= 1
        sums = torch.nn.functional.pad(inside.cumsum(0).cumsum(1), (1, 0, 1, 0))
        x1, x2 = (pixels[:, 0::2] - left).clamp(0, right - left).T
        y1, y2 = (pixels[:, 1::2] - top).clamp(0, bottom - top).T
        shared = sums[y2, x2] - sums[y1, x2] - sums[y2, x1] + sums[y1, x1]
        overlaps[:, index] = shared / (area(pixels) + sums[-1, -1] - shared).clamp(min=1)
    return overlaps


def _chunked_iou(boxes: Tensor, faces: Tensor) -> Tensor:
    return torch.cat([iou(part[:, None], faces).nan_to_num() for part in boxes.split(512)])


def _nearness(sample: Sample, boxes: Tensor) -> Tensor:
    return 1 / (1 + (centres(boxes)[:, None] - sample.centres).norm(dim=2))


def _best_pairs(affinity: Tensor, least: float) -> Match:
    count, faces = affinity.shape
    best, face = torch.nn.functional.pad(affinity, (0, 1)).max(1)
    face = torch.where(best >= least, face, -1)
    order = torch.arange(count)
    first = torch.full((faces + 1,), count).scatter_reduce(0, face + 1, order, "amin")
    hit = (face >= 0) & (first[face + 1] == order)
    return Match(face, hit, hit.float())


MATCHERS: dict[str, Callable[[Sample, Tensor], Match]] = {
    "iou": match_by_overlap,
    "wider": match_wider,
    "fddb": match_fddb,
    "cmu": match_cmu,
    "centre": match_by_centre,
}
