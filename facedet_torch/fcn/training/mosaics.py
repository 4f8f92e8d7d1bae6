"""The geometry and the labels of random training crops.

A crop is a mosaic of 2 × 2 tiles. Each tile has a *view*: a picture, scaled and turned about some point. The tiles
show either four pictures, which packs more faces into a step, or one, by repeating the first view.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray
from numpy.random import Generator
from torch import Tensor

from facedet_torch.fcn.training.pool import NO_FACE, Pool

TILE_CORNERS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) / 2  # in crops' sides
ONE_PICTURE_CHANCE = 0.35  # for a crop
CLOSE_UP_CHANCE = 0.8  # for such a crop, if its picture has a large enough face
ON_FACE_CHANCE = 0.75  # that any other view lies near a face
TILT_CHANCE = 0.2
MAX_TILT = np.radians(42)
RIGHT_ANGLE_CHANCE = 0.5  # for a turned view, since scans lie on their sides
RIGHT_ANGLE_DEVIATION = np.radians(8)
DECOY_CHANCE = 0.05  # for a view
DECOY_SCALES = (0.6, 1.7)
STRETCH = 0.04  # the deviation of the aspect ratio's logarithm
SCALES = (0.65, 2.6)
CLOSE_UP_SIZES = (40, 640)  # pixels
MAX_ZOOM = 6
OVERSIZES = (0.1, 5)  # further factors for the larger close-ups; those below 1 count as 1
MIN_FACE = 7  # pixels; smaller ones are ignored
MIN_TURNED_FACE = 16  # a smaller one that lies or hangs is any blob
MIN_VISIBLE = 0.3  # of a face's area; one that is cut further is ignored
MIRRORED = [1, 0, 2, 4, 3]  # the landmarks' order
FAR_AWAY = np.array([-999, -999, -990, -990], np.float32)  # a box
NOWHERE = np.array([0, 0, 99] * 2, np.float32)  # a face's frame that no pixel comes near


class Mosaics[Array: (ndarray, Tensor)](NamedTuple):
    """Where a batch's pixels come from. Affine maps are a b c d e f, for (ax + by + c, dx + ey + f)."""

    starts: Array  # (B, 2, 2) int64: of each tile's picture, in the pool
    widths: Array  # (B, 2, 2) int64
    heights: Array  # (B, 2, 2) int64
    to_picture: Array  # (B, 2, 2, 6): from the crop's pixels
    to_face: Array  # (B, 2, 2, 6): from those to one face's frame, with the eyes at (∓½, 0) and the mouth at (0, 1)


class Targets[Array: (ndarray, Tensor)](NamedTuple):
    """A batch's faces, in their crops' pixels."""

    crops: Array  # (N,) int64
    boxes: Array  # (N, 4)
    landmarks: Array  # (N, 5, 2), or NaN
    counted: Array  # (N,) bool; the others are neither face nor background


class Views(NamedTuple):
    """Four to a crop. A picture's point p lands at matrix · p + shift."""

    pictures: ndarray  # (V,)
    faces: ndarray  # (V,): the one that each is about, or NO_FACE
    matrices: ndarray  # (V, 2, 2)
    shifts: ndarray  # (V, 2)
    bounds: ndarray  # (V, 4): x1 y1 x2 y2 of its part of the crop

    def apply(self, index: ndarray, points: ndarray) -> ndarray:
        """(N, K, 2) points, each row under the indexed view."""
        return points @ self.matrices[index].transpose(0, 2, 1) + self.shifts[index, None]


