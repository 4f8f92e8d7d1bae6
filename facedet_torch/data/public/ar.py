"""AR, the paper's test set."""

import re
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from facedet_torch.data.annotations import make_sample, table
from facedet_torch.data.folder import Folder
from facedet_torch.data.formats import csv
from facedet_torch.data.labels import Label
from facedet_torch.data.public.eyes import read_eyes
from facedet_torch.errors import InputError
from facedet_torch.images import SUFFIXES
from facedet_torch.structures import Dataset

STEM = re.compile(r"([mwf])-(\d+)-(\d+)", re.IGNORECASE)
CONDITIONS = ["easy"] * 7 + ["sunglasses"] * 3 + ["scarf"] * 3  # of a sitting's shots
RAW_SHAPE = 3, 576, 768


class Shot(NamedTuple):
    """What a file's name says, however it is spelled."""

    is_man: bool
    person: int
    number: int  # from 1

    @staticmethod
    def of(name: str | Path) -> "Shot | None":
        match = STEM.fullmatch(Path(name).stem)
        return Shot(match[1].lower() == "m", int(match[2]), int(match[3])) if match else None


def load(folder: Folder, labels: Path | None = None) -> Dataset:
    """Faces come from a CSV of centres, eyes or boxes, and else from FGnet's .pts files."""
    marked = {Shot.of(path): path for path in folder.ending([".pts"])}
    listed = _listed(folder, labels)
    images = {shot: path for path in folder.ending({*SUFFIXES, ".raw"}) if (shot := Shot.of(path))}
    samples = []
    for shot, path in images.items():
        if face := listed.get(shot):
            box = table(face.box, 4) if face.box else None
            points = table(face.points, 5, 2) if face.points else None
        elif shot in marked:
            box = None
            points = read_eyes(marked[shot], "fgnet")
        else:
            continue
        condition = CONDITIONS[(shot.number - 1) % len(CONDITIONS)]
        tags = {name: torch.tensor([name == condition]) for name in CONDITIONS}
        image = partial(_read_raw, path) if path.suffix.lower() == ".raw" else path
        samples.append(make_sample(folder.name_of(path), image, box, points, tags))
    unlabelled = len(images) - len(samples)
    caveat = f"{unlabelled} of {len(images)} AR images have no label and are left out." if unlabelled else ""
    return Dataset("ar", samples, "centre", caveat=caveat)


def _listed(folder: Folder, labels: Path | None) -> dict[Shot | None, Label]:
    if not (labels or folder.ending(csv.SUFFIXES)):
        return {}
    rows = csv.FaceTable(labels or folder.only(csv.SUFFIXES, "CSV")).rows()
    return {Shot.of(image.name): face for _, image in rows for face in image.faces}


def _read_raw(path: Path) -> Tensor:
    planes = np.fromfile(path, np.uint8)
    if planes.size != np.prod(RAW_SHAPE):
        raise InputError(f"{path} has {planes.size} bytes; an AR image has 768 × 576 × 3")
    return torch.from_numpy(planes).view(RAW_SHAPE)
