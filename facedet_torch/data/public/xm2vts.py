"""XM2VTS, the paper's training set."""

import re

from facedet_torch.data.annotations import make_sample
from facedet_torch.data.folder import Folder
from facedet_torch.data.public.eyes import read_eyes
from facedet_torch.errors import InputError, check_choice
from facedet_torch.images import SUFFIXES
from facedet_torch.structures import Dataset

STEM = re.compile(r"\d{3}_\d_\d")


def load(folder: Folder, scheme: str = "cootes") -> Dataset:
    """`scheme` says whose 68 points the .pts files hold. Idiap's .pos files need none."""
    check_choice("scheme", scheme, ["cootes", "ibug"])
    labels = {path.stem: path for path in folder.ending([".pts", ".pos"])}
    samples = []
    for image in folder.ending(SUFFIXES):
        if not STEM.fullmatch(image.stem):
            continue
        if image.stem not in labels:
            raise InputError(f"{image} has no .pts or .pos file in {folder.root}")
        samples.append(make_sample(folder.name_of(image), image, points=read_eyes(labels[image.stem], scheme)))
    return Dataset("xm2vts", samples, "centre")
