"""Every measure of one model on one set, whole and by subset."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import ndarray

from facedet_torch.detectors import Detector
from facedet_torch.evaluation.ranking import Ranking
from facedet_torch.evaluation.results import Result, with_interval
from facedet_torch.images import sample_pixels
from facedet_torch.structures import Dataset, Detections, Sample

FALSE_HITS = (0, 10, 100, 1000)
OFFICIAL = ("all", "easy", "medium", "hard")


@dataclass
class Scored:
    model: str
    dataset: Dataset
    detections: list[Detections]
    threshold: float  # the model's default
    seconds: float = math.nan  # for all the images

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking.of(self.dataset, self.detections)

    def results(self, subsets: dict[str, ndarray]) -> Iterator[Result]:
        for subset, mask in subsets.items():
            ranking = self.ranking.within(mask)
            if subset not in OFFICIAL:  # other pictures' false hits would swamp a small subset
                ranking = ranking.on_its_own_images()
            for metric, (measure, with_bounds) in self._measures(ranking, subset == "all").items():
                result = Result(self.model, self.dataset.name, subset, metric, measure(ranking))
                if not math.isnan(result.value):
                    yield from with_interval(result, ranking.interval(measure)) if with_bounds else [result]

    def _measures(self, ranking: Ranking, is_whole: bool) -> dict[str, tuple[Callable[[Ranking], float], bool]]:
        threshold = self.threshold
        passed = ranking.scores > threshold
        measures: dict[str, tuple[Callable[[Ranking], float], bool]] = {"faces": (lambda r: round(r.faces), False)}
        if ranking.faces:
            measures["recall"] = lambda r: r.recall(threshold), not self.dataset.complete or is_whole
            measures["landmark_error"] = lambda r: r.mean(np.where(passed, r.landmark_error, np.nan)), False
            measures["eye_error"] = lambda r: r.mean(np.where(passed, r.eye_error, np.nan)), False
        if self.dataset.complete and ranking.faces:
            measures["ap"] = Ranking.average_precision, True
            measures["precision"], measures["f1"] = (
                (lambda r: r.precision(threshold), False),
                (lambda r: r.f1(threshold), False),
            )
            for count in FALSE_HITS:
                measures[f"recall@{count}fp"] = lambda r, count=count: r.recall_at(count), False  # type: ignore[misc]
                if self.dataset.rule == "fddb" and is_whole:
                    measures[f"continuous@{count}fp"] = lambda r, count=count: r.recall_at(count, True), False  # type: ignore[misc]
        if self.dataset.complete and is_whole:
            measures["false_hits"] = lambda r: round(r.counts(threshold)[1]), False
        return measures


def precision_by_height(detector: Detector, samples: list[Sample]) -> dict[str, float]:
    """A quick validation, in the manner of WIDER's three APs: faces of at least 50, 25 and 10 px."""
    if not any(map(len, samples)):
        return {}
    found = [detector(sample_pixels(sample), detector.lowest_threshold).to("cpu") for sample in samples]
    ranking = Ranking.of(Dataset("held out", samples, "wider"), found)
    heights = np.concatenate([(sample.boxes[:, 3] - sample.boxes[:, 1]).numpy() for sample in samples])
    subsets = {name: ranking.within(heights >= least) for name, least in (("large", 50), ("medium", 25), ("all", 10))}
    return {name: subset.average_precision() for name, subset in subsets.items() if subset.faces}


def share_found(detector: Detector, samples: list[Sample]) -> float:
    """The share of the labelled faces found at the default threshold, with a box in any style."""
    found = [detector(sample_pixels(sample)).to("cpu") for sample in samples]
    return Ranking.of(Dataset("probes", samples, "centre"), found).recall(detector.threshold) if samples else math.nan
