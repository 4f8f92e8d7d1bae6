"""Turning tight portraits into a fair test: placing them in scenes, and drawing occlusions."""

import random
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy import ndarray
from PIL import Image
from torch import Tensor

from facedet_torch.errors import InputError
from facedet_torch.images import sample_pixels, to_grey, to_pillow
from facedet_torch.structures import Dataset, Sample

FACE_SIZES = (66, 96)  # a little above the smallest window


def place_in_scenes(faces: Dataset, scenes: Dataset, width: int, height: int, seed: int) -> Dataset:
    """Each portrait at a seeded size and position in a part of a scene, so that few windows are correct."""
    placed = []
    for index, sample in enumerate(faces.samples):
        if not (sample.sizes > 0).all():
            raise InputError(f"{sample.name} cannot be placed in a scene: its label has no size")
        draw = random.Random(f"{seed} {index}")
        scale = draw.uniform(*FACE_SIZES) / float(sample.sizes[0])
        centre = torch.tensor(
            [draw.uniform(FACE_SIZES[1] * 0.6, side - FACE_SIZES[1] * 0.6) for side in (width, height)]
        )
        shift = (centre - sample.centres[0] * scale).round()
        view = draw.choice(scenes.samples), draw.random(), draw.random()
        placed.append(
            replace(
                sample,
                image=partial(_compose, sample, scale, shift, (width, height), *view),
                boxes=sample.boxes * scale + shift.repeat(2),
                landmarks=sample.landmarks * scale + shift,
            )
        )
    return replace(faces, samples=placed)


def _compose(
    portrait: Sample, scale: float, shift: Tensor, size: tuple[int, int], scene: Sample, across: float, down: float
) -> Tensor:
    backdrop, face = _grey_picture(scene), _grey_picture(portrait)
    zoom = min(1.0, backdrop.width / size[0], backdrop.height / size[1])
    width, height = min(size[0] * zoom, backdrop.width), min(size[1] * zoom, backdrop.height)
    left, top = int(across * (backdrop.width - width)), int(down * (backdrop.height - height))
    backdrop = backdrop.resize(size, box=(left, top, left + width, top + height))
    face = face.resize((max(1, round(face.width * scale)), max(1, round(face.height * scale))))
    backdrop.paste(face, (int(shift[0]), int(shift[1])))
    return torch.from_numpy(np.array(backdrop))[None]


def with_occlusion(faces: Dataset, kind: str) -> Dataset:
    """`sunglasses` or a `scarf`, drawn from the eye positions."""
    return replace(faces, samples=[replace(sample, image=partial(_occlude, sample, kind)) for sample in faces.samples])


def _occlude(sample: Sample, kind: str) -> Tensor:
    levels = np.array(_grey_picture(sample), float)
    left, right = (complex(*eye) for eye in sample.eyes[0].tolist())
    y, x = np.indices(levels.shape) + 0.5
    places = (x + 1j * y - left) / (right - left)
    cover = _sunglasses if kind == "sunglasses" else _scarf
    return torch.from_numpy(cover(levels, places, random.Random(sample.name)).clip(0, 255).round().astype(np.uint8))[
        None
    ]


def _sunglasses(levels: ndarray, places: ndarray, draw: random.Random) -> ndarray:
    """`places` are each pixel's, as complex numbers with the eyes at 0 and 1.

    Real lenses are larger than the eye sockets and hang below them. They let a little through, and mirror the sky.
    """
    wide, tall = draw.uniform(0.42, 0.52), draw.uniform(0.3, 0.44)
    middle = draw.uniform(0.04, 0.2)
    squareness = draw.uniform(2, 3.5)
    tint = draw.uniform(0.03, 0.3)  # the share of the light that passes
    sky = draw.uniform(20, 210)
    horizon, slant = draw.uniform(-0.7, 0.7), draw.uniform(-0.8, 0.8)
    glint = complex(draw.uniform(-0.6, 0.6), draw.uniform(-0.6, 0.3))
    frame = draw.choice([15, 30, 60, 200])  # plastic or metal
    bar = (np.abs(places.imag - middle + 0.6 * tall) < 0.04) & (np.abs(places.real - 0.5) < 1.2)
    levels = np.where(bar, frame, levels)
    for centre in (0.48 - wide - 0.04, 0.52 + wide + 0.04):
        u, v = (places.real - centre) / wide, (places.imag - middle) / tall
        radius = (np.abs(u) ** squareness + np.abs(v) ** squareness) ** (1 / squareness)
        mirrored = sky / (1 + np.exp((5 * (v - horizon - slant * u)).clip(max=30)))
        lens = tint * levels + mirrored + 200 * np.exp(-(np.abs(u + 1j * v - glint) ** 2) / 0.03)
        for edge, shade in ((1.08, frame), (0.96, lens)):
            levels = levels + (shade - levels) * ((edge - radius) * 12 + 0.5).clip(0, 1)
    return levels


def _scarf(levels: ndarray, places: ndarray, draw: random.Random) -> ndarray:
    shade = draw.randint(40, 190)
    across = places.real - 0.5
    for fold in range(6):
        is_below = places.imag > 0.75 + 0.18 * fold + 0.08 * across**2
        levels = np.where(is_below & (np.abs(across) < 1.2), shade + draw.randint(-18, 18), levels)
    return levels


def _grey_picture(sample: Sample) -> Image.Image:
    return to_pillow(to_grey(sample_pixels(sample))[None])
