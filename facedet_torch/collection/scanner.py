"""Files in, rows out: the work that a thread here, or a Ray task elsewhere, does."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from facedet_torch.collection.inputs import Input
from facedet_torch.detectors import Detector
from facedet_torch.errors import UnreadableError
from facedet_torch.images import Page, pages
from facedet_torch.records import Row, faces_of, make_row
from facedet_torch.structures import Detections

LARGE = 2**24  # pixels: a larger page waits for its turn, and then gets every core
BATCH_PIXELS = 2**24
CLEAR_FACE = 32  # pixels: a JPEG is decoded reduced while the smallest wanted face stays this large

_large_pages = threading.Lock()


@dataclass(frozen=True)
class Options:
    """All that decides a row, apart from the model."""

    threshold: float
    min_size: float | None
    max_size: float | None
    max_faces: int
    turns: bool
    every: int
    pdf_dpi: float


class Decoded(NamedTuple):
    row: Row  # to be filled in
    pixels: Tensor
    scale: int  # the page's pixels for each of these


@dataclass(frozen=True)
class Scanner:
    detector: Detector
    options: Options
    cores: int

    def scan(self, files: Sequence[Input]) -> list[list[Row]]:
        """Each file's rows. On a GPU, small pages wait to be detected together."""
        use_threads(1)
        results, batch = [], []  # type: ignore[var-annotated]
        for item in files:
            rows: list[Row] = []
            try:
                if item.error:
                    raise UnreadableError(item.shown, item.error)
                with closing(pages(item.absolute, self.options.pdf_dpi)) as document:
                    for page in document:
                        if page.index % self.options.every == 0:
                            rows.append(make_row(item.shown, page.index, page.size, None))
                            self._take(page, rows[-1], batch)
            except UnreadableError as error:
                if not rows or rows[-1]["error"] != error.args[1]:  # moving on may meet the same fault again
                    rows.append(make_row(item.shown, rows[-1]["page"] + 1 if rows else 0, None, None, error.args[1]))
            results.append(rows)
        self._detect(batch)
        return results

    def _take(self, page: Page, row: Row, batch: list[Decoded]) -> None:
        with room_for(page, self.cores) as is_large:
            try:
                batch.append(self._decode(page, row))
            except UnreadableError as error:  # the next page may be whole
                row["error"] = error.args[1]
            if is_large or self.detector.device.type == "cpu" or sum(d.pixels[0].numel() for d in batch) > BATCH_PIXELS:
                self._detect(batch)

    def _decode(self, page: Page, row: Row) -> Decoded:
        pixels = page.read(2 ** math.floor(math.log2(max(1, (self.options.min_size or 0) / CLEAR_FACE))))
        scale = 2 ** round(math.log2(max(page.size) / max(pixels.shape[1:])))
        if scale == 1:
            row["height"], row["width"] = pixels.shape[1:]
        return Decoded(row, pixels, scale)

    def _detect(self, batch: list[Decoded]) -> None:
        """Fill in the batch's rows, and empty it."""
        for scale in {decoded.scale for decoded in batch}:
            group = [decoded for decoded in batch if decoded.scale == scale]
            tries = [self._find(group, scale, turns) for turns in range(4 if self.options.turns else 1)]
            for (row, pixels, _), attempts in zip(group, zip(*tries, strict=True), strict=True):
                # Upright faces score highest, and the fourth power keeps doubtful ones from outvoting them.
                turns = (
                    max(range(len(attempts)), key=lambda n: _evidence(attempts[n], self.options.threshold))
                    if self.options.turns
                    else 0
                )
                found = restored(attempts[turns], turns, pixels.shape[1:], scale, (row["width"], row["height"]))
                row["faces"] = faces_of(found)
                if self.options.turns:
                    row["turn"] = 90 * turns
        batch.clear()

    def _find(self, group: list[Decoded], scale: int, turns: int) -> list[Detections]:
        options = self.options
        images = [_turned(decoded.pixels, turns) for decoded in group]
        sizes = (size and size / scale for size in (options.min_size, options.max_size))
        return [found.to("cpu") for found in self.detector(images, options.threshold, *sizes, options.max_faces)]


@contextmanager
def room_for(page: Page, cores: int) -> Iterator[bool]:
    """Keeps memory bounded however many threads there are: only one holds a large page."""
    if math.prod(page.size) <= LARGE:
        yield False
        return
    with _large_pages:
        use_threads(cores)
        try:
            yield True
        finally:
            use_threads(1)


def use_threads(count: int) -> None:
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)


def _turned(pixels: Tensor, turns: int) -> Tensor:
    """Anticlockwise."""
    return pixels.rot90(turns, (1, 2)) if turns else pixels


def _evidence(found: Detections, threshold: float) -> float:
    return float((found.scores - (threshold if math.isfinite(threshold) else 0)).clamp(min=0).pow(4).sum())


def restored(found: Detections, turns: int, shape: Sequence[int], scale: int, size: tuple[int, int]) -> Detections:
    """Detections in a reduced and turned picture, in the page's own pixels. `shape` is before turning."""
    if not turns and scale == 1:
        return found

    def back(points: Tensor) -> Tensor:
        (x, y), (height, width) = points.unbind(-1), shape
        return scale * torch.stack([(x, y), (width - y, x), (width - x, height - y), (y, height - x)][turns], -1)

    corners = back(found.boxes.reshape(-1, 2, 2)).sort(1).values.minimum(torch.tensor(size))
    return Detections(corners.flatten(1), found.scores, None if found.landmarks is None else back(found.landmarks))
