"""Faces at any quarter turn: a page is scanned four times, and each face is taken from the turn that suits it best."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from facedet_torch.boxes import iou
from facedet_torch.structures import Detections
from facedet_torch.tracing import pieces

SAME_FACE = 0.3  # an IoU. A face that is seen on its side gets a loose box
PAIRS = 2**21  # of boxes that are compared at a time


def unturned(found: Detections, turns: int, height: int, width: int) -> Detections:
    """From the pixels of a picture that was turned anticlockwise to its own, of that height and width."""

    def back(points: Tensor) -> Tensor:
        x, y = points.unbind(-1)
        return torch.stack([(x, y), (width - y, x), (width - x, height - y), (y, height - x)][turns], -1)

    corners = back(found.boxes.reshape(-1, 2, 2)).sort(1).values
    return Detections(corners.flatten(1), found.scores, None if found.landmarks is None else back(found.landmarks))


def merged(by_turn: Sequence[Detections]) -> tuple[Detections, Tensor]:
    """Best first, with each one's degrees. A face gives way to a better view of it from another turn."""
    found = Detections.cat(by_turn)
    degrees = torch.cat([torch.full((len(faces),), 90 * turns) for turns, faces in enumerate(by_turn)])
    order = found.scores.argsort(descending=True, stable=True)
    found, degrees = found[order], degrees[order]
    ranks = torch.arange(len(found))
    is_kept = torch.ones(len(found), dtype=torch.bool)
    for piece in pieces(len(found), PAIRS // (len(found) + 1)):
        is_rival = (ranks < ranks[piece, None]) & (degrees != degrees[piece, None])
        is_kept[piece] = ~(is_rival & (iou(found.boxes[piece, None], found.boxes) > SAME_FACE)).any(1)
    return found[is_kept], degrees[is_kept]


def page_turn(scores: Tensor, degrees: Tensor, threshold: float) -> int:
    """That of most faces. The fourth power keeps doubtful ones from outvoting the sure."""
    votes = (scores - (threshold if math.isfinite(threshold) else 0)).clamp(min=0).pow(4)
    return max((0, 90, 180, 270), key=lambda turn: float(votes[degrees == turn].sum()))
