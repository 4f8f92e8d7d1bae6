"""From the network's predictions to faces, in plain torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from facedet_torch.boxes import iou, longer_side, nms, sides
from facedet_torch.fcn.layers import BOX_UNIT, CENTRE, LOG_SIZE, LOGIT, MAX_LOG_SIZE, POINTS, map_shapes
from facedet_torch.structures import Detections

NMS_OVERLAP = 0.45  # past this, two boxes are of one face
MIN_VOTER_SCORE = 0.1  # from which a candidate has a say in where a face lies
OWN_VOTE = 0.01  # keeps a face with no voters where it is
VOTING_PAIRS = 2**21  # of faces and voters, at a time


@dataclass(frozen=True, eq=False)
class Candidates:
    """Cells that may be faces, from all the images of a batch."""

    images: Tensor  # (N,) int64: each one's index in the batch
    scores: Tensor  # (N,)
    boxes: Tensor  # (N, 4)
    landmarks: Tensor  # (N, 5, 2)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Tensor | slice) -> "Candidates":
        return Candidates(self.images[index], self.scores[index], self.boxes[index], self.landmarks[index])

    @staticmethod
    def none(device: torch.device) -> "Candidates":
        scores = torch.zeros(0, device=device)
        return Candidates(scores.long(), scores, scores.view(0, 4), scores.view(0, 5, 2))

    @staticmethod
    def cat(parts: Sequence["Candidates"]) -> "Candidates":
        return Candidates(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))


class Tile(NamedTuple):
    """A part of a pyramid level: which of its predictions count, and where they lie in the whole image."""

    height: int
    width: int
    strides: tuple[int, ...]  # of the network's output maps
    core: tuple[int, int, int, int]  # x1 y1 x2 y2 in the tile: the cells that are its own
    origin: tuple[int, int]  # its x and y on its level
    scale: int  # image pixels for each of the level's
    min_logit: float
    min_size: float  # of a box's longer side, in the tile's pixels
    max_size: float


class Anchors(NamedTuple):
    """Cells of the output maps."""

    centres: Tensor  # (..., 2): x and y
    strides: Tensor  # (..., 1)

    def at(self, cells: Tensor) -> "Anchors":
        return Anchors(self.centres[cells], self.strides[cells])


@lru_cache(maxsize=8)
def anchors(height: int, width: int, map_strides: tuple[int, ...], device: torch.device | None = None) -> Anchors:
    """Every cell of an image, row by row, finest map first."""
    centres, strides = [], []
    with torch.inference_mode(False):  # training may get these same tensors later
        for stride, shape in zip(map_strides, map_shapes(height, width, map_strides), strict=True):
            y, x = torch.meshgrid([(torch.arange(side, device=device) + 0.5) * stride for side in shape], indexing="ij")
            centres.append(torch.stack([x, y], 2).flatten(0, 1))
            strides.append(torch.full_like(x, stride).view(-1, 1))
        return Anchors(torch.cat(centres), torch.cat(strides))


def decode(predictions: Tensor, cells: Anchors) -> tuple[Tensor, Tensor]:
    """Boxes (..., 4) and landmarks (..., 5, 2), from (..., OUTPUTS) predictions and their cells."""
    centre = cells.centres + predictions.narrow(-1, CENTRE, 2) * cells.strides
    reach = predictions.narrow(-1, LOG_SIZE, 2).clamp(max=MAX_LOG_SIZE).exp() * (cells.strides * (BOX_UNIT / 2))
    offsets = predictions.narrow(-1, POINTS, 10).unflatten(-1, (5, 2))
    landmarks = cells.centres[..., None, :] + offsets * cells.strides[..., None]
    return torch.cat([centre - reach, centre + reach], -1), landmarks


def candidates(predictions: Tensor, tile: Tile) -> Candidates:
    """From the (B, cells, OUTPUTS) predictions for one tile of each image, in the images' own pixels."""
    images, index = (predictions[..., LOGIT] > tile.min_logit).nonzero().T
    chosen = predictions[images, index].float()
    cells = anchors(tile.height, tile.width, tile.strides, index.device).at(index)
    boxes, landmarks = decode(chosen, cells)
    left, top, right, bottom = tile.core
    x, y = cells.centres.T
    in_core = (x >= left) & (x < right) & (y >= top) & (y < bottom)
    size = longer_side(boxes)
    in_range = (size >= tile.min_size) & (size <= tile.max_size)
    for points in (boxes.view(-1, 2, 2), landmarks):
        points[..., 0] += tile.origin[0]
        points[..., 1] += tile.origin[1]
    found = Candidates(images, chosen[:, LOGIT].sigmoid(), boxes * tile.scale, landmarks * tile.scale)
    return found[in_core & in_range]


def select(found: Candidates, height: int, width: int, threshold: float, limit: int, images: int) -> list[Detections]:
    """Each image's faces: clipped to it, best first, and each merged with the candidates that overlap it."""
    x, y = found.boxes[:, 0::2].clamp(0, width), found.boxes[:, 1::2].clamp(0, height)
    found = replace(found, boxes=torch.stack([x, y], 2).flatten(1))
    found = found[(sides(found.boxes) > 0).all(1)]
    found = found[found.scores.argsort(descending=True, stable=True)]
    faces = found[found.scores > threshold]
    if images == 1:
        faces = faces[nms(faces.boxes, NMS_OVERLAP, limit)]
    else:  # side by side, the images need only one pass. Doubles keep the shifted corners exact
        shifted = faces.boxes.double() + faces.images[:, None] * (width + 1)
        faces = faces[nms(shifted, NMS_OVERLAP, len(faces))]
    voters = found[found.scores > MIN_VOTER_SCORE]
    faces, voters = (part[part.images.argsort(stable=True)] for part in (faces, voters))
    if len(faces) and len(voters):
        _vote(faces, voters)
    counts = faces.images.bincount(minlength=images).tolist()
    columns = (column.split(counts) for column in (faces.boxes, faces.scores, faces.landmarks))
    return [Detections(*own)[:limit] for own in zip(*columns, strict=True)]


def _vote(faces: Candidates, voters: Candidates) -> None:
    """Move each face, in place, to the weighted mean of its image's voters. Both are sorted by image.

    A weight rises from zero with the score and the overlap, so that no rounding error can make a face jump.
    """
    firsts = torch.searchsorted(voters.images, faces.images)
    ends = torch.searchsorted(voters.images, faces.images, right=True)
    steps = torch.arange(int((ends - firsts).max()), device=firsts.device)
    chunk = VOTING_PAIRS // (len(steps) + 1) + 1
    for start in range(0, len(faces), chunk):
        part = slice(start, start + chunk)
        own = faces[part]
        index = firsts[part, None] + steps
        others = voters[index.clamp(max=len(voters) - 1)]
        closeness = (iou(own.boxes[:, None], others.boxes) - NMS_OVERLAP).clamp(min=0)
        weights = ((others.scores - MIN_VOTER_SCORE) * closeness * (index < ends[part, None]))[..., None]
        for ours, theirs in ((own.boxes, others.boxes), (own.landmarks.view(-1, 10), others.landmarks.flatten(2))):
            ours += (weights * (theirs - ours[:, None])).sum(1) / (weights.sum(1) + OWN_VOTE)
