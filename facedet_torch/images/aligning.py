"""Upright crops of faces, framed as ArcFace and other recognisers expect.

Points are complex numbers, x + iy, so a similarity is z ↦ origin + slope · z. A pixel's centre is at a half.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from facedet_torch.devices import fetch, send
from facedet_torch.errors import InputError
from facedet_torch.images import ImageLike, as_pixels
from facedet_torch.settings import CropSize, checked
from facedet_torch.structures import Detections, check_faces
from facedet_torch.tracing import pieces

# ArcFace's five points (Deng et al., 2019), as shares of the crop's side. Its pixels' centres are at whole numbers.
_ARCFACE = [38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j]
TEMPLATE = (np.array(_ARCFACE) + (0.5 + 0.5j)) / 112
# Where such a crop shows a typical box, for a face with no landmarks.
BOX_CENTRE = 0.5 + 0.58j
BOX_SHARES = 0.72, 0.92  # of the crop's side: the most that its width and its height take
SAMPLES = 2**22  # that plain torch takes at a time


class Similarities(NamedTuple):
    """From each crop's pixels to the image's."""

    origins: ndarray  # (N,) complex
    slopes: ndarray  # (N,) complex
    samples: ndarray  # (N,): a crop's pixel is the mean of this many squared, so that a large face does not alias


def align(image: ImageLike, faces: Detections, size: int = 112) -> Tensor:
    """Cut out each face, upright, by the similarity that best takes its landmarks to ArcFace's.

    Args:
        image: As a detector takes it.
        faces: Found in that image. One with no landmarks is framed by its box.
        size: The crops' side in pixels.

    Returns:
        RGB uint8 (N, 3, size, size), on the faces' device. What lies outside the image is black.
    """
    size = checked("size", size, CropSize)
    boxes = torch.as_tensor(check_faces(faces).boxes).detach()
    pixels = send(as_pixels(image), boxes.device)
    if not len(faces) or not pixels.numel():
        return pixels.new_zeros(len(faces), 3, size, size)
    fits = _similarities(faces, size, longest=max(pixels.shape[1:]))
    if pixels.is_cpu and min(pixels.shape[1:]) > 1:
        from facedet_torch.images import aligning_cpu

        return aligning_cpu.warp(pixels, *fits, size)
    return warp(pixels, fits, size)


def typical_landmarks(boxes: ndarray, turn: int = 0) -> ndarray:
    """(N, 5, 2), for (N, 4) boxes of faces that a turn of so many degrees anticlockwise makes upright."""
    sides = boxes[:, 2:] - boxes[:, :2]
    crop_sides = ((sides[:, ::-1] if turn % 180 else sides) / BOX_SHARES).max(1)
    centres = (boxes[:, :2] + sides / 2) @ [1, 1j]
    points = centres[:, None] + crop_sides[:, None] * 1j ** (turn // 90) * (TEMPLATE - BOX_CENTRE)
    return np.stack([points.real, points.imag], 2)


def _similarities(faces: Detections, size: int, longest: int) -> Similarities:
    columns = [torch.as_tensor(column).detach() for column in (faces.boxes, faces.landmarks) if column is not None]
    boxes, *landmarks = (column.double().numpy() for column in fetch(columns))
    origins, slopes = _fit(typical_landmarks(boxes), size)
    if landmarks:
        own_origins, own_slopes = _fit(landmarks[0], size)
        is_known = np.isfinite(own_slopes)
        origins, slopes = np.where(is_known, own_origins, origins), np.where(is_known, own_slopes, slopes)
    if not np.isfinite(slopes).all():
        raise InputError("a face has neither landmarks nor a box with an area")
    samples = np.minimum(np.abs(slopes), 2 * longest / size).round().clip(min=1)
    return Similarities(origins, slopes, samples.astype(np.int64))


def _fit(landmarks: ndarray, size: int) -> tuple[ndarray, ndarray]:
    """The inverse of the least-squares similarity to the template, over the known points. Not finite with too few."""
    points = landmarks[..., 0] + 1j * landmarks[..., 1]
    is_known = np.isfinite(points)
    with np.errstate(all="ignore"):
        weights = is_known / is_known.sum(1, keepdims=True)
        points = np.where(is_known, points, 0)
        centres = (weights * points).sum(1)
        centred = points - centres[:, None]
        slopes = (weights * np.abs(centred) ** 2).sum(1) / (weights * centred.conj() * size * TEMPLATE).sum(1)
        return centres - slopes * size * (weights * TEMPLATE).sum(1), slopes


def warp(pixels: Tensor, fits: Similarities, size: int) -> Tensor:
    """uint8 (N, 3, size, size), in plain torch on any device. Faces that take as many samples go together."""
    crops = pixels.new_empty(len(fits.slopes), 3, size, size)
    for samples in np.unique(fits.samples).tolist():
        (members,) = (fits.samples == samples).nonzero()
        for piece in pieces(len(members), SAMPLES // (samples * size) ** 2):
            chosen = members[piece]
            fine = _sample(pixels, fits.origins[chosen], fits.slopes[chosen] / samples, samples * size)
            means = torch.nn.functional.avg_pool2d(fine, samples)
            crops[send(torch.from_numpy(chosen), pixels.device)] = (means + 0.5).to(torch.uint8)
    return crops


def _sample(pixels: Tensor, origins: ndarray, slopes: ndarray, side: int) -> Tensor:
    """Bilinearly. Only the part of the image that the crops cover is made into floats."""
    from kornia.geometry.transform import remap

    corners = origins[:, None] + slopes[:, None] * side * np.array([0, 1, 1j, 1 + 1j])
    left, right = np.clip([corners.real.min() - 1, corners.real.max() + 2], 0, pixels.shape[2]).astype(int).tolist()
    top, bottom = np.clip([corners.imag.min() - 1, corners.imag.max() + 2], 0, pixels.shape[1]).astype(int).tolist()
    region = torch.nn.functional.pad(pixels[:, top:bottom, left:right].float(), (1, 1, 1, 1))  # never empty
    origins = origins - complex(left - 0.5, top - 0.5)
    numbers = torch.tensor(np.stack([origins.real, origins.imag, slopes.real, slopes.imag]), dtype=torch.float32)
    x, y, cosine, sine = send(numbers, pixels.device)[..., None, None]
    across = torch.arange(side, device=pixels.device) + 0.5
    down = across[:, None]
    map_x, map_y = x + cosine * across - sine * down, y + sine * across + cosine * down
    return remap(region.expand(len(slopes), -1, -1, -1), map_x, map_y, align_corners=True)
