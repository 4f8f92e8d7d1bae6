"""Copies with the faces marked."""

from collections.abc import Iterator
from functools import partial

from PIL import Image, ImageDraw

from facedet_torch.archive.exporters.base import FolderFormat, PictureFile, Record
from facedet_torch.rows import Row

LONGEST_JPEG = 65_500  # pixels
BOX_COLOUR = "#12e27b"
POINT_COLOUR = "#ffd60a"
SMALLEST_WITH_POINTS = 40  # pixels across


def page(record: Record) -> Iterator[PictureFile]:
    row = record.row
    if record.has_picture:
        suffix = "jpg" if max(row["width"], row["height"]) <= LONGEST_JPEG else "png"
        yield PictureFile(f"{record.name}-drawn.{suffix}", partial(drawn, row=row))


def drawn(image: Image.Image, row: Row) -> Image.Image:
    """An RGB copy with boxes and landmarks. The image may be smaller than the page."""
    image = image.convert("RGB")
    pen = ImageDraw.Draw(image)
    scale = image.width / row["width"]
    for face in row["faces"]:
        box = [side * scale for side in face["box"]]
        width = box[2] - box[0]
        pen.rectangle(box, outline=BOX_COLOUR, width=max(2, round(width / 50)))
        if face["landmarks"] and width > SMALLEST_WITH_POINTS:
            for x, y in face["landmarks"]:
                pen.circle((x * scale, y * scale), max(1.5, width / 60), fill=POINT_COLOUR)
    return image


FORMAT = FolderFormat("copies with the faces marked", page)
