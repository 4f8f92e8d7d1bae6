"""One model's detections on one set, ranked by score, and the measures that follow from the ranking."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray

from facedet_torch.evaluation.results import resamplings
from facedet_torch.evaluation.unconstrained.matching import MATCHERS, Match
from facedet_torch.structures import Dataset, Detections, Sample

DETECTION_FIELDS = ("scores", "image", "index", "face", "hit", "credit", "landmark_error", "eye_error")


class Counts(NamedTuple):
    hits: float
    false_hits: float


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
        face_counts = [len(sample) for sample in dataset.samples]
        firsts = itertools.accumulate(face_counts, initial=0)
        by_image = [
            _columns(number, sample, found, MATCHERS[dataset.rule](sample, found.boxes), next(firsts))
            for number, (sample, found) in enumerate(zip(dataset.samples, detections, strict=True))
        ]
        columns = {name: torch.cat([own[name] for own in by_image]).numpy() for name in DETECTION_FIELDS}
        order = np.argsort(-columns["scores"], kind="stable")
        counted = ~torch.cat([sample.ignored for sample in dataset.samples]).numpy()
        return Ranking(
            **{name: column[order] for name, column in columns.items()},
            face_image=np.repeat(np.arange(len(detections)), face_counts),
            counted=counted,
            weights=np.ones(len(detections)),
        ).within(counted)

    def within(self, subset: ndarray) -> "Ranking":
        """Only these faces count. A detection on any other face is dropped: neither a hit nor false."""
        counted = self.counted & subset
        return replace(self._only(np.append(counted, True)[self.face]), counted=counted)

    def on_its_own_images(self) -> "Ranking":
        """Without the detections in images that have no face that counts."""
        return self._only(np.isin(self.image, self.face_image[self.counted]))

    def _only(self, kept: ndarray) -> "Ranking":
        return replace(self, **{name: getattr(self, name)[kept] for name in DETECTION_FIELDS})

    @property
    def faces(self) -> float:
        return float(self.weights[self.face_image[self.counted]].sum())

    def curve(self, continuous: bool = False) -> tuple[ndarray, ndarray]:
        """The hits and false hits at each threshold, from none. Tied scores pass together."""
        weights = self.weights[self.image]
        last = np.append(self.scores[1:] != self.scores[:-1], True)[: len(self.scores)]
        hits = np.cumsum(weights * (self.credit if continuous else self.hit))
        false = np.cumsum(weights * ~self.hit)
        return np.append(0, hits[last]), np.append(0, false[last])

    def average_precision(self) -> float:
        hits, false = self.curve()
        envelope = np.maximum.accumulate((hits / np.maximum(hits + false, 1e-9))[::-1])[::-1]
        return _share(float(np.diff(hits) @ envelope[1:]), self.faces)

    def recall_at(self, false_hits: int, continuous: bool = False) -> float:
        hits, false = self.curve(continuous)
        return _share(hits[false <= false_hits][-1], self.faces)

    def counts(self, threshold: float) -> Counts:
        """The hits and the false hits above a threshold."""
        weights = self.weights[self.image] * (self.scores > threshold)
        return Counts(float(weights @ self.hit), float(weights @ ~self.hit))

    def images_with_false_hits(self, threshold: float) -> int:
        return len(np.unique(self.image[(self.scores > threshold) & ~self.hit]))

    def recall(self, threshold: float) -> float:
        return _share(self.counts(threshold).hits, self.faces)

    def precision(self, threshold: float) -> float:
        hits, false = self.counts(threshold)
        return _share(hits, hits + false)

    def f1(self, threshold: float) -> float:
        hits, false = self.counts(threshold)
        return _share(2 * hits, hits + false + self.faces)

    def mean(self, errors: ndarray, threshold: float) -> float:
        """Of the known errors of the detections above a threshold."""
        known = np.isfinite(errors) & (self.scores > threshold)
        weights = self.weights[self.image[known]]
        return _share(weights @ errors[known], weights.sum())

    @property
    def images(self) -> int:
        """How many hold a face that counts."""
        return len(np.unique(self.face_image[self.counted]))

    def resampled(self, measure: Callable[["Ranking"], float]) -> ndarray:
        """On each resampling of whole images, since the faces of one picture are alike."""
        # Doubtful false hits are most of the detections, and no measure with an interval depends on them.
        useful = self._only(self.scores >= self.scores[self.hit].min(initial=np.inf))
        return np.array([measure(replace(useful, weights=weights)) for weights in resamplings(len(self.weights))])


def _columns(number: int, sample: Sample, found: Detections, match: Match, first_face: int) -> dict[str, torch.Tensor]:
    """DETECTION_FIELDS, for the detections of the image with this number."""
    landmark_error, eye_error = torch.full((2, len(found)), torch.nan)
    if found.landmarks is not None:
        faces = match.face[match.hit]
        distances = (found.landmarks[match.hit] - sample.landmarks[faces]).norm(dim=2)
        eye_distances = (sample.eyes[:, 1] - sample.eyes[:, 0]).norm(dim=1)
        landmark_error[match.hit] = distances.mean(1) / sample.extras.get("eye_span", eye_distances)[faces]
        eye_error[match.hit] = distances[:, :2].amax(1) / eye_distances[faces]
    return {
        "scores": found.scores.float(),
        "image": torch.full_like(match.face, number),
        "index": torch.arange(len(found)),
        "face": torch.where(match.face < 0, -1, match.face + first_face),
        "hit": match.hit,
        "credit": match.credit,
        "landmark_error": landmark_error,
        "eye_error": eye_error,
    }


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else float("nan")
