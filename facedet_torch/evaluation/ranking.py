"""One model's detections on one set, ranked by score, and the measures that follow from the ranking."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy import ndarray

from facedet_torch.evaluation.matching import RULES
from facedet_torch.structures import Dataset, Detections

RESAMPLES = 200


@dataclass(frozen=True)
class Ranking:
    """Faces are numbered through the whole set. Images carry weights, so that they can be resampled."""

    scores: ndarray  # (M,), falling
    image: ndarray  # (M,)
    index: ndarray  # (M,): the detection's number within its image
    face: ndarray  # (M,), or -1
    hit: ndarray  # (M,) bool
    credit: ndarray  # (M,)
    landmark_error: ndarray  # (M,): the mean distance over the eye span; NaN unless both sides have points
    eye_error: ndarray  # (M,): the worse eye's distance over the eye distance
    face_image: ndarray  # (F,)
    counted: ndarray  # (F,) bool: the faces to be found
    weights: ndarray  # (images,)

    @staticmethod
    def of(dataset: Dataset, detections: Sequence[Detections]) -> "Ranking":
        columns, start = [], 0
        for number, (sample, found) in enumerate(zip(dataset.samples, detections, strict=True)):
            face, hit, credit = RULES[dataset.rule](sample, found.boxes)
            errors = torch.full((2, len(found)), torch.nan)
            if found.landmarks is not None:
                distances = (found.landmarks[hit] - sample.landmarks[face[hit]]).norm(dim=2)
                between = (sample.eyes[:, 1] - sample.eyes[:, 0]).norm(dim=1)
                errors[0, hit] = distances.mean(1) / sample.extras.get("eye_span", between)[face[hit]]
                errors[1, hit] = distances[:, :2].amax(1) / between[face[hit]]
            numbers = (torch.full_like(face, number), torch.arange(len(found)), torch.where(face < 0, -1, face + start))
            columns.append([found.scores.float(), *numbers, hit, credit, *errors])
            start += len(sample)
        joined = [torch.cat(column).numpy() for column in zip(*columns, strict=True)]
        order = np.argsort(-joined[0], kind="stable")
        face_image = np.repeat(np.arange(len(detections)), [len(sample) for sample in dataset.samples])
        counted = ~torch.cat([sample.ignored for sample in dataset.samples]).numpy()
        everything = Ranking(*(column[order] for column in joined), face_image, counted, np.ones(len(detections)))  # type: ignore[call-arg]
        return everything.within(counted)

    def within(self, subset: ndarray) -> "Ranking":
        """Only these faces count. A detection on any other face is dropped: neither a hit nor false."""
        counted = self.counted & subset
        return replace(self._only(np.append(counted, True)[self.face]), counted=counted)

    def on_its_own_images(self) -> "Ranking":
        """Without the detections in images that have no face that counts."""
        return self._only(np.isin(self.image, self.face_image[self.counted]))

    def _only(self, kept: ndarray) -> "Ranking":
        names = ("scores", "image", "index", "face", "hit", "credit", "landmark_error", "eye_error")
        return replace(self, **{name: getattr(self, name)[kept] for name in names})

    @property
    def faces(self) -> float:
        return float(self.weights[self.face_image[self.counted]].sum())

    def curve(self, continuous: bool = False) -> tuple[ndarray, ndarray]:
        """The hits and false hits at each threshold, from none. Tied scores pass together."""
        weights, last = (
            self.weights[self.image],
            np.append(self.scores[1:] != self.scores[:-1], True)[: len(self.scores)],
        )
        hits, false = (np.cumsum(weights * (self.credit if continuous else self.hit)), np.cumsum(weights * ~self.hit))
        return np.append(0, hits[last]), np.append(0, false[last])

    def average_precision(self) -> float:
        hits, false = self.curve()
        envelope = np.maximum.accumulate((hits / np.maximum(hits + false, 1e-9))[::-1])[::-1]
        return _share(float(np.diff(hits) @ envelope[1:]), self.faces)

    def recall_at(self, false_hits: int, continuous: bool = False) -> float:
        hits, false = self.curve(continuous)
        return _share(hits[false <= false_hits][-1], self.faces)

    def counts(self, threshold: float) -> tuple[float, float]:
        """The hits and the false hits above a threshold."""
        weights = self.weights[self.image] * (self.scores > threshold)
        return float(weights @ self.hit), float(weights @ ~self.hit)

    def recall(self, threshold: float) -> float:
        return _share(self.counts(threshold)[0], self.faces)

    def precision(self, threshold: float) -> float:
        hits, false = self.counts(threshold)
        return _share(hits, hits + false)

    def f1(self, threshold: float) -> float:
        hits, false = self.counts(threshold)
        return _share(2 * hits, hits + false + self.faces)

    def mean(self, errors: ndarray) -> float:
        known = np.isfinite(errors)
        weights = self.weights[self.image[known]]
        return _share(weights @ errors[known], weights.sum())

    def interval(self, measure: Callable[["Ranking"], float]) -> tuple[float, float]:
        """95%, from resampling whole images, since the faces of one picture are alike."""
        images, generator = len(self.weights), np.random.default_rng(0)
        draws = generator.multinomial(images, np.full(images, 1 / images), RESAMPLES).astype(float)
        # Doubtful false hits are most of the detections, and no measure with an interval depends on them.
        useful = self._only(self.scores >= self.scores[self.hit].min(initial=np.inf))
        values = [value for weights in draws if not np.isnan(value := measure(replace(useful, weights=weights)))]
        low, high = np.percentile(values or [np.nan], [2.5, 97.5])
        return float(low), float(high)


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else float("nan")
