"""Keeping what a model knew while it is fine-tuned.

Its weights are pulled back towards where they started (L2-SP). And some crops of each batch show
ordinary pictures, on which it must predict what its starting point does (knowledge distillation).
"""

import copy

import torch
from torch import Tensor

from facedet_torch.fcn.layers import CENTRE, LOGIT, POINTS
from facedet_torch.fcn.network import Network
from facedet_torch.fcn.training.loss import SHARPNESS, quality_focal_loss

SCORE_WEIGHT = 30
BOX_WEIGHT = 2
LANDMARK_WEIGHT = 2
LEAST_SCORE = 0.2  # of the starting point, from which a cell's box and landmarks are worth keeping


class Anchor:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.start = copy.deepcopy(network).eval().requires_grad_(False)

    @torch.no_grad()
    def pull(self, share: float) -> None:
        """Move the weights this share of the way back."""
        torch._foreach_lerp_(list(self.network.parameters()), list(self.start.parameters()), share)


def distillation_loss(predictions: Tensor, earlier: Tensor, own: int) -> Tensor:
    """The three TERMS, against the starting point's (B, cells, OUTPUTS) predictions.

    The first `own` crops are the user's, whose labels decide scores and boxes. Only their landmarks are held.
    """
    predictions, earlier = predictions.float(), earlier.float()
    scores = (earlier[..., LOGIT] / SHARPNESS).sigmoid()
    weights = scores * (earlier[..., LOGIT].sigmoid() > LEAST_SCORE)
    errors = (predictions - earlier).abs() * weights[..., None]
    total = weights[own:].sum().clamp(min=1)
    score = quality_focal_loss(predictions[own:, :, LOGIT], scores[own:]).sum() / total
    box = errors[own:, :, CENTRE:POINTS].mean(2).sum() / total
    points = errors[..., POINTS : POINTS + 10].mean(2).sum() / weights.sum().clamp(min=1)
    return torch.stack([SCORE_WEIGHT * score, BOX_WEIGHT * box, LANDMARK_WEIGHT * points])
