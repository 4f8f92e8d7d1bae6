"""The decoded training pictures, on the device, with their faces in NumPy."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from facedet_torch.fcn.layers import PATCH
from facedet_torch.fcn.reference import downsample
from facedet_torch.images import sample_pixels
from facedet_torch.structures import Sample

LARGEST_IMAGE = 2**24  # pixels; larger scans are reduced, if their faces allow it
LARGEST_FACES = 320  # pixels; a picture whose typical face is larger is reduced, as the detector's pyramid would
SMALL_FACES = 64  # pixels; a large scan with smaller ones stays as it is
SMALLEST_REDUCED = 64  # pixels, along the shorter side of a picture that is reduced
# Labelled small faces are blurred and stand in crowds. Reduced copies of close views add sharp and lone ones.
CLOSE_FACES = 48  # pixels
SMALLEST_CLOSE_VIEW = 256  # pixels, along the shorter side
COPY_CHANCE = 0.15  # of the original's


class Faces(NamedTuple):
    boxes: ndarray  # (N, 4)
    landmarks: ndarray  # (N, 5, 2), or NaN
    counted: ndarray  # (N,) bool; the others are neither face nor background

    def take(self, index: ndarray) -> "Faces":
        return Faces(*(column[index] for column in self))

    @property
    def sizes(self) -> ndarray:
        """(N,): each box's longer side."""
        return (self.boxes[:, 2:] - self.boxes[:, :2]).max(1)

    @property
    def centres(self) -> ndarray:
        return (self.boxes[:, :2] + self.boxes[:, 2:]) / 2


class Picture(NamedTuple):
    pixels: Tensor  # uint8 (C, H, W)
    faces: Faces

    @property
    def shorter_side(self) -> int:
        return min(self.pixels.shape[1:])

    @property
    def typical_face(self) -> float:
        """The lower quartile of its faces' sizes; 0 with none."""
        return float(np.quantile(self.faces.sizes, 0.25)) if len(self.faces.boxes) else 0

    def reduced(self) -> "Picture":
        boxes, landmarks, counted = self.faces
        return Picture(downsample(self.pixels[None])[0], Faces(boxes / PATCH, landmarks / PATCH, counted))


class Decoys(NamedTuple):
    """Places in face-free pictures that pass for faces."""

    pictures: ndarray  # (N,)
    boxes: ndarray  # (N, 4)

    @staticmethod
    def none() -> "Decoys":
        return Decoys(np.zeros(0, np.int64), np.zeros((0, 4), np.float32))


NO_FACE = -1  # the index of a placeholder, for pictures without any
_PLACEHOLDER = Faces(np.ones((1, 4), np.float32), np.ones((1, 5, 2), np.float32), np.ones(1, bool))


class Pool:
    """Pictures in one flat tensor, a 32-bit word a pixel. Their faces are numbered through all of them."""

    def __init__(self, samples: Sequence[Sample], chances: Sequence[float], device: torch.device) -> None:
        """`chances` are in proportion to how often each sample is drawn."""
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            pictures = list(threads.map(_decode, samples))
        close = [index for index, picture in enumerate(pictures) if _is_close_view(picture)]
        pictures += [pictures[index].reduced() for index in close]
        chances = [*chances, *(COPY_CHANCE * chances[index] for index in close)]
        self.cumulative_chances = np.cumsum(chances) / np.sum(chances)
        self.sizes = np.array([picture.pixels.shape[:0:-1] for picture in pictures], np.int64)  # width and height
        self.starts = np.append(0, self.sizes.prod(1).cumsum())  # in `pixels`

        labels = [picture.faces for picture in pictures]
        self.labelled = Faces(*map(np.concatenate, zip(*labels, strict=True)))
        self.set_decoys(Decoys.none())
        self.face_counts = np.array([len(faces.boxes) for faces in labels])
        self.first_faces = self.face_counts.cumsum() - self.face_counts
        largest = np.array([faces.sizes.argmax() if len(faces.boxes) else 0 for faces in labels])
        self.largest_faces = np.where(self.face_counts > 0, self.first_faces + largest, NO_FACE)

        self.pixels = torch.empty(int(self.starts[-1]), dtype=torch.int32, device=device)
        words = self.pixels.view(torch.uint8).view(-1, 4)
        for index in reversed(range(len(pictures))):
            pixels = pictures.pop().pixels.to(device)  # freed one by one, to hold the set only once
            words[self.starts[index] : self.starts[index + 1], :3] = pixels.permute(1, 2, 0).flatten(0, 1)

    def set_decoys(self, decoys: Decoys) -> None:
        """They are numbered after the labelled faces, so a view can be about one that no picture owns."""
        self.decoys = decoys
        count = len(decoys.boxes)
        unlabelled = Faces(decoys.boxes, np.full((count, 5, 2), np.nan, np.float32), np.zeros(count, bool))
        self.faces = Faces(*map(np.concatenate, zip(self.labelled, unlabelled, _PLACEHOLDER, strict=True)))
        self.face_sizes = np.maximum(self.faces.sizes, 1)

    def picture(self, index: int) -> Tensor:
        """uint8 (3, H, W)."""
        width, height = self.sizes[index].tolist()
        words = self.pixels[self.starts[index] : self.starts[index + 1]]
        return words.view(torch.uint8).view(height, width, 4)[..., :3].permute(2, 0, 1)

    def draw(self, count: int, random: np.random.Generator) -> ndarray:
        """The indices of random pictures."""
        return np.minimum(np.searchsorted(self.cumulative_chances, random.random(count)), len(self.sizes) - 1)


def typical_boxes(landmarks: Tensor) -> Tensor:
    """WIDER's style of box from (N, 5, 2) points; the numbers are a least-squares fit to its training faces."""
    eyes = landmarks[:, :2].mean(1)
    across = landmarks[:, 1] - landmarks[:, 0]
    down = torch.stack([-across[:, 1], across[:, 0]], 1)
    to_mouth = torch.where(landmarks[:, 3].isnan(), 1.05 * down, landmarks[:, 3:].mean(1) - eyes)
    to_nose = torch.where(landmarks[:, 2].isnan(), 0.55 * to_mouth, landmarks[:, 2] - eyes)
    centre = eyes + to_mouth * torch.tensor([0.81, 0.54]) + to_nose * torch.tensor([-1.15, -0.35])
    spans = torch.stack([across.norm(dim=1), to_mouth.norm(dim=1)], 1)
    sides = spans @ torch.tensor([[1.39, 1.06], [0.85, 1.74]])
    return torch.cat([centre - sides / 2, centre + sides / 2], 1)


def _decode(sample: Sample) -> Picture:
    boxes = torch.where(sample.boxes.isnan(), typical_boxes(sample.landmarks), sample.boxes)
    picture = Picture(sample_pixels(sample), Faces(boxes.numpy(), sample.landmarks.numpy(), ~sample.ignored.numpy()))
    while _is_too_large(picture):
        picture = picture.reduced()
    return picture


def _is_too_large(picture: Picture) -> bool:
    face = picture.typical_face
    is_large_scan = picture.pixels[0].numel() > LARGEST_IMAGE and not 0 < face < SMALL_FACES
    return picture.shorter_side >= SMALLEST_REDUCED and (face > LARGEST_FACES or is_large_scan)


def _is_close_view(picture: Picture) -> bool:
    """A face-free picture counts too: reduced, an object that fills it looks like a portrait."""
    return picture.shorter_side >= SMALLEST_CLOSE_VIEW and not 0 < picture.typical_face < CLOSE_FACES
