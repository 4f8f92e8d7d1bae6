"""What every detector is: images in, `Detections` out."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from facedet_torch.errors import InputError, check_range
from facedet_torch.images import ImageLike, as_pixels, check_size, to_uint8
from facedet_torch.structures import Detections

ALL_FACES = 2**40


@dataclass(frozen=True)
class Search:
    """What one call looks for."""

    threshold: float
    min_size: float | None
    max_size: float
    max_faces: int


class Detector(nn.Module):
    name: str
    threshold: float
    training_data: str = ""
    lowest_threshold = -math.inf  # below which nothing more worth ranking is found

    @property
    def device(self) -> torch.device:
        tensor = next(itertools.chain(self.buffers(), self.parameters()), None)
        return torch.device("cpu") if tensor is None else tensor.device

    def forward(
        self,
        images: ImageLike | Sequence[ImageLike],
        threshold: float | None = None,
        min_size: float | None = None,
        max_size: float | None = None,
        max_faces: int | None = None,
    ) -> Any:
        """The `Detections` of one image, or a list of them for a list or a (B, C, H, W) tensor.

        Sizes are in the image's own pixels. Results are on the detector's device.
        """
        search = self.search(threshold, min_size, max_size, max_faces)
        is_batch = isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4
        with torch.no_grad():
            found = self.detect(self.as_batch(images if is_batch else [images]), search)
        return found if is_batch else found[0]

    def search(
        self,
        threshold: float | None = None,
        min_size: float | None = None,
        max_size: float | None = None,
        max_faces: int | None = None,
    ) -> Search:
        try:
            threshold = self.threshold if threshold is None else float(threshold)
            min_size, max_size = min_size and float(min_size), math.inf if max_size is None else float(max_size)
        except (TypeError, ValueError) as error:
            raise InputError(f"threshold, min_size and max_size are numbers: {error}") from None
        check_range("threshold", threshold, -math.inf, math.inf)
        if max_faces is not None:
            check_range("max_faces", max_faces, 1, ALL_FACES, whole=True)
        if min_size is not None:
            check_range("min_size", min_size, 4, 1e6)
        if not max_size >= (min_size or 1):
            raise InputError(f"max_size is {max_size:g}, which is below the smallest size, {min_size or 1:g}")
        return Search(threshold, min_size, max_size, max_faces or ALL_FACES)

    def as_batch(self, images: Any) -> Any:
        if isinstance(images, Tensor) and images.shape[1] in (1, 3):  # stays whole, for one pass on a GPU
            check_size(images.shape[3], images.shape[2])
            return to_uint8(images.detach())
        return [as_pixels(image) for image in images]

    def detect(self, images: Sequence[Tensor], search: Search) -> list[Detections]:
        """For uint8 (C, H, W) images on any device."""
        raise NotImplementedError
