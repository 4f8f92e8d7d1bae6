"""From the network's predictions to faces, in plain torch. No step branches on the data, so all of them export."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from facedet_torch.boxes import centres, contains, iou, longer_side, nms, sides
from facedet_torch.devices import full_precision
from facedet_torch.fcn.layers import BOX_UNIT, CENTRE, LOG_SIZE, LOGIT, MAX_LOG_SIZE, POINTS, Grid
from facedet_torch.fcn.pyramid import HANDOVER_MAX, Tile
from facedet_torch.structures import Detections
from facedet_torch.tracing import pieces

NMS_OVERLAP = 0.45  # past this, two boxes are of one face
MIN_VOTER_SCORE = 0.1  # from which a candidate has a say in where a face lies
OWN_VOTE = 0.01  # keeps a face with no voters where it is
SURE_SCORE = 0.5  # from which a huge face claims its parts
PART_SCORE = 0.75  # of a huge face's own: a weaker detection inside it is one of its parts
PAIRS = 2**21  # of boxes that are compared at a time


class Anchors(NamedTuple):
    """Cells of the output maps."""

    centres: Tensor  # (..., 2): x and y
    strides: Tensor  # (..., 1)

    def at(self, cells: Tensor | slice) -> "Anchors":
        return Anchors(self.centres[cells], self.strides[cells])


class Hits(NamedTuple):
    """The cells of one tile whose scores are worth decoding."""

    cells: Anchors
    predictions: Tensor  # (N, OUTPUTS)


@dataclass(frozen=True, eq=False)
class Candidates:
    """What may be faces, in one image's pixels."""

    boxes: Tensor  # (N, 4)
    scores: Tensor  # (N,)
    landmarks: Tensor  # (N, 5, 2)

    def __getitem__(self, index: Tensor | slice) -> "Candidates":
        return Candidates(self.boxes[index], self.scores[index], self.landmarks[index])

    @property
    def count(self) -> int:
        return self.scores.shape[0]  # `len` would have to be a constant in an exported graph

    @staticmethod
    def cat(parts: Sequence["Candidates"]) -> "Candidates":
        if not parts:
            return Candidates(torch.zeros(0, 4), torch.zeros(0), torch.zeros(0, 5, 2))
        if len(parts) == 1:
            return parts[0]
        return Candidates(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))


def anchors(cells: Tensor, grid: Grid) -> Anchors:
    """For (N,) numbers of cells, which run row by row, finest map first."""
    places = torch.zeros_like(cells[:, None])
    strides = torch.zeros_like(places)
    for stride, (rows, columns) in zip(grid.strides, grid.shapes, strict=True):
        has_reached = cells[:, None] >= 0
        row = cells // columns
        places = torch.where(has_reached, torch.stack([cells - row * columns, row], 1), places)
        strides = torch.where(has_reached, stride, strides)
        cells = cells - rows * columns
    return Anchors((places.float() + 0.5) * strides.float(), strides.float())


def decode(predictions: Tensor, cells: Anchors) -> tuple[Tensor, Tensor]:
    """Boxes (..., 4) and landmarks (..., 5, 2), from (..., OUTPUTS) predictions and their cells."""
    centre = cells.centres + predictions.narrow(-1, CENTRE, 2) * cells.strides
    reach = predictions.narrow(-1, LOG_SIZE, 2).clamp(max=MAX_LOG_SIZE).exp() * (cells.strides * (BOX_UNIT / 2))
    offsets = predictions.narrow(-1, POINTS, 10).unflatten(-1, (5, 2))
    landmarks = cells.centres[..., None, :] + offsets * cells.strides[..., None]
    return torch.cat([centre - reach, centre + reach], -1), landmarks


def hits(predictions: Tensor, grid: Grid, min_logit: float) -> Hits:
    """From one tile's (cells, OUTPUTS) predictions."""
    cells = (predictions[:, LOGIT] > min_logit).nonzero()[:, 0]
    return Hits(anchors(cells, grid), predictions[cells])


def candidates(found: Hits, tile: Tile) -> Candidates:
    """Those that the tile answers for."""
    boxes, landmarks = decode(found.predictions, found.cells)
    left, top, right, bottom = tile.core
    x, y = found.cells.centres.unbind(1)
    in_core = (x >= left) & (x < right) & (y >= top) & (y < bottom)
    size = longer_side(boxes)
    in_range = (size >= tile.min_size) & (size <= tile.max_size)
    origin = boxes.new_tensor(tile.origin)
    boxes = (boxes + origin.repeat(2)) * tile.scale
    landmarks = (landmarks + origin) * tile.scale
    return Candidates(boxes, found.predictions[:, LOGIT].sigmoid(), landmarks)[in_core & in_range]


def merged(fine: Candidates, coarse: Candidates, fine_scale: float) -> Candidates:
    """The finest level sees only a part of a huge face, and may take an eye or a tooth for a face. Drop those."""
    found = Candidates.cat([fine, coarse])
    all_huge = coarse[(coarse.scores > SURE_SCORE) & (longer_side(coarse.boxes) > HANDOVER_MAX * fine_scale)]
    for piece in pieces(all_huge.count, PAIRS // (found.count + 1)):
        huge = all_huge[piece]
        is_weaker = found.scores[:, None] < PART_SCORE * huge.scores
        is_inside = contains(huge.boxes, centres(found.boxes)[:, None])
        found = found[(is_weaker & is_inside).sum(1) == 0]
    return found


def select(found: Candidates, height: int, width: int, threshold: float, limit: int) -> Detections:
    """An image's faces: clipped to it, best first, and each merged with the candidates that overlap it."""
    found = replace(found, boxes=_clipped(found.boxes, height, width))
    found = found[sides(found.boxes).amin(1) > 0]
    found = found[found.scores.argsort(descending=True, stable=True)]
    faces = found[found.scores > threshold]
    faces = faces[nms(faces.boxes, NMS_OVERLAP, limit)]
    voters = found[found.scores > MIN_VOTER_SCORE]
    faces = Candidates.cat([_voted(faces[piece], voters) for piece in pieces(faces.count, PAIRS // (voters.count + 1))])
    return Detections(_clipped(faces.boxes, height, width), faces.scores, faces.landmarks)  # a mean may round outwards


def _clipped(boxes: Tensor, height: int, width: int) -> Tensor:
    return torch.stack([boxes[:, 0::2].clamp(0, width), boxes[:, 1::2].clamp(0, height)], 2).flatten(1)


def _voted(faces: Candidates, voters: Candidates) -> Candidates:
    """Each face at the weighted mean of itself and its voters.

    A weight rises from zero with the score and the overlap, so that no rounding error can make a face jump.
    """
    closeness = (iou(faces.boxes[:, None], voters.boxes) - NMS_OVERLAP).clamp(min=0)
    weights = (voters.scores - MIN_VOTER_SCORE) * closeness
    total = weights.sum(1, keepdim=True)

    def moved(ours: Tensor, theirs: Tensor) -> Tensor:
        with full_precision(weights.device):
            return (weights @ theirs + OWN_VOTE * ours) / (total + OWN_VOTE)

    landmarks = moved(faces.landmarks.flatten(1), voters.landmarks.flatten(1))
    return Candidates(moved(faces.boxes, voters.boxes), faces.scores, landmarks.unflatten(1, (5, 2)))
