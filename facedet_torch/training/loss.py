"""Which cells answer for which face, and what their errors cost.

A face looks only at the cells near its centre, so a crowd costs no more for each face than a portrait.
Among those it takes the ones that already predict it best, as many as their overlaps add up to (SimOTA;
Ge et al., 2021). Their score is trained towards their overlap (quality focal loss; Li et al., 2020).
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from facedet_torch.ops.boxes import area, iou
from facedet_torch.ops.network import STRIDES, anchors, decode, map_shapes

NEAR = 5  # cells a side, on each map
SIZES = ((0, 64), (32, 160), (96, 1e9))  # of the faces that each map may answer for
MOST = 10  # cells for one face
SHARPNESS = 1.5  # the focal loss leaves background at 0.05, so the network learns logits this much steeper
TERMS = ("score", "box", "landmarks")


class Loss(torch.nn.Module):
    anchor: Tensor
    near: Tensor

    def __init__(self, side: int) -> None:
        super().__init__()
        rows, start = [], 0
        for stride, (across, _), sizes in zip(STRIDES, map_shapes(side, side), SIZES, strict=True):
            steps = range(-(NEAR // 2), NEAR // 2 + 1)
            rows += [[x, y, stride, across, start, *sizes] for y in steps for x in steps]
            start += across * across
        self.register_buffer("anchor", anchors(side, side))
        self.register_buffer("near", torch.tensor(rows))

    def forward(self, predictions: Tensor, faces: Tensor) -> Tensor:
        """The three terms, for (B, cells, 16) predictions and the faces of a `Layout`."""
        cells = predictions.shape[1]
        flat, truth, counts = predictions.flatten(0, 1).float(), faces[:, None, 2:6], faces[:, 1:2] > 0
        with torch.no_grad():
            cell, allowed, distance = self._nearby(faces)
            slot = faces[:, :1].long() * cells + cell
            nearby = flat[slot]
            overlap = iou(decode(nearby, self.anchor[cell])[0], truth) * allowed
            cost = _quality_focal(nearby[..., 0], overlap) - 3 * (overlap + 1e-7).log() + 10 ** (distance - 3)
            cost, order = cost.masked_fill(~(allowed & counts), torch.inf).topk(MOST, largest=False)
            wanted = overlap.topk(MOST).values.sum(1, keepdim=True).round().clamp(min=1)
            cost = cost.masked_fill(torch.arange(MOST, device=flat.device) >= wanted, torch.inf)
            chosen, quality = slot.gather(1, order), overlap.gather(1, order)
            blank = torch.zeros_like(flat[:, 0])
            cheapest = (blank + torch.inf).scatter_reduce(0, chosen.flatten(), cost.flatten(), "amin")
            positive = cost.isfinite() & (cost == cheapest[chosen])  # a disputed cell goes to its cheapest face
            quality = quality * positive
            target = blank.scatter_reduce(0, chosen.flatten(), quality.flatten(), "amax")
            excused = blank.scatter_reduce(0, slot.flatten(), (allowed & ~counts).flatten().float(), "amax")
            weight = (quality + 0.05) * positive
        score = (_quality_focal(flat[:, 0], target) * ((excused == 0) | (target > 0))).sum()
        boxes, landmarks = decode(
            flat.index_select(0, chosen.flatten()).view(*chosen.shape, flat.shape[1]), self.anchor[chosen % cells]
        )
        box = (_box_error(boxes, truth) * weight).sum()
        points = faces[:, None, 6:].unflatten(2, (5, 2))
        known = weight[..., None, None] * points.isfinite()
        errors = (landmarks - points.nan_to_num()).abs() / area(truth).sqrt().clamp(min=16)[..., None, None]
        total = weight.sum().clamp(min=1)
        return torch.stack([3 * score / total, 2 * box / total, 5 * (errors * known).sum() / known.sum().clamp(min=1)])

    def _nearby(self, faces: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(G, 75): the cells round each face, whether they may answer for it, and their distance in strides."""
        steps, (stride, across, start, smallest, largest) = self.near[:, :2], self.near[:, 2:].T
        centre, sides = ((faces[:, None, 2:4] + faces[:, None, 4:6]) / 2, faces[:, None, 4:6] - faces[:, None, 2:4])
        place = (centre / stride[:, None]).floor() + steps
        on_map = ((place >= 0) & (place < across[:, None])).all(2)
        offset = ((place + 0.5) * stride[:, None] - centre).abs()
        size = sides.amax(2)
        allowed = on_map & (offset <= (sides / 2).clamp(min=STRIDES[0])).all(2) & (size >= smallest) & (size <= largest)
        return (
            ((start + place[..., 1] * across + place[..., 0]) * on_map).long(),
            allowed,
            offset.norm(dim=2) / stride,
        )


def _quality_focal(logits: Tensor, target: Tensor) -> Tensor:
    logits = logits / SHARPNESS
    return F.binary_cross_entropy_with_logits(logits, target, reduction="none") * (logits.sigmoid() - target).square()


def _box_error(boxes: Tensor, truth: Tensor) -> Tensor:
    """One minus the distance-IoU (Zheng et al., 2020), which still pulls on boxes that do not touch."""
    hull = torch.maximum(boxes[..., 2:], truth[..., 2:]) - torch.minimum(boxes[..., :2], truth[..., :2])
    apart = (boxes[..., :2] + boxes[..., 2:] - truth[..., :2] - truth[..., 2:]) / 2
    return 1 - iou(boxes, truth) + apart.square().sum(-1) / hull.square().sum(-1).clamp(min=1e-6)
