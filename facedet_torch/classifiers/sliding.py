"""A window classifier, slid over a pyramid."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from facedet_torch import classifiers
from facedet_torch.classifiers.base import Classifier
from facedet_torch.detector import Detector, Search, move_faces
from facedet_torch.devices import fetch, fetch_each, first_true, send, within_memory
from facedet_torch.images import ImageLike, as_pixels, to_grey
from facedet_torch.settings import checked
from facedet_torch.structures import Detections
from facedet_torch.tracing import pieces
from facedet_torch.windows import Windows
from facedet_torch.windows.backend import choose_backend
from facedet_torch.windows.collages import Collage, collages
from facedet_torch.windows.preprocessing import Preprocessing
from facedet_torch.windows.pyramid import Level, Sheet, pyramid_levels, sheets

NMS_OVERLAP = 0.3
# A window overlaps fewer others than this by NMS_OVERLAP, so the best max_faces × RIVALS decide the result.
RIVALS = 2000
PLACES_A_PIXEL = 4  # in which ties are ordered: the finest step of a window is a fifth of a pixel
LEAST_ROOM = 2**14  # for the hits of a sheet on a GPU, which are fetched before their number is known
IMAGES_A_WAIT = 32
WINDOWS_A_HIT = 128  # or room for one in so many windows


class SheetHits(NamedTuple):
    """A sheet's hits, in a fixed room."""

    boxes: Tensor
    scores: Tensor
    levels: Tensor
    total: Tensor  # how many there are, which may be more than the room

    def on(self, levels: range) -> Detections:
        listed = self.levels[: self.total]
        (own,) = ((listed >= levels.start) & (listed < levels.stop)).nonzero(as_tuple=True)
        return Detections(self.boxes[own], self.scores[own])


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
        pixels = as_pixels(image)
        search = self.search(None, min_size, max_size)
        return within_memory(lambda: self._score_maps(self._grey(pixels), search), self.device, pixels[0].numel())

    def _score_maps(self, grey: Tensor, search: Search) -> list[Tensor]:
        pyramid = self._pyramid(grey, search)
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
        grey = send(grey, self.device).contiguous()
        for sheet in sheets(pyramid, self.classifier.size, self.classifier.halo, grey.device):
            yield sheet, Windows.from_sheet(grey, sheet, self.preprocessing, self.backend)

    @torch.no_grad()
    def scan(self, grey: Tensor, pyramid: tuple[Level, ...]) -> Iterator[tuple[Sheet, Windows, Tensor]]:
        """As `windows`, with their scores."""
        for sheet, windows in self.windows(grey, pyramid):
            yield sheet, windows, self.classifier(windows)

    def detect(self, images: Sequence[Tensor], search: Search) -> list[Detections]:
        device = self.device
        found = []
        for piece in pieces(len(images), IMAGES_A_WAIT):
            pixels = sum(image[0].numel() for image in images[piece])
            found += within_memory(partial(self._detect, images[piece], search), device, pixels)
        return move_faces(found, device)

    def _detect(self, images: Sequence[Tensor], search: Search) -> list[Detections]:
        """The results lie on the host."""
        least = max(search.threshold, self.classifier.floor)
        if self.device.type == "cpu" or least == -math.inf:
            return [self._suppressed(self._hits(image, search, least), search) for image in images]
        packed = list(collages(images, search.min_size or self.classifier.size, search.max_size))
        fetched = fetch_each([self._hits_in_room(collage, least) for collage in packed])
        found = []
        for collage, columns in zip(packed, fetched, strict=True):
            by_sheet = [SheetHits(*own) for own in itertools.batched(columns, len(SheetHits._fields))]
            has_room = all(listed.total <= len(listed.scores) for listed in by_sheet)
            for image, levels in zip(collage.images, collage.level_ranges, strict=True):
                hits = (listed.on(levels) for listed in by_sheet) if has_room else self._hits(image, search, least)
                found.append(self._suppressed(hits, search))
        return found

    def _suppressed(self, by_sheet: Iterable[Detections], search: Search) -> Detections:
        most = search.max_faces * RIVALS
        parts = [Detections(torch.zeros(0, 4), torch.zeros(0))]
        for hits in by_sheet:
            parts.append(hits)
            if sum(map(len, parts)) > 2 * most:
                parts = [_best_first(Detections.cat(parts))[:most]]
        found = _best_first(Detections.cat(parts))[:most]
        return found[choose_backend(self.backend, self.device).nms(found.boxes, NMS_OVERLAP, search.max_faces)]

    def _hits(self, pixels: Tensor, search: Search, least: float) -> Iterator[Detections]:
        """Each sheet's windows that score above `least`, on the host."""
        grey = self._grey(pixels)
        for sheet, _, scores in self.scan(grey, self._pyramid(grey, search)):
            chosen = (scores > least).nonzero()[:, 0]
            yield Detections(*fetch([sheet.boxes(chosen), scores[chosen]]))

    def _hits_in_room(self, collage: Collage, least: float) -> list[Tensor]:
        """As `_hits`, with no wait: the fields of each sheet's `SheetHits`, one after another."""
        columns: list[Tensor] = []
        for sheet, _, scores in self.scan(to_grey(collage.pixels(self.device)), collage.pyramid):
            chosen, total = first_true(scores > least, max(LEAST_ROOM, len(scores) // WINDOWS_A_HIT))
            boxes, levels = sheet.locate(chosen)
            columns += SheetHits(boxes, scores[chosen], levels, total)
        return columns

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
