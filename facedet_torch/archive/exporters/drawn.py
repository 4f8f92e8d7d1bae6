"""Copies with the faces marked."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from PIL import Image

from facedet_torch.archive.exporters.base import FolderFormat, PictureFile, Record
from facedet_torch.rows import Face

if TYPE_CHECKING:
    from torch import Tensor

LONGEST_JPEG = 65_500  # pixels


def page(record: Record) -> Iterator[PictureFile]:
    row = record.row
    if record.has_picture:
        suffix = "jpg" if max(row["width"], row["height"]) <= LONGEST_JPEG else "png"
        yield PictureFile(f"{record.name}-drawn.{suffix}", partial(drawn, faces=row["faces"]))


def drawn(
    image: "Tensor | Image.Image", faces: Sequence[Face], scale: float = 1, corner: Sequence[float] = (0, 0)
) -> Image.Image:
    """The image shows the page from that corner on, at that scale."""
    from facedet_torch.images.drawing import draw
    from facedet_torch.structures import Detections

    found = Detections.from_dicts(faces)
    shift = found.boxes.new_tensor(corner)
    landmarks = None if found.landmarks is None else (found.landmarks - shift) * scale
    return draw(image, Detections((found.boxes - shift.repeat(2)) * scale, found.scores, landmarks))


FORMAT = FolderFormat("copies with the faces marked", page)
