"""Sets with one labelled face an image: BioID, CUHK points, XM2VTS, AR and CelebA."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from facedet_torch.data import tables
from facedet_torch.data.files import Folder, from_corner_and_size, make_sample, read_rows, table
from facedet_torch.errors import InputError, check_choice
from facedet_torch.images import SUFFIXES
from facedet_torch.structures import Dataset

AR_STEM, XM2VTS_STEM = re.compile(r"([mwf])-(\d+)-(\d+)", re.IGNORECASE), re.compile(r"\d{3}_\d_\d")
EYE_POINTS = {"cootes": ([31], [36]), "ibug": (list(range(36, 42)), list(range(42, 48))), "fgnet": ([0], [1])}
CELEBA_SUBSETS = {
    "occlusion": ("Eyeglasses", "Wearing_Hat"),
    "expression": ("Mouth_Slightly_Open", "Narrow_Eyes"),
    "make-up": ("Heavy_Makeup",),
    "blur": ("Blurry",),
}


def load_bioid(folder: Folder) -> Dataset:
    samples = []
    for path in folder.ending([".eye"]):
        image = folder.image(folder.name_of(path.with_suffix("")), path)
        samples.append(make_sample(folder.name_of(image), image, points=_read_eyes(path)))
    return Dataset("bioid", samples, "centre")


def load_cuhk(folder: Folder) -> Dataset:
    samples = []
    for row in read_rows(folder.require("trainImageList.txt")):
        left, right, top, bottom, *points = row.numbers(14, 1)
        image = folder.image(row.fields[0], row)
        box = table([left, top, right, bottom], 4)
        samples.append(make_sample(folder.name_of(image), image, box, table(points, 5, 2)))
    return Dataset("cuhk_points", samples, "centre", complete=False)


def load_xm2vts(folder: Folder, scheme: str = "cootes") -> Dataset:
    """`scheme` says whose 68 points the .pts files hold. Idiap's .pos files need none."""
    check_choice("scheme", scheme, ["cootes", "ibug"])
    labels = {path.stem: path for path in folder.ending([".pts", ".pos"])}
    samples = []
    for image in folder.ending(SUFFIXES):
        if XM2VTS_STEM.fullmatch(image.stem):
            if image.stem not in labels:
                raise InputError(f"{image} has no .pts or .pos file in {folder.root}")
            samples.append(make_sample(folder.name_of(image), image, points=_read_eyes(labels[image.stem], scheme)))
    return Dataset("xm2vts", samples, "centre")


def load_ar(folder: Folder, labels: Path | None = None) -> Dataset:
    """Faces come from a CSV of centres, eyes or boxes, and else from FGnet's .pts files."""
    marked = {_ar_shot(path.stem): path for path in folder.ending([".pts"])}
    labels = labels or (tables.find_table(folder) if folder.ending(tables.SUFFIXES) else None)
    listed = {_ar_shot(Path(face.image).stem): face for face in tables.Table(labels).faces()} if labels else {}
    images = {shot: path for path in folder.ending({*SUFFIXES, ".raw"}) if (shot := _ar_shot(path.stem))}
    samples = []
    for shot, path in images.items():
        if (face := listed.get(shot)) and (face.box or face.points):
            box, points = (table(face.box, 4) if face.box else None, table(face.points, 5, 2) if face.points else None)
        elif shot in marked:
            box, points = None, _read_eyes(marked[shot], "fgnet")
        else:
            continue
        condition = (shot[2] - 1) % 13 + 1
        subset = "easy" if condition <= 7 else "sunglasses" if condition <= 10 else "scarf"
        tags = {name: torch.tensor([name == subset]) for name in ("easy", "sunglasses", "scarf")}
        image = partial(_read_ar_raw, path) if path.suffix.lower() == ".raw" else path
        samples.append(make_sample(folder.name_of(path), image, box, points, tags))
    unlabelled = len(images) - len(samples)
    caveat = f"{unlabelled} of {len(images)} AR images have no label and are left out." if unlabelled else ""
    return Dataset("ar", samples, "centre", caveat=caveat)


def load_celeba(folder: Folder, split: str = "test") -> Dataset:
    splits = ["train", "val", "test"]
    check_choice("split", split, splits)
    originals = Folder(
        next((path for path in folder.root.rglob("img_celeba") if path.is_dir()), folder.root / "img_celeba")
    )
    boxes, points, attributes = (
        list(read_rows(folder.require(f"list_{kind}_celeba.txt")))[1:] for kind in ("bbox", "landmarks", "attr")
    )
    columns = attributes[0].fields
    box_of, points_of, flags_of = ({row.fields[0]: row for row in rows[1:]} for rows in (boxes, points, attributes))
    samples = []
    for row in read_rows(folder.require("list_eval_partition.txt")):
        name = row.fields[0]
        if row.numbers(1, 1)[0] != splits.index(split) or not (image := originals.find_image(name)):
            continue
        if not all(name in rows for rows in (box_of, points_of, flags_of)):
            raise InputError(f"{row}: {name} is missing from the lists of boxes, landmarks or attributes")
        box = table(box_of[name].numbers(4, 1), 4)
        flags = dict(zip(columns, flags_of[name].numbers(len(columns), 1), strict=True))
        tags = {tag for tag, names in CELEBA_SUBSETS.items() if any(flags.get(flag) == 1 for flag in names)}
        if box[0, 2:].min() > 0:
            landmarks = table(points_of[name].numbers(10, 1), 5, 2)
            samples.append(make_sample(name, image, from_corner_and_size(box), landmarks, [tags]))
    # Its boxes take in the hair, so overlap with a detector's box would measure style.
    return Dataset("celeba", samples, "centre", complete=False)


def _ar_shot(stem: str) -> tuple[bool, int, int] | None:
    match = AR_STEM.fullmatch(stem)
    return (match[1].lower() == "m", int(match[2]), int(match[3])) if match else None


def _read_ar_raw(path: Path) -> Tensor:
    planes = np.fromfile(path, np.uint8)
    if planes.size != 3 * 576 * 768:
        raise InputError(f"{path} has {planes.size} bytes; an AR image has 768 × 576 × 3")
    return torch.from_numpy(planes).view(3, 576, 768)


def _read_eyes(path: Path, scheme: str = "") -> Tensor:
    """(1, 2, 2), from a .pts file or from a file of four numbers."""
    rows = list(read_rows(path))
    if path.suffix.lower() != ".pts":
        if not rows:
            raise InputError(f"{path} holds no eye positions")
        return table([number for row in rows for number in row.numbers(max(4 // len(rows), 1))][:4], 2, 2)
    points = table([row.numbers(2) for row in rows if row.fields[0][0] not in "vn{}"], 2)
    if len(points) != (expected := 22 if scheme == "fgnet" else 68):
        raise InputError(f"{path} holds {len(points)} points, not {expected}")
    return torch.stack([points[eye].mean(0) for eye in EYE_POINTS[scheme]])[None]
