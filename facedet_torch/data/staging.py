"""Turning tight portraits into a fair test: placing them in scenes, and drawing occlusions."""

import random
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from PIL import Image, ImageDraw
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
    image = _grey_picture(sample)
    draw = random.Random(sample.name)
    pen = ImageDraw.Draw(image)
    left, right = (complex(*eye) for eye in sample.eyes[0].tolist())

    def shape(points: np.ndarray, shade: int) -> None:
        """Points are complex, with the eyes at 0 and 1."""
        pen.polygon([(point.real, point.imag) for point in left + points * (right - left)], fill=shade)

    if kind == "sunglasses":
        angles = np.linspace(0, 2 * np.pi, 24)
        shade = draw.randint(10, 40)
        for eye in (0, 1):
            shape(eye + 0.06j + 0.42 * np.cos(angles) + 0.3j * np.sin(angles), shade)
        shape(np.array([-0.6 - 0.14j, 1.6 - 0.14j, 1.6 - 0.05j, -0.6 - 0.05j]), shade)
    else:
        across = np.linspace(-0.7, 1.7, 12)
        shade = draw.randint(40, 190)
        for fold in range(6):
            edge = across + 1j * (0.75 + 0.18 * fold + 0.08 * (across - 0.5) ** 2)
            shape(np.append(edge, [1.7 + 3j, -0.7 + 3j]), shade + draw.randint(-18, 18))
    return torch.from_numpy(np.array(image))[None]


def _grey_picture(sample: Sample) -> Image.Image:
    return to_pillow(to_grey(sample_pixels(sample))[None])
