"""Random crops for training `fcn`: their geometry and labels in NumPy, their pixels on the device.

A crop is 2 × 2 tiles. They show either four pictures, which packs more faces into a step, or one.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from facedet_torch.images import sample_pixels
from facedet_torch.ops.network import GREY, PATCH, shrink
from facedet_torch.structures import Sample

SMALLEST_FACE = 7  # pixels; smaller ones are ignored
SCALES = (0.65, 2.6)
CLOSE_UPS = (40, 640)  # face sizes, where a crop shows one picture
MOST_ZOOM = 6
WHOLE = 0.35  # of the crops show one picture
TILTED, TILT = 0.2, np.radians(42)
LARGEST_IMAGE = 2**24  # pixels; larger scans are reduced, if their faces allow it
CLOSE, REDUCED = 48, 0.15  # a picture with faces of this size is also drawn reduced, this many times as often
MIRRORED = [1, 0, 2, 4, 3]


class Layout(NamedTuple):
    """One batch's geometry."""

    tiles: ndarray  # (B, 2, 2, 3) int64: the picture's start in the pool, its width and its height
    to_picture: ndarray  # (B, 2, 2, 6): the affine map from the crop's pixels
    face_frames: ndarray  # (B, 2, 2, 6): the map onto one face's frame: eyes at (∓½, 0), mouth at (0, 1)
    faces: ndarray  # (G, 16): crop, whether it counts, x1 y1 x2 y2, and five x y or NaN


def typical_boxes(landmarks: Tensor) -> Tensor:
    """WIDER's style of box from points; a least-squares fit to its training faces."""
    eyes, across = landmarks[:, :2].mean(1), landmarks[:, 1] - landmarks[:, 0]
    upright = torch.stack([-across[:, 1], across[:, 0]], 1)
    mouth = torch.where(landmarks[:, 3].isnan(), 1.05 * upright, landmarks[:, 3:].mean(1) - eyes)
    nose = torch.where(landmarks[:, 2].isnan(), 0.55 * mouth, landmarks[:, 2] - eyes)
    centre = eyes + mouth * torch.tensor([0.81, 0.54]) + nose * torch.tensor([-1.15, -0.35])
    spans = torch.stack([across.norm(dim=1), mouth.norm(dim=1)], 1)
    sides = spans @ torch.tensor([[1.39, 1.06], [0.85, 1.74]])
    return torch.cat([centre - sides / 2, centre + sides / 2], 1)


