"""Which images are trained on, how often each is drawn, and which are held out."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facedet_torch.errors import InputError
from facedet_torch.fcn.training.pool import LARGEST_IMAGE
from facedet_torch.images import read_size, sample_pixels
from facedet_torch.structures import Dataset, Sample

SCENE_SHARE = 0.85  # of the tiles
PORTRAIT_SHARE = 0.1
NEGATIVE_SHARE = 0.07
PATTERN_SHARE = 0.015
CROWDING = 0.5  # a picture is drawn as often as this power of its number of faces
LARGEST_CROWD = 100  # faces
HELD_OUT_NEGATIVES = 0.3
NEVER_HELD_OUT = "hands_"  # these scenes share a few people and rooms, so some would give the others away


class Part(NamedTuple):
    """As many images as fit in memory together."""

    samples: list[Sample]
    chances: list[float]


def training_parts(
    labelled: Sequence[Dataset],
    negatives: Dataset | None,
    held_out: float,
    memory_gb: float,
    patterns: Sequence[Sample] = (),
) -> list[Part]:
    scenes: list[Sample] = []
    portraits: list[Sample] = []
    for dataset in labelled:
        kept = [sample for sample in dataset.samples if not is_held_out(sample, held_out)] or dataset.samples
        if dataset.rule == "centre" and all(sample.eyes.isfinite().all() for sample in kept):
            # Such a set's boxes have a style of their own, so the points decide.
            portraits += [replace(sample, boxes=sample.boxes * math.nan) for sample in kept]
        else:
            scenes += kept
    if not any(((sample.sizes > 0) & ~sample.ignored).any() for sample in scenes + portraits):
        raise InputError("the training images have no face with a box or eyes")
    empty = [scene for scene in negatives.samples if not is_held_out_scene(scene)] if negatives else []
    kinds = (scenes, SCENE_SHARE), (portraits, PORTRAIT_SHARE), (empty, NEGATIVE_SHARE), (patterns, PATTERN_SHARE)
    samples = [sample for members, _ in kinds for sample in members]
    chances = [chance for members, share in kinds for chance in _chances(members, share)]
    count = min(len(samples), math.ceil(sum(map(_decoded_bytes, samples)) / 2**30 / memory_gb))
    return [Part(samples[index::count], chances[index::count]) for index in range(count)]


def validation_samples(labelled: Sequence[Dataset], held_out: float) -> list[Sample]:
    """The images that training leaves alone, of the sets that give every face a box."""
    sets = [dataset for dataset in labelled if dataset.complete and dataset.rule in ("iou", "wider", "fddb")]
    return [sample for dataset in sets for sample in dataset.samples if is_held_out(sample, held_out)]


def is_held_out(sample: Sample, share: float) -> bool:
    """By name, so that the split is the same for every seed and on every machine."""
    return zlib.crc32(sample.name.encode(errors="replace")) % 1000 < 1000 * share


def is_held_out_scene(scene: Sample) -> bool:
    """Whether a face-free scene is kept for setting the threshold."""
    return is_held_out(scene, HELD_OUT_NEGATIVES) and not scene.name.startswith(NEVER_HELD_OUT)


def _chances(samples: Sequence[Sample], share: float) -> list[float]:
    weights = np.array([min(1 + len(sample), LARGEST_CROWD) ** CROWDING for sample in samples])
    return (share * weights / weights.sum()).tolist()


def _decoded_bytes(sample: Sample) -> int:
    """At most; the pool reduces the largest scans."""
    if isinstance(sample.image, Path):
        pixels = math.prod(read_size(sample.image, sample.page))
    else:
        pixels = sample_pixels(sample)[0].numel()
    return 4 * min(pixels, 4 * LARGEST_IMAGE)
