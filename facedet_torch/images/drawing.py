"""Marking faces on a picture."""

import math

from PIL import Image, ImageDraw

from facedet_torch.images import ImageLike, as_pixels, to_pillow
from facedet_torch.structures import Detections, check_faces

BOX_COLOUR = "#12e27b"
POINT_COLOUR = "#ffd60a"
SMALLEST_WITH_POINTS = 40  # pixels across


def draw(image: ImageLike, faces: Detections) -> Image.Image:
    """An RGB copy of an image with its faces' boxes and landmarks, which a notebook shows.

    Args:
        image: As a detector takes it.
        faces: Found in that image.
    """
    faces = check_faces(faces).cpu()
    picture = to_pillow(as_pixels(image))
    picture = picture if picture.mode == "RGB" else picture.convert("RGB")
    pen = ImageDraw.Draw(picture)
    landmarks = [[]] * len(faces) if faces.landmarks is None else faces.landmarks.tolist()
    for box, points in zip(faces.boxes.tolist(), landmarks, strict=True):
        width = box[2] - box[0]
        pen.rectangle(box, outline=BOX_COLOUR, width=max(2, round(width / 50)))
        for x, y in points if width > SMALLEST_WITH_POINTS else ():
            if math.isfinite(x + y):
                pen.circle((x, y), max(1.5, width / 60), fill=POINT_COLOUR)
    return picture