class Pool:
    """Decoded pictures in one flat tensor, a 32-bit word a pixel, with their faces."""

    def __init__(self, samples: Sequence[Sample], shares: Sequence[float], device: torch.device) -> None:
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            pictures = list(threads.map(_decode, samples))
        # Labelled small faces are blurred and stand in crowds. Reduced close views add sharp and lone ones.
        close = [index for index, picture in enumerate(pictures) if _is_close(*picture)]
        pictures += [_reduced(*pictures[index]) for index in close]
        shares = [*shares, *(REDUCED * shares[index] for index in close)]
        self.sizes = np.array([pixels.shape[:0:-1] for pixels, _ in pictures], np.int64)
        self.starts = np.append(0, self.sizes.prod(1).cumsum())
        self.counts = np.array([len(faces) for _, faces in pictures])
        self.first_face = self.counts.cumsum() - self.counts
        self.faces = np.concatenate([*(faces for _, faces in pictures), np.ones((1, 15), np.float32)])
        sides = (self.faces[:, 3:5] - self.faces[:, 1:3]).max(1)
        self.largest = np.array(
            [
                first + sides[first : first + count].argmax() if count else -1
                for first, count in zip(self.first_face, self.counts, strict=True)
            ]
        )
        self.face_sizes = np.maximum(sides, 1)
        self.chances = np.cumsum(shares) / np.sum(shares)
        self.pixels = torch.empty(int(self.starts[-1]), dtype=torch.int32, device=device)
        words = self.pixels.view(torch.uint8).view(-1, 4)
        while pictures:  # freed one by one, to hold the set only once
            pixels = pictures.pop()[0].to(device)
            words[self.starts[len(pictures)] : self.starts[len(pictures) + 1], :3] = pixels.permute(1, 2, 0).flatten(
                0, 1
            )

    def layout(self, batch: int, side: int, random: np.random.Generator) -> Layout:
        """Each tile has a view: a picture, turned and scaled about a point. A whole crop repeats its first."""
        views = 4 * batch
        whole = np.repeat(random.random(batch) < WHOLE, 4)
        own = np.where(whole, np.arange(views) // 4 * 4, np.arange(views))
        picture = np.minimum(np.searchsorted(self.chances, random.random(views)), len(self.chances) - 1)
        sizes, counts = self.sizes[picture], self.counts[picture]
        close_up = whole & (random.random(views) < 0.8) & (self.face_sizes[self.largest[picture]] >= CLOSE_UPS[0])
        face = np.where(counts > 0, self.first_face[picture] + (random.random(views) * counts).astype(int), -1)
        face = np.where(close_up, self.largest[picture], face)
        scale = _log_uniform(SCALES, views, random)
        wanted = _log_uniform(CLOSE_UPS, views, random)
        scale = np.where(close_up, np.clip(wanted / self.face_sizes[face], SCALES[0], MOST_ZOOM), scale)
        # A fine level also meets faces too large for it, whose parts must count as background.
        scale *= np.where(
            close_up & (wanted > CLOSE_UPS[1] / 2), np.maximum(_log_uniform((0.1, 5), views, random), 1), 1
        )
        angle = np.where(random.random(views) < TILTED, random.uniform(-TILT, TILT, views), 0)
        mirror = np.where(random.random(views) < 0.5, -1, 1)
        stretch = np.exp(random.normal(0, 0.04, views))
        cosine, sine = scale * np.cos(angle), scale * np.sin(angle)
        to_crop = np.stack([cosine * mirror * stretch, -sine, sine * mirror * stretch, cosine], 1).reshape(-1, 2, 2)

        extent = np.where(whole, side, side / 2)[:, None]
        corner = np.where(whole[:, None], 0, np.tile([[0, 0], [1, 0], [0, 1], [1, 1]], (batch, 1)) * side / 2)
        reach = extent / 2 / scale[:, None]
        roam = np.maximum(reach, self.face_sizes[face, None] / 2 - reach)
        on_face = (self.faces[face, 1:3] + self.faces[face, 3:5]) / 2 + random.uniform(-0.9, 0.9, (views, 2)) * roam
        centre = np.where(
            (face >= 0)[:, None] & (random.random((views, 1)) < 0.75), on_face, random.random((views, 2)) * sizes
        )
        centre = np.where(close_up[:, None], on_face, centre)
        centre = np.clip(
            centre, np.minimum(reach, sizes - reach), np.maximum(reach, sizes - reach)
        )  # little bare ground
        shift = corner + extent / 2 - (to_crop @ centre[..., None])[..., 0]

        frames = _face_frames(self.faces[face, 5:].reshape(-1, 5, 2) @ to_crop.transpose(0, 2, 1) + shift[:, None])
        counts = np.where(own == np.arange(views), counts, 0)
        view = np.repeat(np.arange(views), counts)
        listed = self.faces[np.arange(len(view)) + (self.first_face[picture] - counts.cumsum() + counts)[view]]
        faces = _place(listed, view, to_crop, shift, np.concatenate([corner, corner + extent], 1))
        tiles = np.column_stack([self.starts[picture], sizes])
        per_tile = (part[own].reshape(batch, 2, 2, -1) for part in (tiles, _inverse(to_crop, shift), frames))
        return Layout(*per_tile, faces)  # type: ignore[call-arg]


def _log_uniform(bounds: tuple[float, float], count: int, random: np.random.Generator) -> ndarray:
    return bounds[0] * (bounds[1] / bounds[0]) ** random.random(count)


def _decode(sample: Sample) -> tuple[Tensor, ndarray]:
    """The pixels, and a row for each face: whether it counts, its box and its landmarks."""
    boxes = torch.where(sample.boxes.isnan(), typical_boxes(sample.landmarks), sample.boxes)
    pixels = sample_pixels(sample)
    faces = torch.cat([~sample.ignored[:, None], boxes, sample.landmarks.flatten(1)], 1).numpy()
    # As the detector's own pyramid will show them.
    size = _typical_size(faces)
    while min(pixels.shape[1:]) >= 64 and (size > 320 or (pixels[0].numel() > LARGEST_IMAGE and not 0 < size < 64)):
        (pixels, faces), size = _reduced(pixels, faces), size / PATCH
    return pixels, faces


def _typical_size(faces: ndarray) -> float:
    return float(np.quantile((faces[:, 3:5] - faces[:, 1:3]).max(1), 0.25)) if len(faces) else 0


def _is_close(pixels: Tensor, faces: ndarray) -> bool:
    return min(pixels.shape[1:]) >= 256 and _typical_size(faces) >= CLOSE


def _reduced(pixels: Tensor, faces: ndarray) -> tuple[Tensor, ndarray]:
    return shrink(pixels[None])[0], np.column_stack([faces[:, 0], faces[:, 1:] / PATCH])


def _inverse(matrices: ndarray, shifts: ndarray) -> ndarray:
    (a, b), (c, d) = matrices.transpose(1, 2, 0)
    with np.errstate(all="ignore"):
        inverse = np.stack([d, -b, -c, a], 1).reshape(-1, 2, 2) / (a * d - b * c)[:, None, None]
        return np.concatenate([inverse, -inverse @ shifts[..., None]], 2).reshape(-1, 6).astype(np.float32)


def _face_frames(points: ndarray) -> ndarray:
    eyes = points[:, :2].mean(1)
    frames = _inverse(np.stack([points[:, 1] - points[:, 0], points[:, 3:].mean(1) - eyes], 2), eyes)
    return np.where(np.isfinite(frames).all(1, keepdims=True), frames, np.array([0, 0, 99] * 2, np.float32))


def _place(faces: ndarray, view: ndarray, to_crop: ndarray, shift: ndarray, bounds: ndarray) -> ndarray:
    """The labels in their crops. A turned box is that of the ellipse inside it, and is cut at its view's edge."""
    (a, b), (c, d) = to_crop.astype(np.float32)[view].transpose(1, 2, 0)
    x, y = (faces[:, 1] + faces[:, 3]) / 2, (faces[:, 2] + faces[:, 4]) / 2
    wide, tall = faces[:, 3] - x, faces[:, 4] - y
    centre = np.stack([a * x + b * y, c * x + d * y], 1) + shift[view]
    reach = np.stack([np.hypot(a * wide, b * tall), np.hypot(c * wide, d * tall)], 1)
    low, high = np.maximum(centre - reach, bounds[view, :2]), np.minimum(centre + reach, bounds[view, 2:])
    seen = np.flatnonzero((high > low).all(1))
    faces, view, low, high, reach = faces[seen], view[seen], low[seen], high[seen], reach[seen]
    counts = (
        (faces[:, 0] > 0) & ((high - low).prod(1) > 0.3 * 4 * reach.prod(1)) & ((high - low).max(1) >= SMALLEST_FACE)
    )
    points = faces[:, 5:].reshape(-1, 5, 2) @ to_crop[view].transpose(0, 2, 1) + shift[view, None]
    mirrored = (a * d < b * c)[seen]
    points = np.where(mirrored[:, None, None], points[:, MIRRORED], points)
    return np.column_stack([view // 4, counts, low, high, points.reshape(-1, 10)]).astype(np.float32)


def mapped(affine: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Each pixel's centre under its tile's map: two (B, 2, side / 2, 2, side / 2) tensors."""
    steps = (torch.arange(side, device=affine.device) + 0.5).view(2, -1)
    a, b, c, d, e, f = per_tile(affine)
    return a * steps + (b * steps[..., None, None] + c), d * steps + (e * steps[..., None, None] + f)


def per_tile(values: Tensor) -> tuple[Tensor, ...]:
    return values[:, :, None, :, None].unbind(-1)


def cut_crops(pixels: Tensor, tiles: Tensor, to_picture: Tensor, side: int) -> Tensor:
    """(3, B, side, side) grey levels, sampled bilinearly from a pool's pixels."""
    start, width, height = per_tile(tiles)
    x, y = mapped(to_picture, side)
    inside = (x >= 0) & (x <= width) & (y >= 0) & (y <= height)
    x, y = torch.minimum((x - 0.5).clamp(min=0), width - 1), torch.minimum((y - 0.5).clamp(min=0), height - 1)
    left, top = x.long(), y.long()
    at, right, below = start + top * width + left, (x > left).long(), (y > top) * width
    shifts = torch.arange(0, 24, 8, dtype=torch.int32, device=pixels.device).view(3, 1, 1, 1, 1, 1)
    a, b, c, d = ((pixels[tap] >> shifts & 255).float() for tap in (at, at + right, at + below, at + below + right))
    crops = a.lerp(b, x - left).lerp(c.lerp(d, x - left), y - top)
    return torch.where(inside, crops, GREY).view(3, -1, side, side)
