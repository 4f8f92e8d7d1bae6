"""What a detector returns, and what a dataset holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from facedet_torch.rows import Face

PAGE_MARK = "#page="


@dataclass(frozen=True, eq=False)
class Detections:
    """The N faces found in one image, best first, in the upright image's pixels.

    Attributes:
        boxes: float32 (N, 4): x1, y1, x2 and y2, clipped to the image.
        scores: float32 (N,): from 0 to 1 for `fcn`; each window classifier has its own scale.
        landmarks: float32 (N, 5, 2): x and y of the eyes, the nose and the mouth's corners, image-left first. None
            for a model that has none.
    """

    boxes: Tensor
    scores: Tensor
    landmarks: Tensor | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> "Detections":
        """Filter every column with one mask, slice or index."""
        if isinstance(index, int) or (isinstance(index, Tensor) and index.ndim == 0):
            index = [int(index)]
        landmarks = None if self.landmarks is None else self.landmarks[index]
        return Detections(self.boxes[index], self.scores[index], landmarks)

    def to(self, device: str | torch.device) -> "Detections":
        """The same faces on another device, such as "cpu"."""
        landmarks = None if self.landmarks is None else self.landmarks.to(device)
        return Detections(self.boxes.to(device), self.scores.to(device), landmarks)

    def to_dicts(self) -> list[Face]:
        """A dict of plain numbers for each face, as in a row of `facedet detect`: "box", "score" and "landmarks"."""
        if not len(self):
            return []
        boxes = _rounded(self.boxes)
        scores = [float(f"{score:.7g}") for score in self.scores.tolist()]
        landmarks = [None] * len(self) if self.landmarks is None else _rounded(self.landmarks)
        faces = zip(boxes, scores, landmarks, strict=True)
        return [{"box": box, "score": score, "landmarks": points} for box, score, points in faces]

    @staticmethod
    def from_dicts(faces: Sequence[Face]) -> "Detections":
        """The reverse of `to_dicts`, sorted best first. Landmarks are kept if every face has them."""
        faces = sorted(faces, key=lambda face: -face["score"])

        def column(key: str, *shape: int) -> Tensor:
            return torch.tensor([face[key] for face in faces], dtype=torch.float32).view(len(faces), *shape)

        has_landmarks = faces and all(face.get("landmarks") for face in faces)
        return Detections(column("box", 4), column("score"), column("landmarks", 5, 2) if has_landmarks else None)

    @staticmethod
    def cat(parts: Sequence["Detections"]) -> "Detections":
        """One after another, without sorting."""
        if len(parts) == 1:
            return parts[0]
        landmarks = [part.landmarks for part in parts if part.landmarks is not None]
        return Detections(
            torch.cat([part.boxes for part in parts]),
            torch.cat([part.scores for part in parts]),
            torch.cat(landmarks) if landmarks else None,
        )


def _rounded(coordinates: Tensor) -> list[Any]:
    return coordinates.cpu().double().numpy().round(2).tolist()


@dataclass(frozen=True, eq=False)
class Sample:
    """One image and its labelled faces. Whatever a set does not label is NaN."""

    name: str
    image: Path | Callable[[], Tensor]  # a file, or what makes its uint8 (C, H, W) pixels
    boxes: Tensor  # (N, 4): x1 y1 x2 y2
    landmarks: Tensor  # (N, 5, 2), in the order of Detections
    tags: dict[str, Tensor] = field(default_factory=dict)  # subset name -> (N,) bool
    extras: dict[str, Tensor] = field(default_factory=dict)  # a set's own columns, such as FDDB's ellipses
    page: int = 0  # of the file; the name of a later one ends in PAGE_MARK and this number

    def __len__(self) -> int:
        return len(self.boxes)

    @property
    def file_name(self) -> str:
        return self.name.removesuffix(f"{PAGE_MARK}{self.page}")

    @property
    def eyes(self) -> Tensor:
        return self.landmarks[:, :2]

    @property
    def centres(self) -> Tensor:
        """(N, 2): half an eye distance below the eyes' midpoint, or else the box's centre."""
        across = self.eyes[:, 1] - self.eyes[:, 0]
        down = torch.stack([-across[:, 1], across[:, 0]], 1)
        from_eyes = self.eyes.mean(1) + down / 2
        return torch.where(from_eyes.isnan(), (self.boxes[:, :2] + self.boxes[:, 2:]) / 2, from_eyes)

    @property
    def sizes(self) -> Tensor:
        """(N,): twice the eye distance, which is the face window's side, or else the box's mean side."""
        from_eyes = 2 * (self.eyes[:, 1] - self.eyes[:, 0]).norm(dim=1)
        from_boxes = (self.boxes[:, 2:] - self.boxes[:, :2]).prod(1).sqrt()
        return torch.where(from_eyes.isnan(), from_boxes, from_eyes)

    @property
    def ignored(self) -> Tensor:
        """(N,) bool: faces that count neither as found nor as missed, such as a crowd's box."""
        return self.extras.get("ignored", torch.zeros(len(self), dtype=torch.bool))


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    samples: list[Sample]
    rule: str = "iou"  # how a detection is matched with a face: a key of `evaluation.unconstrained.matching.MATCHERS`
    complete: bool = True  # whether every face is labelled, so that any other detection is false
    caveat: str = ""  # what a report must say beside this set's results
