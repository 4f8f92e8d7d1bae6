import pytest
import torch

from facedet_torch.classifiers import Classifier
from facedet_torch.classifiers.sliding import SlidingWindow
from facedet_torch.data.annotations import make_sample
from facedet_torch.evaluation.face_or_not.metrics import ScanSettings, Trial
from facedet_torch.evaluation.results import wilson
from facedet_torch.structures import Dataset


class Brightness(Classifier):
    name = "brightness"

    def forward(self, windows):
        return windows.preprocessed("none").pixels().float().mean((1, 2))


def picture(level, square_at, face_at):
    """20 × 60 px, so one level of 41 windows, with a bright square and a labelled face."""
    pixels = torch.zeros(1, 20, 60, dtype=torch.uint8)
    pixels[..., square_at : square_at + 20] = level
    return make_sample("p", lambda: pixels, torch.tensor([[face_at, 0.0, face_at + 20, 20]]))


def run(faces, scenes, search=None):
    trial = Trial(SlidingWindow(Brightness()), ScanSettings(20, 3, search), "brightness")
    return trial.run({"easy": Dataset("faces", faces)}, Dataset("scenes", scenes))


def test_rates_by_hand():
    faces = [picture(200, 20, 20), picture(100, 20, 25), picture(90, 20, 15), picture(250, 20, 26)]
    trial = run(faces, [picture(100, 20, 0)])
    curve = trial.curves["easy"]
    assert trial.negative_windows == 41 and curve.chance == pytest.approx(11 / 41)
    assert curve.correct.tolist() == [True, True, True, False]
    # The scene's windows score 100, then 95, 95, 90, 90 and so on down. A tie is a false alarm.
    assert curve.false_alarms.tolist() == pytest.approx([0, 1 / 41, 5 / 41, 0])
    assert [curve.detection_rate(rate) for rate in (0.01, 0.03, 0.2)] == [0.25, 0.5, 0.75]


def test_a_constant_classifier_finds_nothing():
    assert run([picture(0, 0, 0)], [picture(0, 0, 0)]).curves["easy"].detection_rate(1) == 0


def test_searching_round_the_face_passes_over_a_decoy():
    faces = [picture(200, 8, 2)]
    assert run(faces, faces).curves["easy"].correct.tolist() == [False]
    near = run(faces, faces, search=24).curves["easy"]
    assert near.correct.tolist() == [True] and near.best[0].box == [4, 0, 24, 20]


def test_wilson_by_hand():
    # (p + z²/2n ± z·√(p(1 - p)/n + z²/4n²)) / (1 + z²/n)
    assert [*wilson(7 / 50, 50), *wilson(0, 50)] == pytest.approx([0.0695, 0.2619, 0, 0.0713], abs=1e-4)
