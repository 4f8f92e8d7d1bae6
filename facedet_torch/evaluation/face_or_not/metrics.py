"""Hjelmås and Farup's protocol: correct detections (CD) against false alarms (FA).

An image is a correct detection if its best window holds the face's centre in its central half, and
scores above the threshold. FA is the share of the face-free scenes' windows that do. Ties count against
the classifier on both sides. Faces are scanned first, so that the scenes' windows need only be counted.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor
from tqdm import tqdm

from facedet_torch.classifiers.sliding import SlidingWindow
from facedet_torch.detector import MinSize
from facedet_torch.errors import InputError
from facedet_torch.evaluation.results import Result, wilson, with_interval
from facedet_torch.images import sample_pixels, to_grey
from facedet_torch.settings import Count
from facedet_torch.structures import Dataset, Sample
from facedet_torch.windows.pyramid import Sheet, pyramid_levels

FALSE_ALARM_RATES = {f"1e-{power}": 10.0**-power for power in range(6, 0, -1)}


@dataclass(frozen=True)
class ScanSettings:
    """`protocol` in `conf/windows.yaml` explains them."""

    min_size: MinSize
    step: Literal[1, 3]
    search: Count | None

    def __post_init__(self) -> None:
        if self.search is not None and self.search < self.min_size:
            raise InputError(f"search is {self.search}, which is below min_size, {self.min_size:g}")


@dataclass(frozen=True)
class Window:
    sample: Sample
    box: list[float]
    score: float


@dataclass
class Curve:
    """One classifier on one subset."""

    best: list[Window]  # of each image
    correct: Tensor  # (images,) bool
    chance: float  # the CD of a classifier that guesses, at FA = 1
    false_alarms: Tensor = field(init=False)  # (images,): the FA at which each best window passes

    def found(self, false_alarm_rate: float) -> Tensor:
        """(images,) bool."""
        return self.correct & (self.false_alarms <= false_alarm_rate)

    def detection_rate(self, false_alarm_rate: float) -> float:
        return float(self.found(false_alarm_rate).double().mean())

    def points(self) -> tuple[list[float], list[float]]:
        """FA and CD at each step of the curve."""
        steps = sorted({0.0, 1.0, *self.false_alarms[self.correct].tolist()})
        return steps, [self.detection_rate(step) for step in steps]


@dataclass
class Trial:
    """One classifier under the protocol."""

    detector: SlidingWindow
    protocol: ScanSettings
    label: str
    curves: dict[str, Curve] = field(default_factory=dict)
    false_alarms: list[Window] = field(default_factory=list)  # each scene's best window, worst first
    negative_windows: int = 0
    windows: int = 0
    seconds: float = 0.0

    def run(self, subsets: dict[str, Dataset], scenes: Dataset) -> "Trial":
        self.detector.score_maps(torch.zeros(1, 60, 60, dtype=torch.uint8))  # compile outside the timing
        for name, dataset in subsets.items():
            best, correct, chances = zip(*map(self._find_face, self._shown(dataset, name)), strict=True)
            self.curves[name] = Curve(list(best), torch.tensor(correct), sum(chances) / len(chances))
        scores = {name: torch.tensor([w.score for w in curve.best]) for name, curve in self.curves.items()}
        thresholds = torch.cat(list(scores.values())).unique()
        reached = self._count_false_alarms(scenes, thresholds)
        for name, curve in self.curves.items():
            curve.false_alarms = reached[torch.searchsorted(thresholds, scores[name])].double() / self.negative_windows
        return self

    def results(self, subsets: dict[str, Dataset]) -> list[Result]:
        rows = []
        for subset, curve in self.curves.items():
            key = self.label, subsets[subset].name, subset
            for name, rate in FALSE_ALARM_RATES.items():
                found = curve.detection_rate(rate)
                rows += with_interval(Result(*key, f"cd@{name}", found), wilson(found, len(curve.best)))
            rows += [Result(*key, "chance", curve.chance), Result(*key, "images", len(curve.best))]
            rows.append(Result(*key, "negative_windows", self.negative_windows))
        return rows

    def _shown(self, dataset: Dataset, name: str) -> Iterator[Sample]:
        return iter(tqdm(dataset.samples, f"{self.label}: {name}", leave=False, disable=None))

    def _scan(self, grey: Tensor) -> Iterator[tuple[Sheet, Tensor]]:
        pyramid = pyramid_levels(grey.shape[0], grey.shape[1], self.protocol.min_size, phases=3 // self.protocol.step)
        start = time.perf_counter()
        for sheet, _, scores in self.detector.scan(grey, pyramid):
            scores[-1].item()  # waits for a GPU
            self.seconds = self.seconds + time.perf_counter() - start
            self.windows = self.windows + len(scores)
            yield sheet, scores
            start = time.perf_counter()

    def _find_face(self, sample: Sample) -> tuple[Window, bool, float]:
        check_one_face(sample)
        grey = to_grey(sample_pixels(sample))
        centre = sample.centres[0]
        corner = torch.zeros(2)
        if side := self.protocol.search:
            corner = (centre - side / 2).round().minimum(torch.tensor(grey.shape[::-1]) - side).clamp(min=0)
            grey = grey[int(corner[1]) :, int(corner[0]) :][:side, :side]
        best = Window(sample, [0, 0, 0, 0], -math.inf)
        is_correct = False
        correct_windows = 0
        windows = 0
        for sheet, scores in self._scan(grey):
            correct = sheet.centred_on(*(centre - corner).tolist())
            tied = scores == (top := float(scores.max()))
            wrong = tied & ~correct
            if top > best.score or (top == best.score and wrong.any()):
                is_correct = not wrong.any()
                box = sheet.boxes((tied if is_correct else wrong).nonzero()[0])[0].cpu()
                best = Window(sample, (box + corner.repeat(2)).tolist(), top)
            correct_windows = correct_windows + int(correct.sum())
            windows = windows + len(scores)
        return best, is_correct, correct_windows / max(windows, 1)

    def _count_false_alarms(self, scenes: Dataset, thresholds: Tensor) -> Tensor:
        """How many of the scenes' windows score at least each of the sorted thresholds."""
        thresholds = thresholds.to(self.detector.device)
        counts = torch.zeros(len(thresholds) + 1, dtype=torch.long)
        for scene in self._shown(scenes, "scenes"):
            worst = []
            for sheet, scores in self._scan(to_grey(sample_pixels(scene))):
                counts += torch.bucketize(scores, thresholds, right=True).bincount(minlength=len(counts)).cpu()
                worst.append(Window(scene, sheet.boxes(scores.argmax()[None])[0].tolist(), float(scores.max())))
            self.false_alarms += sorted(worst, key=lambda window: window.score)[-1:]
        self.negative_windows = int(counts.sum())
        if not self.negative_windows:
            raise InputError(f"no face-free scene holds a window of {self.protocol.min_size} px")
        self.false_alarms.sort(key=lambda window: -window.score)
        return counts.flip(0).cumsum(0).flip(0)[1:]


def check_one_face(sample: Sample) -> None:
    if len(sample) != 1:
        raise InputError(f"{sample.name} has {len(sample)} faces; the window protocol needs one in each image")
