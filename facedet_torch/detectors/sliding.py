"""A window classifier, slid over a pyramid."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from facedet_torch.classifiers import Classifier
from facedet_torch.detectors.base import Detector, Search
from facedet_torch.devices import send
from facedet_torch.images import ImageLike, as_pixels, to_grey
from facedet_torch.kernels import choose_backend
from facedet_torch.ops.pyramid import Level, Sheet, levels, sheets
from facedet_torch.structures import Detections
from facedet_torch.windows import Windows

OVERLAP = 0.3
# A window overlaps fewer others than this by OVERLAP, so the best max_faces × RIVALS decide the result.
RIVALS = 2000


class SlidingWindow(Detector):
    def __init__(
        self, classifier: Classifier, thresholds: dict[str, float] | None = None, backend: str = "auto"
    ) -> None:
        super().__init__()
        self.classifier, self.name, self.backend = classifier, classifier.name, backend
        self.thresholds = thresholds or {}  # by preprocessing, which changes the range of the scores
        self.history: list[dict[str, float]] = []  # the learning curve
        self.scan_with(classifier.preprocessing)

    def scan_with(self, preprocessing: str) -> None:
        self.preprocessing = preprocessing
        self.threshold = self.thresholds.get(preprocessing, float("inf"))

    @torch.no_grad()
    def score_maps(
        self, image: ImageLike, min_size: float | None = None, max_size: float | None = None
    ) -> list[Tensor]:
        """One map of window scores for each pyramid level, finest first.

        On level k the window's side is min_size · 1.2^k, and map[y, x] starts at (x, y) · side / 20.
        """
        grey = self._grey(as_pixels(image))
        pyramid = self._levels(grey, self.search(None, min_size, max_size))
        maps: dict[int, Tensor] = {}
        for sheet, _, scores in self.scan(grey, pyramid):
            for patch, part in zip(sheet.patches, scores.split(sheet.counts), strict=True):
                level, part = pyramid[patch.level], part.view(patch.rows, patch.columns)
                if part.shape == (level.rows, level.columns):
                    maps[patch.level] = part
                    continue
                if patch.level not in maps:
                    maps[patch.level] = part.new_empty(level.rows, level.columns)
                maps[patch.level][patch.row :, patch.column :][: patch.rows, : patch.columns] = part
        return [maps[index] for index in range(len(pyramid))]

    def windows(self, grey: Tensor, pyramid: tuple[Level, ...]) -> Iterator[tuple[Sheet, Windows]]:
        """The pyramid of an (H, W) uint8 image, one sheet at a time."""
        grey, size, halo = grey.to(self.device).contiguous(), self.classifier.size, self.classifier.halo
        for sheet in sheets((grey.shape[0], grey.shape[1]), pyramid, size, halo, grey.device):
            yield sheet, Windows.from_sheet(grey, sheet, self.preprocessing, self.backend)

    @torch.no_grad()
    def scan(self, grey: Tensor, pyramid: tuple[Level, ...]) -> Iterator[tuple[Sheet, Windows, Tensor]]:
        for sheet, windows in self.windows(grey, pyramid):
            yield sheet, windows, self.classifier(windows)

    def detect(self, images: Sequence[Tensor], search: Search) -> list[Detections]:
        return [self._detect(self._grey(image), search) for image in images]

    def _detect(self, grey: Tensor, search: Search) -> Detections:
        most = search.max_faces * RIVALS
        parts = [Detections(torch.zeros(0, 4, device=grey.device), torch.zeros(0, device=grey.device))]
        for sheet, _, scores in self.scan(grey, self._levels(grey, search)):
            chosen = (scores > max(search.threshold, self.classifier.floor)).nonzero()[:, 0]
            parts.append(Detections(sheet.boxes(chosen), scores[chosen]))
            if sum(map(len, parts)) > 2 * most:
                parts = [_best_first(Detections.cat(parts))[:most]]
        found = _best_first(Detections.cat(parts))[:most]
        return found[choose_backend(self.backend, grey.device).suppress(found.boxes, OVERLAP, search.max_faces)]

    def _grey(self, pixels: Tensor) -> Tensor:
        return to_grey(send(pixels, self.device))

    def _levels(self, grey: Tensor, search: Search) -> tuple[Level, ...]:
        return levels(grey.shape[0], grey.shape[1], search.min_size or self.classifier.size, search.max_size)


def _best_first(found: Detections) -> Detections:
    """Ties go to the smaller window, then the upper, then the left, however the sheets were packed."""
    left, top, right, _ = found.boxes.T
    place = (((right - left).round().long() << 21) + (top * 4).long() << 21) + (left * 4).long()
    order = place.argsort(stable=True)
    return found[order[found.scores[order].argsort(descending=True, stable=True)]]
