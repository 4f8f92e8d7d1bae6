"""The random numbers that make crops look as awkward pictures do: covered, faded, noisy, shaken, in halftone…."""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from numpy.random import Generator
from torch import Tensor

from facedet_torch.fcn.training.mosaics import Targets, log_uniform

LUMA = np.array([0.299, 0.587, 0.114])
SEPIA = np.array([1.12, 0.98, 0.76])
OCCLUDED_SHARE = 1 / 6  # of a batch: its last crops
HALFTONE_SHARE = 1 / 16  # its first
SHAKEN_SHARE = 1 / 12  # those after them
SHAKE_LENGTHS = (3, 28)  # pixels
SUNGLASSES_CHANCE = 0.4  # for an occluder; the others are masks
GREY_CHANCE = 0.22
GREY_HALFTONE_CHANCE = 0.7
SEPIA_CHANCE = 0.25  # for a grey crop
FADED_CHANCE = 0.11
FADED_CONTRASTS = (0.08, 0.5)
DIM_CHANCE = 0.45  # that a faded crop is dark
SHADING_CHANCE = 0.3
NOISE_CHANCE = 0.35
LEGIBLE_PERIODS = 5  # of a halftone, across a face that still counts
LEGIBLE_SHAKES = 1.2  # lengths of a motion blur, likewise
LEGIBLE_NEGATIVE = 16  # pixels, likewise


class Augmentation[Array: (ndarray, Tensor)](NamedTuple):
    """One batch's, in float32. K crops have a face occluded in each tile, H are in halftone, and S are shaken."""

    occluders: Array  # (K, 2, 2, 4): an ellipse's |x|, y and semi-axes, in the face's frame and mirrored about x = 0
    occluder_colours: Array  # (K, 2, 2, 3)
    gammas: Array  # (B,)
    shadings: Array  # (B, 2): the slope of the light's logarithm, across and down the crop
    colour_maps: Array  # (B, 3, 4): affine, of RGB
    noise_levels: Array  # (B,): in grey levels
    noise: Array  # (side, side), with a deviation of one
    screen_waves: Array  # (H, 2): a halftone's wave vector
    screen_hardnesses: Array  # (H,)
    screen_opacities: Array  # (H,)
    shakes: Array  # (S, 2): a motion blur's x and y
    min_sizes: Array  # (B,): of a face that is still legible


def draw_augmentation(batch: int, side: int, random: Generator, inverted: float = 0) -> Augmentation[ndarray]:
    """`inverted` is the share of the crops that are photographic negatives."""
    halftones = round(batch * HALFTONE_SHARE)
    occluders, occluder_colours = _draw_occluders(max(1, round(batch * OCCLUDED_SHARE)), random)
    colour_maps, contrasts = _draw_colour_maps(batch, halftones, random)
    shadings = random.normal(0, 0.35, (2, batch)) * (random.random(batch) < SHADING_CHANCE)
    noise_levels = random.uniform(0, 9, batch) * (random.random(batch) < NOISE_CHANCE) * np.minimum(contrasts, 1)
    gammas = np.exp(random.normal(0, 0.22, batch))
    periods = random.uniform(2.5, 6, halftones)
    angles = random.uniform(0, np.pi / 2, halftones)
    opacities = random.uniform(0.3, 1, halftones)
    shake_lengths = random.uniform(*SHAKE_LENGTHS, round(batch * SHAKEN_SHARE))
    shake_angles = random.uniform(0, np.pi, len(shake_lengths))
    is_inverted = random.random(batch) < inverted
    colour_maps[is_inverted] = [0, 0, 0, 255] - colour_maps[is_inverted]
    blurs = np.concatenate([LEGIBLE_PERIODS * periods * opacities, LEGIBLE_SHAKES * shake_lengths])
    drawn = Augmentation(
        occluders=occluders,
        occluder_colours=occluder_colours,
        gammas=gammas,
        shadings=shadings.T,
        colour_maps=colour_maps,
        noise_levels=noise_levels,
        screen_waves=2 * np.pi / periods[:, None] * _directions(angles),
        screen_hardnesses=random.uniform(1.5, 8, halftones),
        screen_opacities=opacities,
        shakes=shake_lengths[:, None] * _directions(shake_angles),
        min_sizes=np.maximum(np.pad(blurs, (0, batch - len(blurs))), LEGIBLE_NEGATIVE * is_inverted),
        noise=(random.random((side, side), np.float32) - 0.5) * math.sqrt(12),
    )
    return Augmentation(*(np.ascontiguousarray(part, np.float32) for part in drawn))


def without_illegible(targets: Targets[ndarray], augmentation: Augmentation[ndarray]) -> Targets[ndarray]:
    """A face too small to survive what is done to its crop no longer counts."""
    sizes = (targets.boxes[:, 2:] - targets.boxes[:, :2]).max(1)
    return targets._replace(counted=targets.counted & (sizes >= augmentation.min_sizes[targets.crops]))


def _directions(angles: ndarray) -> ndarray:
    return np.stack([np.cos(angles), np.sin(angles)], 1)


def _draw_occluders(count: int, random: Generator) -> tuple[ndarray, ndarray]:
    tiles = count, 2, 2
    sunglasses = random.uniform([0.5, 0, 0.44, 0.22], [0.5, 0.1, 0.58, 0.36], (*tiles, 4))
    # A mask, up to a scarf's size, is drawn by its top edge, which stays below the eyes.
    x, y, wide, top = np.moveaxis(random.uniform([0, 1.0, 0.9, 0.25], [0, 1.7, 1.5, 0.7], (*tiles, 4)), -1, 0)
    masks = np.stack([x, y, wide, y - top], -1)
    is_sunglasses = random.random((*tiles, 1)) < SUNGLASSES_CHANCE
    colours = random.random((*tiles, 1)) ** 0.7 * 255 + random.normal(0, 25, (*tiles, 3))
    colours *= np.where(is_sunglasses, 0.15, 1)
    return np.where(is_sunglasses, sunglasses, masks), colours.clip(0, 255)


def _draw_colour_maps(batch: int, halftones: int, random: Generator) -> tuple[ndarray, ndarray]:
    """Saturation, tint, and contrast about some grey level. Also returns the contrasts."""
    is_grey = random.random(batch) < GREY_CHANCE
    is_faded = random.random(batch) < FADED_CHANCE
    is_grey[:halftones] |= random.random(halftones) < GREY_HALFTONE_CHANCE
    saturations = np.where(is_grey, 0, random.uniform(0.6, 1.4, batch))[:, None, None]
    is_sepia = is_grey & (random.random(batch) < SEPIA_CHANCE)
    tints = np.where(is_sepia[:, None], SEPIA, np.exp(random.normal(0, 0.07, (batch, 3)) * ~is_grey[:, None]))
    contrasts = np.where(is_faded, log_uniform(FADED_CONTRASTS, batch, random), random.lognormal(-0.03, 0.18, batch))
    faded_to = np.where(random.random(batch) < DIM_CHANCE, random.uniform(0, 30, batch), random.uniform(30, 240, batch))
    pivots = np.where(is_faded, faded_to, random.uniform(0, 200, batch))
    matrices = (saturations * np.eye(3) + (1 - saturations) * LUMA) * (tints * contrasts[:, None])[..., None]
    offsets = tints * (pivots * (1 - contrasts))[:, None]
    return np.concatenate([matrices, offsets[..., None]], 2), contrasts
