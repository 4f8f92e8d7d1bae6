"""A window classifier, slid over a pyramid."""

import json
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from facedet_torch import classifiers
from facedet_torch.classifiers.base import Classifier
from facedet_torch.detector import Detector, Search
from facedet_torch.devices import send
from facedet_torch.images import ImageLike, as_pixels, to_grey
from facedet_torch.settings import checked
from facedet_torch.structures import Detections
from facedet_torch.windows import Windows
from facedet_torch.windows.backend import choose_backend
from facedet_torch.windows.preprocessing import Preprocessing
from facedet_torch.windows.pyramid import Level, Sheet, pyramid_levels, sheets

NMS_OVERLAP = 0.3
# A window overlaps fewer others than this by NMS_OVERLAP, so the best max_faces × RIVALS decide the result.
RIVALS = 2000
PLACES_A_PIXEL = 4  # in which ties are ordered: the finest step of a window is a fifth of a pixel


class SlidingWindow(Detector):
    """The detector of a window classifier.

    Attributes:
        classifier: What was learned, such as `classifier.template` for `euclidean`.
        thresholds: The default threshold for each preprocessing, which changes the range of the scores.
        history: The learning curve.
    """

    def __init__(self, classifier: Classifier, thresholds: dict[str, float] | None = None) -> None:
        super().__init__()
        self.classifier = classifier
        self.name = classifier.name
        self.thresholds = thresholds or {}
        self.history: list[dict[str, float]] = []
        self.scan_with(classifier.preprocessing)

    @classmethod
    def from_file(cls, tensors: dict[str, Tensor], metadata: dict[str, str]) -> "SlidingWindow":
        classifier = classifiers.build(metadata["name"], json.loads(metadata["arguments"]))
        classifier.restore(tensors)
        detector = cls(classifier, {name: float(value) for name, value in json.loads(metadata["thresholds"]).items()})
        detector.history = json.loads(metadata["history"])
        detector.scan_with(metadata["preprocessing"])
        return detector

    def to_file(self) -> tuple[dict[str, Tensor], dict[str, str]]:
        return self.classifier.state_dict(), {
            "arguments": json.dumps(self.classifier.arguments),
            "thresholds": json.dumps(self.thresholds | {self.preprocessing: self.threshold}),
            "history": json.dumps(self.history),
            "preprocessing": self.preprocessing,
        }

    def scan_with(self, preprocessing: str) -> None:
        """Change the windows' preprocessing, and take its threshold."""
        self.preprocessing = checked("preprocessing", preprocessing, Preprocessing)
        self.threshold = self.thresholds.get(preprocessing, math.inf)

    @torch.no_grad()
    def score_maps(
        self, image: ImageLike, min_size: float | None = None, max_size: float | None = None
    ) -> list[Tensor]:
        grey = self._grey(as_pixels(image))
        pyramid = self._pyramid(grey, self.search(None, min_size, max_size))
        maps: dict[int, Tensor] = {}
        for sheet, _, scores in self.scan(grey, pyramid):
            for patch, flat in zip(sheet.patches, scores.split(sheet.counts), strict=True):
                level = pyramid[patch.level]
                part = flat.view(patch.rows, patch.columns)
                if part.shape == (level.rows, level.columns):
                    maps[patch.level] = part
                    continue
                if patch.level not in maps:
                    maps[patch.level] = part.new_empty(level.rows, level.columns)
                maps[patch.level][patch.row :, patch.column :][: patch.rows, : patch.columns] = part
        return [maps[index] for index in range(len(pyramid))]

    def windows(self, grey: Tensor, pyramid: tuple[Level, ...]) -> Iterator[tuple[Sheet, Windows]]:
        """The pyramid of an (H, W) uint8 image, one sheet at a time."""
        grey = grey.to(self.device).contiguous()
        height, width = grey.shape
        for sheet in sheets((height, width), pyramid, self.classifier.size, self.classifier.halo, grey.device):
            yield sheet, Windows.from_sheet(grey, sheet, self.preprocessing, self.backend)

    @torch.no_grad()
    def scan(self, grey: Tensor, pyramid: tuple[Level, ...]) -> Iterator[tuple[Sheet, Windows, Tensor]]:
        """As `windows`, with their scores."""
        for sheet, windows in self.windows(grey, pyramid):
            yield sheet, windows, self.classifier(windows)

    def detect(self, images: Sequence[Tensor], search: Search) -> list[Detections]:
        return [self._detect(self._grey(image), search) for image in images]

    def _detect(self, grey: Tensor, search: Search) -> Detections:
        most = search.max_faces * RIVALS
        parts = [Detections(torch.zeros(0, 4, device=grey.device), torch.zeros(0, device=grey.device))]
        for sheet, _, scores in self.scan(grey, self._pyramid(grey, search)):
            chosen = (scores > max(search.threshold, self.classifier.floor)).nonzero()[:, 0]
            parts.append(Detections(sheet.boxes(chosen), scores[chosen]))
            if sum(map(len, parts)) > 2 * most:
                parts = [_best_first(Detections.cat(parts))[:most]]
        found = _best_first(Detections.cat(parts))[:most]
        return found[choose_backend(self.backend, grey.device).nms(found.boxes, NMS_OVERLAP, search.max_faces)]

    def _grey(self, pixels: Tensor) -> Tensor:
        return to_grey(send(pixels, self.device))

    def _pyramid(self, grey: Tensor, search: Search) -> tuple[Level, ...]:
        height, width = grey.shape
        return pyramid_levels(height, width, search.min_size or self.classifier.size, search.max_size)


def _best_first(found: Detections) -> Detections:
    """Ties go to the smaller window, then the upper, then the left, however the sheets were packed."""
    left, top, right, _ = found.boxes.T
    side = (right - left).round().long()
    row, column = (top * PLACES_A_PIXEL).long(), (left * PLACES_A_PIXEL).long()
    base = 2**21  # above any row or column, so that the three make the digits of one number
    by_place = ((side * base + row) * base + column).argsort(stable=True)
    return found[by_place[found.scores[by_place].argsort(descending=True, stable=True)]]
