"""Small images, one below another, so that on a GPU their pyramids share sheets and launches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from facedet_torch.devices import memory_budget, send
from facedet_torch.windows.pyramid import Level, pyramid_levels

BYTES_A_PIXEL = 512  # of the budget: the levels of a full collage then about fill one sheet


@dataclass
class Collage:
    images: list[Tensor] = field(default_factory=list)  # uint8 (C, H, W)
    pyramid: tuple[Level, ...] = ()  # the levels of one image after another
    level_ranges: list[range] = field(default_factory=list)  # each image's, in `pyramid`
    height: int = 0
    width: int = 0

    def add(self, image: Tensor, min_size: float, max_size: float) -> None:
        _, height, width = image.shape
        first = len(self.pyramid)
        self.images.append(image)
        self.pyramid += pyramid_levels(height, width, min_size, max_size, top=self.height)
        self.level_ranges.append(range(first, len(self.pyramid)))
        self.height += height
        self.width = max(self.width, width)

    def has_room_for(self, image: Tensor) -> bool:
        _, height, width = image.shape
        return (self.height + height) * max(self.width, width) <= memory_budget() // BYTES_A_PIXEL

    def pixels(self, device: torch.device) -> Tensor:
        if len(self.images) == 1:
            return send(self.images[0], device)
        pixels = torch.zeros(3, self.height, self.width, dtype=torch.uint8, device=device)
        for image, rows in zip(self.images, pixels.split([image.shape[1] for image in self.images], 1), strict=True):
            rows[..., : image.shape[2]] = send(image, device)
        return pixels


def collages(images: Sequence[Tensor], min_size: float, max_size: float) -> Iterator[Collage]:
    """In their order. A large image has a collage to itself."""
    collage = Collage()
    for image in images:
        if collage.images and not collage.has_room_for(image):
            yield collage
            collage = Collage()
        collage.add(image, min_size, max_size)
    if collage.images:
        yield collage