def draw_mosaics(
    pool: Pool, batch: int, side: int, random: Generator, turned: float = 0
) -> tuple[Mosaics[ndarray], Targets[ndarray]]:
    """`turned` is the share of the views that lie at any angle."""
    index = np.arange(4 * batch)
    fills_crop = np.repeat(random.random(batch) < ONE_PICTURE_CHANCE, 4)
    views = _draw_views(pool, fills_crop, side, turned, random)
    shown = np.where(fills_crop, index // 4 * 4, index)  # the view of each tile
    pictures = views.pictures
    frames = _face_frames(views.apply(index, pool.faces.landmarks[views.faces]))
    columns = pool.starts[pictures], *pool.sizes[pictures].T, _inverse(views.matrices, views.shifts), frames
    mosaics = Mosaics(*(column[shown].reshape(batch, 2, 2, *column.shape[1:]) for column in columns))
    return mosaics, _targets(pool, views, is_shown=shown == index)


def padded(targets: Targets[ndarray], batch: int) -> Targets[ndarray]:
    """To a power of two, with faces that lie far from every cell, so that batches come in few shapes."""
    spare = 2 ** len(targets.crops).bit_length() - len(targets.crops)
    boxes = np.tile(FAR_AWAY, (spare, 1))
    extra = np.arange(spare) % batch, boxes, np.full((spare, 5, 2), np.nan, np.float32), np.zeros(spare, bool)
    return Targets(*map(np.concatenate, zip(targets, extra, strict=True)))


def _draw_views(pool: Pool, fills_crop: ndarray, side: int, turned: float, random: Generator) -> Views:
    count = len(fills_crop)
    pictures = pool.draw(count, random)
    largest = pool.largest_faces[pictures]
    has_large_face = pool.face_sizes[largest] >= CLOSE_UP_SIZES[0]
    is_close_up = fills_crop & (random.random(count) < CLOSE_UP_CHANCE) & has_large_face
    face_counts = pool.face_counts[pictures]
    any_face = pool.first_faces[pictures] + (random.random(count) * face_counts).astype(int)
    faces = np.where(is_close_up, largest, np.where(face_counts > 0, any_face, NO_FACE))

    scales = _draw_scales(pool.face_sizes[faces], is_close_up, random)
    if len(pool.decoys.pictures):
        is_decoy = random.random(count) < DECOY_CHANCE
        decoys = random.integers(len(pool.decoys.pictures), size=count)
        pictures = np.where(is_decoy, pool.decoys.pictures[decoys], pictures)
        faces = np.where(is_decoy, len(pool.labelled.boxes) + decoys, faces)
        scales = np.where(is_decoy, log_uniform(DECOY_SCALES, count, random), scales)
    matrices = _draw_matrices(scales, _draw_angles(count, turned, random), random)
    extents = np.where(fills_crop, side, side / 2)[:, None]
    corners = np.where(fills_crop[:, None], 0, np.tile(TILE_CORNERS, (count // 4, 1)) * side)
    centres = _draw_centres(pool, pictures, faces, is_close_up, extents / 2 / scales[:, None], random)
    shifts = corners + extents / 2 - (matrices @ centres[..., None])[..., 0]
    return Views(pictures, faces, matrices, shifts, np.concatenate([corners, corners + extents], 1))


def _draw_scales(face_sizes: ndarray, is_close_up: ndarray, random: Generator) -> ndarray:
    count = len(face_sizes)
    ordinary = log_uniform(SCALES, count, random)
    wanted_sizes = log_uniform(CLOSE_UP_SIZES, count, random)
    close_up = np.clip(wanted_sizes / face_sizes, SCALES[0], MAX_ZOOM)
    # A fine level also meets faces too large for it, whose parts must count as background.
    oversizes = np.maximum(log_uniform(OVERSIZES, count, random), 1)
    close_up *= np.where(wanted_sizes > CLOSE_UP_SIZES[1] / 2, oversizes, 1)
    return np.where(is_close_up, close_up, ordinary)


def _draw_angles(count: int, turned: float, random: Generator) -> ndarray:
    tilts = np.where(random.random(count) < TILT_CHANCE, random.uniform(-MAX_TILT, MAX_TILT, count), 0)
    right_angles = random.integers(1, 4, count) * np.pi / 2 + random.normal(0, RIGHT_ANGLE_DEVIATION, count)
    any_angles = random.uniform(MAX_TILT, 2 * np.pi - MAX_TILT, count)
    turns = np.where(random.random(count) < RIGHT_ANGLE_CHANCE, right_angles, any_angles)
    return np.where(random.random(count) < turned, turns, tilts)


def _draw_matrices(scales: ndarray, angles: ndarray, random: Generator) -> ndarray:
    count = len(scales)
    mirrors = np.where(random.random(count) < 0.5, -1, 1)
    across = mirrors * np.exp(random.normal(0, STRETCH, count))
    cosines = scales * np.cos(angles)
    sines = scales * np.sin(angles)
    return np.stack([cosines * across, -sines, sines * across, cosines], 1).reshape(-1, 2, 2)


def _draw_centres(
    pool: Pool, pictures: ndarray, faces: ndarray, is_close_up: ndarray, reach: ndarray, random: Generator
) -> ndarray:
    """(V, 2), in the pictures. `reach` is half of what each view shows, in its picture's pixels."""
    count = len(pictures)
    sizes = pool.sizes[pictures]
    leeway = np.maximum(reach, pool.face_sizes[faces, None] / 2 - reach)
    near_face = pool.faces.take(faces).centres + random.uniform(-0.9, 0.9, (count, 2)) * leeway
    is_on_face = is_close_up | ((faces != NO_FACE) & (random.random(count) < ON_FACE_CHANCE))
    centres = np.where(is_on_face[:, None], near_face, random.random((count, 2)) * sizes)
    # Keep the view inside the picture, so that little of the crop is padding.
    return np.clip(centres, np.minimum(reach, sizes - reach), np.maximum(reach, sizes - reach))


def _targets(pool: Pool, views: Views, is_shown: ndarray) -> Targets[ndarray]:
    """A turned box is that of the ellipse inside it, and is cut at its view's edge."""
    counts = np.where(is_shown, pool.face_counts[views.pictures], 0)
    view = np.repeat(np.arange(len(counts)), counts)
    within_view = np.arange(len(view)) - (counts.cumsum() - counts)[view]
    faces = pool.faces.take(pool.first_faces[views.pictures][view] + within_view)

    centres = views.apply(view, faces.centres[:, None])[:, 0]
    semi_axes = faces.boxes[:, 2:] - faces.centres
    reach = np.linalg.norm(views.matrices[view] * semi_axes[:, None], axis=2)
    low = np.maximum(centres - reach, views.bounds[view, :2])
    high = np.minimum(centres + reach, views.bounds[view, 2:])
    visible = high - low
    down_x, down_y = views.matrices[view, :, 1].T
    min_sizes = np.where(down_y > np.abs(down_x), MIN_FACE, MIN_TURNED_FACE)
    is_clear = (visible.prod(1) > MIN_VISIBLE * 4 * reach.prod(1)) & (visible.max(1) >= min_sizes)

    seen = np.flatnonzero((visible > 0).all(1))
    view = view[seen]
    landmarks = views.apply(view, faces.landmarks[seen])
    is_mirrored = np.linalg.det(views.matrices)[view] < 0
    landmarks = np.where(is_mirrored[:, None, None], landmarks[:, MIRRORED], landmarks)
    boxes = np.concatenate([low[seen], high[seen]], 1)
    return Targets(view // 4, boxes.astype(np.float32), landmarks.astype(np.float32), (faces.counted & is_clear)[seen])


def log_uniform(bounds: tuple[float, float], count: int, random: Generator) -> ndarray:
    low, high = bounds
    return low * (high / low) ** random.random(count)


def _inverse(matrices: ndarray, shifts: ndarray) -> ndarray:
    """(N, 6) affine maps; not finite where a matrix is singular."""
    (a, b), (c, d) = matrices.transpose(1, 2, 0)
    with np.errstate(all="ignore"):
        inverse = np.stack([d, -b, -c, a], 1).reshape(-1, 2, 2) / (a * d - b * c)[:, None, None]
        return np.concatenate([inverse, -inverse @ shifts[..., None]], 2).reshape(-1, 6).astype(np.float32)


def _face_frames(landmarks: ndarray) -> ndarray:
    eyes = landmarks[:, :2].mean(1)
    across = landmarks[:, 1] - landmarks[:, 0]
    down = landmarks[:, 3:].mean(1) - eyes
    frames = _inverse(np.stack([across, down], 2), eyes)
    return np.where(np.isfinite(frames).all(1, keepdims=True), frames, NOWHERE)
