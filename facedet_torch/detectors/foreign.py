"""Detectors that are not ours, behind our interface. They get their images on the CPU."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from facedet_torch.boxes import longer_side
from facedet_torch.detector import Detector, Search
from facedet_torch.errors import InputError, brief
from facedet_torch.images import to_rgb
from facedet_torch.structures import Detections

RETURNS = "Detections, (boxes, scores), a dict of boxes and scores, or a list of dicts with a box and a score"


class Foreign(Detector):
    """Does the clipping, filtering and sorting."""

    def find(self, pixels: Tensor, search: Search) -> tuple[Any, Any, Any]:
        """Boxes, scores, and landmarks or None."""
        raise NotImplementedError

    def detect(self, images: Sequence[Tensor], search: Search) -> list[Detections]:
        return [self._detect(pixels.cpu(), search) for pixels in images]

    def _detect(self, pixels: Tensor, search: Search) -> Detections:
        found = _as_detections(*self.find(pixels, search))
        size = longer_side(found.boxes)
        _, height, width = pixels.shape
        clipped = found.boxes.clamp(min=0).minimum(torch.tensor([width, height, width, height]))
        found = Detections(clipped, found.scores, found.landmarks)
        found = found[(found.scores > search.threshold) & (size >= (search.min_size or 0)) & (size <= search.max_size)]
        return found[found.scores.argsort(descending=True, stable=True)[: search.max_faces]]


class Function(Foreign):
    """Any callable, from an RGB uint8 tensor (3, H, W) to one of RETURNS. Landmarks are optional in each."""

    def __init__(self, function: Callable[[Tensor], Any], name: str) -> None:
        super().__init__()
        self.function = function.eval() if isinstance(function, nn.Module) else function
        self.name = name
        threshold = getattr(function, "threshold", None)
        self.threshold = -math.inf if threshold is None else float(threshold)

    def find(self, pixels: Tensor, search: Search) -> tuple[Any, Any, Any]:
        result = self.function(to_rgb(pixels))
        try:
            found = _as_detections(*_columns(result))
        except (KeyError, TypeError, ValueError, RuntimeError, AttributeError) as error:
            raise InputError(f"{self.name} must return {RETURNS}, not {brief(result)}") from error
        if not (found.boxes.isfinite().all() and found.scores.isfinite().all()):
            raise InputError(f"{self.name} returned a box or a score that is not finite")
        return found.boxes, found.scores, found.landmarks


def _columns(result: Any) -> tuple[Any, ...]:
    if result is None or (isinstance(result, list) and all(isinstance(face, Mapping) for face in result)):
        result = Detections.from_dicts(result or [])
    if isinstance(result, Mapping):
        return result["boxes"], result["scores"], result.get("landmarks")
    if isinstance(result, tuple | list):
        return tuple(result)
    return result.boxes, result.scores, getattr(result, "landmarks", None)


def _as_detections(boxes: Any, scores: Any, landmarks: Any = None) -> Detections:
    def tensor(values: Any) -> Tensor:
        return values.float().cpu() if isinstance(values, Tensor) else torch.from_numpy(np.array(values, np.float32))

    count = len(scores := tensor(scores).flatten())
    points = None if landmarks is None else tensor(landmarks).reshape(count, 5, 2)
    return Detections(tensor(boxes).reshape(count, 4), scores, points)
