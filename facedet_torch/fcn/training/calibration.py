"""The default threshold, from face-free scenes."""

from facedet_torch.detector import Detector
from facedet_torch.fcn.training.sampling import is_held_out_scene
from facedet_torch.images import sample_pixels
from facedet_torch.structures import Dataset, Sample

FALSE_POSITIVE_RATE = 0.01  # of the held-out scenes show a false face at the default threshold
LEAST_SCENES = 50  # held out
LOWEST = 0.1


def calibrated_threshold(detector: Detector, negatives: Dataset, start: Detector | None = None) -> float | None:
    """None if there are too few scenes to tell. As many may show a false face as do with a more lenient `start`.

    Scenes count, not false faces, since one bowl of marbles would otherwise set the threshold for all.
    """
    scenes = [scene for scene in negatives.samples if is_held_out_scene(scene)]
    if len(scenes) < LEAST_SCENES:
        return None
    allowed = max(1, int(FALSE_POSITIVE_RATE * len(scenes)))
    if start:
        allowed = max(allowed, sum(score > start.threshold for score in _best_scores(start, scenes)))
    return sorted(_best_scores(detector, scenes), reverse=True)[min(allowed, len(scenes) - 1)]


def _best_scores(detector: Detector, scenes: list[Sample]) -> list[float]:
    return [max(detector(sample_pixels(scene), LOWEST).scores.tolist(), default=LOWEST) for scene in scenes]
