"""Quick scores of a detector that has just been trained."""

import math

import numpy as np

from facedet_torch.boxes import sides
from facedet_torch.detector import Detector
from facedet_torch.evaluation.unconstrained.ranking import Ranking
from facedet_torch.images import sample_pixels
from facedet_torch.structures import Dataset, Sample

LEAST_HEIGHTS = {"large": 50, "medium": 25, "all": 10}  # pixels


def ap_by_height(detector: Detector, samples: list[Sample]) -> dict[str, float]:
    """In the manner of WIDER's three APs, for each of LEAST_HEIGHTS that some face reaches."""
    if not any(map(len, samples)):
        return {}
    ranking = _ranking(detector, samples, "wider", detector.lowest_threshold)
    heights = np.concatenate([sides(sample.boxes)[:, 1].numpy() for sample in samples])
    subsets = {name: ranking.within(heights >= least) for name, least in LEAST_HEIGHTS.items()}
    return {name: subset.average_precision() for name, subset in subsets.items() if subset.faces}


def share_found(detector: Detector, samples: list[Sample]) -> float:
    """The share of the labelled faces found at the default threshold, with a box in any style."""
    return _ranking(detector, samples, "centre", detector.threshold).recall(detector.threshold) if samples else math.nan


def _ranking(detector: Detector, samples: list[Sample], rule: str, threshold: float) -> Ranking:
    found = [detector(sample_pixels(sample), threshold).to("cpu") for sample in samples]
    return Ranking.of(Dataset("validation", samples, rule), found)
