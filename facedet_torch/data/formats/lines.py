"""The rows of `facedet detect`, corrected in an editor."""

import math
from pathlib import Path

from facedet_torch.data.folder import Folder
from facedet_torch.data.labels import Label, LabelledImage, declared_size, to_samples
from facedet_torch.edited import SUFFIXES, read_rows, without_stray_landmarks
from facedet_torch.rows import Face
from facedet_torch.structures import Dataset


def load(folder: Folder, labels: Path | None = None) -> Dataset:
    images = []
    for where, row in read_rows(labels or folder.only(SUFFIXES, "JSON Lines")):
        if not row["error"]:
            faces = [_label(where, without_stray_landmarks(face, row["width"], row["height"])) for face in row["faces"]]
            size = declared_size(row["width"], row["height"])
            images.append(LabelledImage(where, row["path"], faces, row["page"], size, time=row.get("time")))
    return Dataset(folder.root.name, to_samples(folder, images))


def _label(where: str, face: Face) -> Label:
    points = [math.nan if value is None else value for point in face["landmarks"] or () for value in point]
    return Label(where, face["box"], points or None)
