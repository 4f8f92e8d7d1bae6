"""Every measure of one model on one set, whole and by subset."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from numpy import ndarray

from facedet_torch.evaluation.differences import Difference, Measured, differences
from facedet_torch.evaluation.results import LEAST_IMAGES, Result, central_interval, wilson, with_interval
from facedet_torch.evaluation.unconstrained.ranking import Ranking
from facedet_torch.structures import Dataset, Detections

FALSE_HITS = (0, 10, 100, 1000)
DIFFICULTIES = ("easy", "medium", "hard")
OFFICIAL = ("all", *DIFFICULTIES)

Measure = Callable[[Ranking], float]


@dataclass
class Scored:
    model: str
    dataset: Dataset
    detections: list[Detections]
    threshold: float  # the model's default
    seconds: float = math.nan  # for all the images
    headlines: dict[str, tuple[Measured, int]] = field(default_factory=dict)  # by subset, with its number of images

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking.of(self.dataset, self.detections)

    def results(self, subsets: dict[str, ndarray]) -> Iterator[Result]:
        """`subsets` are masks over the set's faces. A measure that does not apply is left out."""
        for subset, mask in subsets.items():
            ranking = self.ranking.within(mask)
            if subset not in OFFICIAL:  # other pictures' false hits would swamp a small subset
                ranking = ranking.on_its_own_images()
            for metric, measure in self._measures(bool(ranking.faces), subset == "all").items():
                result = Result(self.model, self.dataset.name, subset, metric, measure(ranking))
                if math.isnan(result.value):
                    continue
                if metric != self.headline and (metric, subset) != ("recall", "all"):  # resampling is slow
                    yield result
                    continue
                measured = Measured(result.value, ranking.resampled(measure))
                if metric == self.headline:
                    self.headlines[subset] = measured, ranking.images
                if ranking.images < LEAST_IMAGES:
                    yield result
                else:
                    yield from with_interval(result, _interval(measured, ranking.images))

    @property
    def headline(self) -> str:
        """The measure by which models are compared."""
        return "ap" if self.dataset.complete else "recall"

    def _measures(self, has_faces: bool, is_whole: bool) -> dict[str, Measure]:
        threshold = self.threshold
        measures: dict[str, Measure] = {"faces": lambda ranking: round(ranking.faces)}
        if has_faces:
            measures["images"] = lambda ranking: ranking.images
            measures["recall"] = partial(Ranking.recall, threshold=threshold)
            measures["landmark_error"] = lambda ranking: ranking.mean(ranking.landmark_error, threshold)
            measures["eye_error"] = lambda ranking: ranking.mean(ranking.eye_error, threshold)
        if not self.dataset.complete:  # the others count false hits
            return measures
        if has_faces:
            measures["ap"] = Ranking.average_precision
            measures["precision"] = partial(Ranking.precision, threshold=threshold)
            measures["f1"] = partial(Ranking.f1, threshold=threshold)
            for count in FALSE_HITS:
                measures[f"recall@{count}fp"] = partial(Ranking.recall_at, false_hits=count)
                if self.dataset.rule == "fddb" and is_whole:
                    measures[f"continuous@{count}fp"] = partial(Ranking.recall_at, false_hits=count, continuous=True)
        if is_whole:
            measures["false_hits"] = lambda ranking: round(ranking.counts(threshold).false_hits)
            measures["images_with_false_hits"] = partial(Ranking.images_with_false_hits, threshold=threshold)
        return measures


def paired_differences(runs: Sequence[Scored]) -> Iterator[Difference]:
    """Of models whose `results` on one set have been taken."""
    first = runs[0]
    for subset, (_, images) in first.headlines.items():
        by_model = {run.model: run.headlines[subset][0] for run in runs}
        yield from differences(by_model, (first.dataset.name, subset, first.headline), images)


def _interval(measured: Measured, images: int) -> tuple[float, float]:
    """Where every image has one result, every resampling has it too. That is no certainty, so Wilson's stands in."""
    low, high = central_interval(measured.resampled)
    return (low, high) if high - low > 1e-9 else wilson(measured.value, images)
