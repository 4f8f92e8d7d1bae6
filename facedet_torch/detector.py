"""What every detector is: images in, `Detections` out."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, overload

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from facedet_torch.devices import send
from facedet_torch.errors import LONGEST_PATH, InputError, shortened
from facedet_torch.images import ImageLike, as_pixels, check_size, to_uint8
from facedet_torch.settings import Count, between, checked
from facedet_torch.structures import Detections

ALL_FACES = 2**40
MinSize = Annotated[float, between(4, 1e6)]


@dataclass(frozen=True)
class Search:
    """What one call looks for. Sizes are in the image's own pixels."""

    threshold: float
    min_size: float | None
    max_size: float
    max_faces: int


class Detector(nn.Module):
    """Finds faces. `load` makes one; calling it runs `forward`.

    Attributes:
        name: The kind of model, such as "fcn".
        threshold: The score above which a face is kept by default.
        training_data: What it was trained on, in words.
    """

    name: str
    threshold: float
    training_data: str = ""
    backend: str = "auto"
    lowest_threshold = -math.inf  # below which nothing more worth ranking is found

    @property
    def device(self) -> torch.device:
        """Where it computes, and leaves its results."""
        tensor = next(itertools.chain(self.buffers(), self.parameters()), None)
        return torch.device("cpu") if tensor is None else tensor.device

    if TYPE_CHECKING:  # torch types every module's call as Any

        @overload  # type: ignore[no-overload-impl]
        def __call__(  # type: ignore[overload-overlap]  # a path is also a sequence
            self,
            images: ImageLike,
            threshold: float | None = None,
            min_size: float | None = None,
            max_size: float | None = None,
            max_faces: int | None = None,
        ) -> Detections: ...

        @overload
        def __call__(
            self,
            images: Sequence[ImageLike],
            threshold: float | None = None,
            min_size: float | None = None,
            max_size: float | None = None,
            max_faces: int | None = None,
        ) -> list[Detections]: ...

    def forward(
        self,
        images: ImageLike | Sequence[ImageLike],
        threshold: float | None = None,
        min_size: float | None = None,
        max_size: float | None = None,
        max_faces: int | None = None,
    ) -> Detections | list[Detections]:
        """Find the faces in one image or in several.

        Args:
            images: A path, a file's bytes, a binary file or a PIL image; or an RGB array (H, W, C) or tensor (C, H, W),
                as uint8, uint16 or floats from 0 to 1. Or a list of those, of any sizes, or a tensor (B, C, H, W).
            threshold: Scores above it are kept. By default `self.threshold`.
            min_size: The smallest face's longer side, in the image's pixels.
            max_size: The largest face's.
            max_faces: Keep only the best this many of each image. By default all.

        Returns:
            The image's `Detections`, on this detector's device; or a list of them, for a list or a (B, C, H, W) tensor.
            A type checker cannot see a tensor's dimensions, and takes it for one image.
        """
        search = self.search(threshold, min_size, max_size, max_faces)
        is_batch = isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4
        with torch.no_grad():
            found = self.detect(_as_batch(images if is_batch else [images]), search)
        return found if is_batch else found[0]

    def score_maps(
        self, image: ImageLike, min_size: float | None = None, max_size: float | None = None
    ) -> list[Tensor]:
        """The score of every window. Only window classifiers have these.

        Args:
            image: As for `forward`.
            min_size: The finest window's side, in the image's pixels. By default the classifier's own, 20 or 60.
            max_size: A bound on the coarsest window's side.

        Returns:
            A float32 map (rows, columns) for each pyramid level, finest first. On level k the window's side is
            s = min_size · 1.2^k, and map[y, x] is for the window whose corner is (x, y) · s / 20.
        """
        raise InputError(f"{self.name} scans no windows, so it has no score maps")

    def search(
        self,
        threshold: float | None = None,
        min_size: float | None = None,
        max_size: float | None = None,
        max_faces: int | None = None,
    ) -> Search:
        """The arguments of `forward`, checked, with their defaults filled in."""
        try:
            threshold = self.threshold if threshold is None else float(threshold)
            min_size = None if min_size is None else float(min_size)
            max_size = math.inf if max_size is None else float(max_size)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"threshold, min_size and max_size are numbers: {shortened(str(error), LONGEST_PATH)}"
            ) from None
        if math.isnan(threshold):
            raise InputError("threshold cannot be nan")
        if min_size is not None:
            checked("min_size", min_size, MinSize)
        if not max_size >= (min_size or 1):
            raise InputError(f"max_size is {max_size:g}, which is below the smallest size, {min_size or 1:g}")
        limit = ALL_FACES if max_faces is None else checked("max_faces", max_faces, Count)
        return Search(threshold, min_size, max_size, limit)

    def detect(self, images: Sequence[Tensor], search: Search) -> list[Detections]:
        """What a subclass provides, for uint8 (C, H, W) images on any device."""
        raise NotImplementedError


def move_faces(found: list[Detections], device: torch.device) -> list[Detections]:
    """The results for many images, from one device to another in one transfer."""
    if not found or found[0].boxes.device == device:
        return found
    columns, layout = tree_flatten(found)
    flat = send(torch.cat([column.flatten() for column in columns]), device)
    parts = flat.split([column.numel() for column in columns])
    moved: list[Detections] = tree_unflatten(map(Tensor.view, parts, (column.shape for column in columns)), layout)
    return moved


def _as_batch(images: Any) -> Any:
    if isinstance(images, Tensor) and images.shape[1] in (1, 3):  # stays whole, for one pass on a GPU
        check_size(images.shape[3], images.shape[2])
        return to_uint8(images.detach())
    return [as_pixels(image) for image in images]
