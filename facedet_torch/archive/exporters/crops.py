"""Each face, upright and aligned."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from PIL import Image

from facedet_torch.archive.exporters.base import FolderFormat, PictureFile, Record
from facedet_torch.rows import Face

if TYPE_CHECKING:
    from torch import Tensor

SIDE = 160  # pixels, by default


def of_size(side: int) -> FolderFormat:
    return FolderFormat("each face, upright and aligned", partial(page, side=side))


def page(record: Record, side: int) -> Iterator[PictureFile]:
    for number, face in enumerate(record.row["faces"], 1):
        make = partial(_crop, face=face, turn=face.get("turn", record.row.get("turn", 0)), side=side)
        yield PictureFile(f"{record.name}-face{number}.jpg", make, size=(side, side))


def _crop(pixels: "Tensor", face: Face, turn: int, side: int) -> Image.Image:
    import numpy as np

    from facedet_torch.images import to_pillow
    from facedet_torch.images.aligning import align, typical_landmarks
    from facedet_torch.structures import Detections

    if turn and not face["landmarks"]:
        face = face | {"landmarks": typical_landmarks(np.array([face["box"]]), turn)[0].tolist()}
    return to_pillow(align(pixels, Detections.from_dicts([face]), side)[0])


FORMAT = of_size(SIDE)
