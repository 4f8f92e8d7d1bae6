"""Pictures in memory as uint8 tensors (C, H, W), grey or RGB."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from facedet_torch.errors import InputError
from facedet_torch.images.depth import bands, to_eight_bits
from facedet_torch.images.geometry import check_size

LUMA = 19595, 38470, 7471  # of 65536, for red, green and blue
OVERSHOOT = 0.5  # past 0 or 1. Bicubic resizing reaches 0.45; a normalised image, or one up to 255, goes further


def to_rgb(pixels: Tensor) -> Tensor:
    return pixels if len(pixels) == 3 else pixels.repeat(3, 1, 1)


def to_grey(pixels: Tensor) -> Tensor:
    """(H, W) uint8 luma, in the integers that Pillow uses, so that every device agrees."""
    if len(pixels) == 1:
        return pixels[0].contiguous()
    grey = pixels.new_empty(pixels.shape[1:])
    for rows in bands(*grey.shape):
        red, green, blue = pixels[:, rows]
        luma = red.int().mul_(LUMA[0]).add_(green.int(), alpha=LUMA[1]).add_(blue.int(), alpha=LUMA[2])
        grey[rows] = luma.add_(32768) >> 16
    return grey


def to_pillow(pixels: Tensor) -> Image.Image:
    return Image.fromarray((pixels[0] if len(pixels) == 1 else pixels.permute(1, 2, 0)).cpu().numpy())


def as_planes(image: np.ndarray) -> tuple[np.ndarray, int]:
    """A (C, H, W) view as contiguous (planes, H, W · interleaved), and that number of interleaved channels."""
    if len(image) == 3 and image.strides[0] == 1:
        return np.ascontiguousarray(image.transpose(1, 2, 0)).reshape(1, image.shape[1], -1), 3
    return np.ascontiguousarray(image), 1


def from_array(array: np.ndarray) -> Tensor:
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or not 1 <= array.shape[2] <= 4:
        raise InputError(f"an image array is (H, W) or (H, W, C) with up to 4 channels, not {array.shape}")
    if array.dtype.kind != "f" and array.dtype.str[1:] not in ("u1", "u2"):
        raise InputError(f"an image is uint8, uint16 or float, not {array.dtype}")
    if not (array.dtype.isnative and array.flags.writeable and min(array.strides) >= 0):
        array = array.astype(array.dtype.newbyteorder("="), order="C")  # torch takes none of those
    return from_tensor(torch.from_numpy(array.transpose(2, 0, 1)))


def from_tensor(pixels: Tensor) -> Tensor:
    if pixels.ndim == 2:
        pixels = pixels[None]
    if pixels.ndim != 3 or not 1 <= pixels.shape[0] <= 4:
        raise InputError(f"an image tensor is (C, H, W) with up to 4 channels, not {tuple(pixels.shape)}")
    check_size(pixels.shape[2], pixels.shape[1])
    if pixels.dtype != torch.uint16:
        pixels = to_uint8(pixels)
    return pixels if pixels.dtype == torch.uint8 and len(pixels) in (1, 3) else _flattened(pixels)


def to_uint8(pixels: Tensor) -> Tensor:
    """For an image (C, H, W) or a batch (B, C, H, W)."""
    if pixels.dtype == torch.uint8:
        return pixels
    if pixels.dtype == torch.uint16:  # each image has its own depth
        return torch.stack([_flattened(image) for image in pixels]) if pixels.ndim == 4 else _flattened(pixels)
    if not pixels.is_floating_point():
        raise InputError(f"an image is uint8, uint16 or float, not {pixels.dtype}")
    if not torch.compiler.is_exporting() and pixels.numel():
        low, high = torch.stack(pixels.aminmax()).tolist()
        if not -OVERSHOOT < low <= high < 1 + OVERSHOOT:
            raise InputError(f"a float image runs from 0 to 1, and this one from {low:g} to {high:g}")
    return (pixels.float() * 255).round_().clamp_(0, 255).to(torch.uint8)


def _flattened(pixels: Tensor) -> Tensor:
    """Depth and alpha are dealt with as in a file."""
    levels = to_eight_bits(pixels.cpu().numpy().transpose(1, 2, 0))
    return torch.from_numpy(levels).permute(2, 0, 1).to(pixels.device)
