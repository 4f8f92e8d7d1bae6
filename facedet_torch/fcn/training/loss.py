"""What errors cost: against the labels, and against another network's predictions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from facedet_torch.boxes import area, centres, iou
from facedet_torch.fcn.decoding import decode
from facedet_torch.fcn.layers import CENTRE, LOGIT, POINTS
from facedet_torch.fcn.training.assignment import SimOTA
from facedet_torch.fcn.training.mosaics import Targets

TERMS = ("score", "box", "landmarks")
SCORE_WEIGHT = 3
BOX_WEIGHT = 2
LANDMARK_WEIGHT = 5
LEAST_CELL_WEIGHT = 0.05  # of a positive cell, to which its overlap is added
LEAST_FACE_SIDE = 16  # pixels: landmark errors are in faces' sides, but a tiny face counts as this large
SHARPNESS = 1.5  # the focal loss leaves background at 0.05, so the network learns logits this much steeper
REPLAY_WEIGHTS = 30, 2, 2  # of the TERMS, against the starting point of fine-tuning
LEAST_SCORE = 0.2  # of the other network, from which a cell's box and landmarks are worth copying


def detection_loss(predictions: Tensor, targets: Targets[Tensor], assigner: SimOTA) -> Tensor:
    """The three TERMS, weighted, for (B, cells, OUTPUTS) predictions."""
    predictions = predictions.float()
    match = assigner.assign(predictions, targets, quality_focal_loss)
    flat = predictions.flatten(0, 1)
    assigned = flat.index_select(0, match.cells.flatten()).view(*match.cells.shape, flat.shape[1])
    boxes, landmarks = decode(assigned, assigner.anchors.at(match.cells % predictions.shape[1]))
    weights = (match.overlaps + LEAST_CELL_WEIGHT) * match.is_positive
    total = weights.sum().clamp(min=1)

    score = (quality_focal_loss(flat[:, LOGIT], match.score_targets) * match.is_scored).sum() / total
    box = (distance_iou_loss(boxes, targets.boxes[:, None]) * weights).sum() / total
    points = _landmark_loss(landmarks, targets, weights)
    return torch.stack([SCORE_WEIGHT * score, BOX_WEIGHT * box, LANDMARK_WEIGHT * points])


def distillation_loss(predictions: Tensor, other: Tensor, term_weights: tuple[float, ...], own: int = 0) -> Tensor:
    """The three TERMS, weighted, against another network's (B, cells, OUTPUTS) predictions.

    In the first `own` crops, labels alone decide scores and boxes. Only their landmarks are held.
    """
    predictions, other = predictions.float(), other.float()
    scores = (other[..., LOGIT] / SHARPNESS).sigmoid()
    weights = scores * (other[..., LOGIT].sigmoid() > LEAST_SCORE)
    errors = (predictions - other).abs() * weights[..., None]
    total = weights[own:].sum().clamp(min=1)
    score = quality_focal_loss(predictions[own:, :, LOGIT], scores[own:]).sum() / total
    box = errors[own:, :, CENTRE:POINTS].mean(2).sum() / total
    points = errors[..., POINTS : POINTS + 10].mean(2).sum() / weights.sum().clamp(min=1)
    return torch.stack([weight * term for weight, term in zip(term_weights, (score, box, points), strict=True)])


def quality_focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Trains a score towards its box's overlap (Li et al., 2020)."""
    logits = logits / SHARPNESS
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none") * (logits.sigmoid() - targets).square()


def distance_iou_loss(boxes: Tensor, truth: Tensor) -> Tensor:
    """1 - IoU + (the centres' distance over the enclosing box's diagonal)² (Zheng et al., 2020).

    torchvision's selects by a mask, which makes the host wait for a GPU.
    """
    enclosing = torch.maximum(boxes[..., 2:], truth[..., 2:]) - torch.minimum(boxes[..., :2], truth[..., :2])
    distances = (centres(boxes) - centres(truth)).square().sum(-1)
    return 1 - iou(boxes, truth) + distances / (enclosing.square().sum(-1) + 1e-7)


def _landmark_loss(landmarks: Tensor, targets: Targets[Tensor], weights: Tensor) -> Tensor:
    """The weighted mean L1 error of (faces, cells, 5, 2) points, over those that are labelled."""
    truth = targets.landmarks[:, None]
    face_sides = area(targets.boxes).sqrt().clamp(min=LEAST_FACE_SIDE)
    errors = (landmarks - truth.nan_to_num()).abs() / face_sides[:, None, None, None]
    weights = weights[..., None, None] * truth.isfinite()
    return (errors * weights).sum() / weights.sum().clamp(min=1)
