"""Training a window classifier: fit, scan face-free scenes, add some of the false hits, and repeat."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

import torch
from torch import Tensor
from tqdm import tqdm

from facedet_torch.checkpoints import Checkpoint
from facedet_torch.classifiers import Classifier, Examples, build, own_arguments
from facedet_torch.classifiers.sliding import SlidingWindow
from facedet_torch.classifiers.training.alignment import face_crops
from facedet_torch.errors import InputError
from facedet_torch.images import sample_pixels, to_grey
from facedet_torch.settings import Share, between, from_settings, model_defaults
from facedet_torch.structures import Dataset, Sample
from facedet_torch.windows import Windows
from facedet_torch.windows.preprocessing import PREPROCESSINGS
from facedet_torch.windows.pyramid import pyramid_levels

HELD_OUT = 0.1  # of the faces and scenes: for learning curves and the threshold, never for fitting


@dataclass(frozen=True)
class BootstrapSettings:
    """`conf/bootstrap.yaml` explains them."""

    faces: Annotated[int, between(2, 10**9)] | None
    variants: Annotated[int, between(1, 1000)]
    tilt: Annotated[float, between(0, 180)]
    framing: Annotated[float, between(0.5, 3)]
    finest: Annotated[float, between(10, 1000)]
    scenery: Annotated[float, between(0, 1000)]
    rounds: Annotated[int, between(0, 1000)]
    mined: Annotated[float, between(0, 1000)]
    false_alarm_rate: Share


@dataclass
class Bootstrap:
    classifier: Classifier
    settings: BootstrapSettings
    device: torch.device
    seed: int = 0
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    history: list[dict[str, float]] = field(default_factory=list)  # window-level rates after each pass

    @staticmethod
    def of(model: dict[str, Any], device: torch.device, seed: int, checkpoint: Checkpoint | None = None) -> "Bootstrap":
        """From the settings of a yaml in `conf/model`."""
        classifier = build(model["name"], own_arguments(model))
        training = model_defaults(model["name"])["training"] | (model.get("training") or {})
        return Bootstrap(
            classifier, from_settings(BootstrapSettings, training), device, seed, checkpoint or Checkpoint()
        )

    def __post_init__(self) -> None:
        self.detector = SlidingWindow(self.classifier).to(self.device)
        self.detector.scan_with(self.classifier.template_preprocessing)

    def train(self, faces: Dataset, scenes: Dataset) -> SlidingWindow:
        classifier, settings = self.classifier, self.settings
        portraits, spare_portraits = _split(faces.samples, self.seed)
        portraits = portraits[: settings.faces]
        self.portraits = len(portraits)
        self.scenes, self.spare_scenes = _split(scenes.samples, self.seed)
        torch.manual_seed(self.seed)
        positives = self._faces(portraits, settings.variants)
        negatives = self._sample(self.scenes, round(settings.scenery * len(positives)))
        held_out = None
        if classifier.boundary is not None:
            if not len(negatives):
                raise InputError(
                    f"{classifier.name} needs non-face windows: set scenery above 0, with scenes of 60 px or more"
                )
            spare = self._faces(spare_portraits[:1000], min(settings.variants, 4))
            held_out = self._examples(spare, self._sample(self.spare_scenes, 4 * len(spare)))
        first = 0
        if saved := self.checkpoint.load():
            negatives = saved.tensors["negatives"].to(self.device)
            first = saved.progress["round"]
            self.history = saved.progress["history"]
        for number in range(first, settings.rounds + 1):
            torch.manual_seed(self.seed + number + 1)  # so that a resumed run equals an unbroken one
            self._fit(self._examples(positives, negatives), held_out, number)
            if number < settings.rounds:
                false_hits = self._sample(self.scenes, round(settings.mined * len(positives)), false_hits=True)
                negatives = torch.cat([negatives, false_hits])
                self.checkpoint.save({"negatives": negatives}, {"round": number + 1, "history": self.history})
        self.detector.training_data = f"{len(portraits)} images of {faces.name}, {len(self.scenes)} face-free scenes"
        self.detector.history = self.history
        self.detector.scan_with(classifier.preprocessing)
        return self.detector

    def calibrate(self) -> None:
        """For each preprocessing, the threshold that held-out scenes pass at the settings' rate."""
        for preprocessing in PREPROCESSINGS:
            if self.classifier.halo and self.detector.thresholds:  # one that reads context is never preprocessed
                self.detector.thresholds[preprocessing] = self.detector.thresholds["none"]
                continue
            self.detector.scan_with(preprocessing)
            best = torch.zeros(0, device=self.device)
            count = 0
            for windows in self._scan(self.spare_scenes, f"threshold, {preprocessing}", min(30, self.settings.finest)):
                best = torch.cat([best, self.classifier(windows).detach()])
                count = count + len(windows)
                best = best.topk(min(len(best), 1 + int(self.settings.false_alarm_rate * 1e9))).values
            if not count:
                raise InputError("the face-free scenes are too small to hold a window")
            allowed = int(self.settings.false_alarm_rate * count)
            self.detector.thresholds[preprocessing] = float(best[min(allowed, len(best) - 1)])
        self.detector.scan_with(self.classifier.preprocessing)

    def _fit(self, examples: Examples, held_out: Examples | None, number: int) -> None:
        def record() -> None:
            if held_out is not None:
                rates = {f"training {k}": v for k, v in window_rates(self.classifier, examples).items()}
                rates |= {f"held-out {k}": v for k, v in window_rates(self.classifier, held_out).items()}
                self.history.append({"round": number} | rates)

        passes = len(self.history)
        effort = (number + 1) / (self.settings.rounds + 1)
        self.classifier.fit(Examples(examples.windows, examples.is_face, record, effort))
        self.classifier.eval()
        if len(self.history) == passes:
            record()

    def _faces(self, samples: list[Sample], variants: int) -> Tensor:
        shown = tqdm(samples, f"{self.classifier.name}: aligning", leave=False, disable=None)
        crops = face_crops(
            shown, self.classifier.size, self.classifier.halo, variants, self.settings.tilt, self.settings.framing
        )
        if not len(crops):
            raise InputError("the training images have no face with eyes or a box")
        return crops.flatten(0, 1).to(self.device)

    def _examples(self, positives: Tensor, negatives: Tensor) -> Examples:
        crops = torch.cat([positives, negatives])
        classifier = self.classifier
        windows = Windows.from_crops(crops, classifier.size, classifier.template_preprocessing)
        return Examples(windows, torch.arange(len(crops), device=self.device) < len(positives))

    def _scan(self, scenes: list[Sample], purpose: str, smallest: float) -> Iterator[Windows]:
        """Each scene flipped or turned, and from a random finest window, so that every round sees new windows."""
        for scene in tqdm(scenes, f"{self.classifier.name}: {purpose}", leave=False, disable=None):
            grey = to_grey(sample_pixels(scene))
            grey = grey.flip([axis for axis in (0, 1) if torch.rand(()) < 0.3 + 0.2 * axis])
            grey = grey.T if torch.rand(()) < 0.25 else grey
            finest = smallest * (1 + 0.4 * float(torch.rand(())))
            finest *= max(1.0, math.sqrt(grey.numel()) / 1000)  # a large scan must not crowd out the others
            for _, windows in self.detector.windows(grey, pyramid_levels(grey.shape[0], grey.shape[1], finest)):
                yield windows

    @torch.no_grad()
    def _sample(self, scenes: list[Sample], count: int, false_hits: bool = False) -> Tensor:
        """Up to `count` crops, drawn evenly from all windows or from those that pass for faces."""
        side = self.classifier.size + 2 * self.classifier.halo
        crops = [torch.zeros(0, side, side, dtype=torch.uint8, device=self.device)]
        keys = [torch.zeros(0)]
        bar = 1.0  # each window draws a random key, and the lowest keys win
        purpose = "bootstrap" if false_hits else "sampling"
        for windows in self._scan(scenes, purpose, self.settings.finest) if count else ():
            if false_hits:
                windows = windows[self.classifier(windows) > (self.classifier.boundary or 0)]
            drawn = torch.rand(len(windows))
            chosen = (drawn < bar).nonzero()[:, 0]
            crops.append(windows[chosen.to(self.device)].crops())
            keys.append(drawn[chosen])
            if sum(map(len, keys)) > 2 * count:
                kept, order = torch.cat(keys).topk(count, largest=False)
                crops = [torch.cat(crops)[order]]
                keys = [kept]
                bar = float(kept[-1])
        return torch.cat(crops)[torch.cat(keys).argsort()[:count]]


@torch.no_grad()
def window_rates(classifier: Classifier, examples: Examples) -> dict[str, float]:
    """The usual rates of a two-class decision, on at most about 10,000 of the examples."""
    some = slice(None, None, len(examples.windows) // 10_000 + 1)
    scores = torch.cat([classifier(batch) for batch in examples.windows[some].in_batches(512)])
    says_face = scores > (classifier.boundary or 0)
    is_face = examples.is_face[some]
    accuracy = float((says_face == is_face).float().mean())
    return {
        "accuracy": accuracy,
        "error rate": 1 - accuracy,
        "precision": float(is_face[says_face].float().mean()),
        "sensitivity": float(says_face[is_face].float().mean()),
        "specificity": float((~says_face[~is_face]).float().mean()),
    }


def _split(samples: list[Sample], seed: int) -> tuple[list[Sample], list[Sample]]:
    """A single sample has to serve on both sides."""
    shuffled = random.Random(seed).sample(samples, len(samples))
    spare = math.ceil(HELD_OUT * len(samples))
    return shuffled[spare:] or shuffled, shuffled[:spare]
