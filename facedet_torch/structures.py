"""What a detector returns, and what a dataset holds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data._utils.collate import default_collate_fn_map

from facedet_torch.errors import InputError
from facedet_torch.rows import Face

PAGE_MARK = "#page="


@dataclass(frozen=True, eq=False)
class Detections:
    """The N faces found in one image, best first, in the upright image's pixels.

    Attributes:
        boxes: float32 (N, 4): x1, y1, x2 and y2, clipped to the image.
        scores: float32 (N,): from 0 to 1 for `fcn`; each window classifier has its own scale.
        landmarks: float32 (N, 5, 2): x and y of the eyes, the nose and the mouth's corners. Of a pair, the first is on
            the image's left once the face is upright. None for a model that has none.
    """

    boxes: Tensor
    scores: Tensor
    landmarks: Tensor | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> "Detections":
        """Filter every column with one mask, slice or index."""
        if isinstance(index, Tensor) and isinstance(self.scores, np.ndarray):  # NumPy takes one element for a number
            index = index.cpu().numpy()
        if isinstance(index, int) or getattr(index, "ndim", None) == 0:
            index = [int(index)]
        elif isinstance(index, slice) and index.step:  # which would leave gaps that `view` refuses
            index = list(range(len(self))[index])
        elif isinstance(index, np.ndarray):  # torch takes none that runs backwards
            index = index.copy()
        return self._map(lambda column: column[index])

    def _map(self, convert: Callable[[Any], Any]) -> "Detections":
        landmarks = None if self.landmarks is None else convert(self.landmarks)
        return Detections(convert(self.boxes), convert(self.scores), landmarks)

    def to(self, device: str | torch.device) -> "Detections":
        """The same faces on another device, such as "cuda"."""
        return self._map(lambda column: torch.as_tensor(column).to(device))

    def cpu(self) -> "Detections":
        """The same faces on the host."""
        return self.to("cpu")

    def numpy(self) -> Any:
        """`Detections` whose columns are NumPy arrays."""
        return self.cpu()._map(lambda column: column.detach().numpy())

    def pin_memory(self) -> "Detections":
        """A DataLoader with `pin_memory=True` calls this."""
        return self._map(Tensor.pin_memory)

    @property
    def roll(self) -> Tensor | None:
        """(N,): each face's angle in the image, in degrees anticlockwise from -180 to 180. None without landmarks."""
        if self.landmarks is None:
            return None
        first_eye, second_eye, _, first_corner, second_corner = torch.as_tensor(self.landmarks).unbind(1)
        across = second_eye - first_eye + second_corner - first_corner
        down = first_corner - first_eye + second_corner - second_eye  # which also serves in a profile
        degrees = torch.atan2(down[:, 0] - across[:, 1], down[:, 1] + across[:, 0]).rad2deg()
        return degrees if isinstance(self.landmarks, Tensor) else degrees.numpy()

    def to_torchvision(self, canvas_size: Sequence[int]) -> dict[str, Tensor]:
        """A target for `torchvision.transforms.v2`, in an image of this height and width.

        Returns:
            "boxes" as `BoundingBoxes`, "scores", and any "landmarks" as `KeyPoints`.
        """
        from torchvision import tv_tensors

        height, width = canvas_size
        target = {
            "boxes": tv_tensors.BoundingBoxes(self.boxes, format="XYXY", canvas_size=(height, width)),
            "scores": torch.as_tensor(self.scores),
        }
        if self.landmarks is not None:
            target["landmarks"] = tv_tensors.KeyPoints(self.landmarks, canvas_size=(height, width))
        return target

    def to_dicts(self) -> list[Face]:
        """A dict of plain numbers for each face, as in a row of `facedet detect`: "box", "score" and "landmarks"."""
        if not len(self):
            return []
        boxes = _rounded(self.boxes)
        scores = [float(f"{score:.7g}") for score in self.scores.tolist()]
        landmarks = [None] * len(self) if self.landmarks is None else map(_known, _rounded(self.landmarks))
        faces = zip(boxes, scores, landmarks, strict=True)
        return [{"box": box, "score": score, "landmarks": points} for box, score, points in faces]

    @staticmethod
    def from_dicts(faces: Sequence[Face]) -> "Detections":
        """The reverse of `to_dicts`, sorted best first. Where only some landmarks are known, the others are NaN."""
        faces = sorted(faces, key=lambda face: -face["score"])

        def column(values: list[Any], *shape: int) -> Tensor:
            flat = [np.ravel(own.tolist() if isinstance(own, Tensor) else own) for own in values]
            return torch.from_numpy(np.array(flat, np.float32)).view(len(faces), *shape)

        points = {n: own for n, face in enumerate(faces) if (own := face.get("landmarks")) is not None and len(own)}
        return Detections(
            column([face["box"] for face in faces], 4),
            column([face["score"] for face in faces]),
            column([points.get(n, [math.nan] * 10) for n in range(len(faces))], 5, 2) if points else None,
        )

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


torch.export.register_dataclass(Detections, serialized_type_name="facedet_torch.Detections")
torch.serialization.add_safe_globals([Detections])
default_collate_fn_map[Detections] = lambda batch, **_: list(batch)  # images differ in their numbers of faces


def check_faces(faces: Any) -> Detections:
    if not isinstance(faces, Detections):
        raise InputError(f"faces are the Detections of one image, not {type(faces).__name__}")
    return faces


def _known(points: list[list[float]]) -> list[list[Any]] | None:
    """JSON has no NaN."""
    known = [[None, None] if math.isnan(x + y) else [x, y] for x, y in points]
    return None if known == [[None, None]] * len(points) else known


def _rounded(coordinates: Tensor) -> list[Any]:
    return torch.as_tensor(coordinates).detach().cpu().double().numpy().round(2).tolist()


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
    time: float | None = None  # of a video's frame, in seconds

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
