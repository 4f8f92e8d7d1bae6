"""Sets of whole scenes: FDDB, CMU/MIT, WFLW, and folders with no faces."""

from collections import defaultdict
from pathlib import Path

import torch

from facedet_torch.data.files import Folder, Row, make_sample, read_blocks, read_rows, table
from facedet_torch.errors import InputError, check_choice
from facedet_torch.images import SUFFIXES
from facedet_torch.structures import Dataset

WFLW_FLAGS = ("pose", "expression", "illumination", "make-up", "occlusion", "blur")


def load_negatives(folder: Folder) -> Dataset:
    return Dataset("face-free scenes", [make_sample(folder.name_of(path), path) for path in folder.ending(SUFFIXES)])


def load_fddb(folder: Folder) -> Dataset:
    samples = []
    for path in folder.files:
        for header, rows in read_blocks(path) if path.name.lower().endswith("ellipselist.txt") else ():
            ellipses = table([row.numbers(5) for row in rows], 5)
            major, minor, angle = ellipses[:, :3].T
            cosine, sine = angle.cos(), angle.sin()
            reach = torch.stack(
                [torch.hypot(major * cosine, minor * sine), torch.hypot(major * sine, minor * cosine)], 1
            )
            boxes = torch.cat([ellipses[:, 3:] - reach, ellipses[:, 3:] + reach], 1)
            samples.append(
                make_sample(header.fields[0], folder.image(header.fields[0], header), boxes, ellipses=ellipses)
            )
    return Dataset("fddb", samples, "fddb", caveat="FDDB may share photos with LFW, part of the training data.")


def load_cmu(folder: Folder) -> Dataset:
    """An image that the lists do not name, in a folder with some that they do, shows no face."""
    faces: dict[Path, list[list[float]]] = defaultdict(list)
    for path in folder.ending([".txt"]):
        for row in read_rows(path) if path.name.lower().startswith("groundtruth") else ():
            faces[folder.image(row.fields[0], row)].append(row.numbers(12, 1))
    labelled = {path.parent for path in faces}
    samples = []
    for image in folder.ending(SUFFIXES):
        if image.parent in labelled:
            points = table(faces.get(image, []), 6, 2)
            samples.append(
                make_sample(folder.name_of(image), image, points=points[:, [0, 1, 2, 3, 5]], mouth=points[:, 4])
            )
    return Dataset("cmu_mit", samples, "cmu")


def load_wflw(folder: Folder, split: str = "test") -> Dataset:
    check_choice("split", split, ["train", "test"])
    by_image: dict[str, list[Row]] = defaultdict(list)
    for row in read_rows(folder.require(f"list_98pt_rect_attr_{split}.txt")):
        if len(row.fields) != 207:
            raise InputError(f"{row}: expected 206 numbers and an image, found {len(row.fields)} fields")
        by_image[row.fields[-1]].append(row)
    samples = []
    for name, rows in by_image.items():
        faces = table([row.numbers(206) for row in rows], 206)
        points = faces[:, :196].reshape(-1, 98, 2)
        tags = dict(zip(WFLW_FLAGS, faces[:, 200:].T > 0, strict=True))
        eye_span = (points[:, 60] - points[:, 72]).norm(dim=1)
        image, five = folder.image(name, rows[0]), points[:, [96, 97, 54, 76, 82]]
        samples.append(make_sample(name, image, faces[:, 196:200], five, tags, eye_span=eye_span))
    caveat = "WFLW's images are WIDER's, so a model trained on WIDER may have seen some of them."
    return Dataset("wflw", samples, complete=False, caveat=caveat)
