"""YOLO: a text file for each image, beside it or under `labels` in place of `images`. An image without has no face."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from facedet_torch.data import labels as common
from facedet_torch.data.annotations import Line, make_sample, read_lines
from facedet_torch.data.folder import Folder
from facedet_torch.data.labels import Label, LabelledImage
from facedet_torch.errors import InputError
from facedet_torch.files import read_text
from facedet_torch.images import SUFFIXES
from facedet_torch.structures import Dataset

LISTINGS = ("classes.txt", "obj.names")
BOX_FIELDS = (5, 6, 20)  # a class and a box; with a score; with five points and their visibility
BOX_AND_POINTS = 15  # fields; also those of a polygon with seven corners
MARGIN = 0.1  # by which a share may pass 0 or 1


def load(folder: Folder, classes: Sequence[str | int] = ()) -> Dataset:
    files = {path: lines for path in folder.ending([".txt"]) if (lines := _label_lines(folder, path))}
    if not files:
        raise InputError(f"{folder.root} holds no labels in a known layout; see docs/data.md")
    every_line = [line for lines in files.values() for line in lines]
    settings = _settings(folder)
    names = {_class_of(line): str(_class_of(line)) for line in every_line} | _class_names(folder, settings)
    chosen = [names.get(c, c) for c in (classes if isinstance(classes, list | tuple) else [classes])]  # type: ignore[arg-type]
    used = [names[_class_of(line)] for line in every_line]
    wanted = common.face_classes(used, chosen, folder.root, names.values())
    has_polygons = any(_is_polygon(line) and len(line.fields) != BOX_AND_POINTS for line in every_line)
    has_points = True if "kpt_shape" in settings else False if has_polygons else None
    images = []
    for path, lines in files.items():
        faces = [_label(line, has_points) for line in lines if names[_class_of(line)] in wanted]
        images.append(LabelledImage(path, _image_name(folder, path), faces, in_shares=True))
    labelled = {sample.image: sample for sample in common.to_samples(folder, images)}
    samples = [labelled.get(path, make_sample(folder.name_of(path), path)) for path in folder.ending(SUFFIXES)]
    return Dataset(folder.root.name, samples)


def _label_lines(folder: Folder, path: Path) -> list[Line]:
    """No lines for a list of classes or images, or a note."""
    lines = [] if path.name.lower() in LISTINGS else list(read_lines(path))
    looks_like_labels = lines and len(lines[0].fields) > 1 and re.fullmatch(r"[\d.,]+", "".join(lines[0].fields[:2]))
    return lines if looks_like_labels or (lines and folder.find_images([_image_name(folder, path)])) else []


def _image_name(folder: Folder, path: Path) -> str:
    name = folder.name_of(path)[: -len(".txt")]
    return (
        name
        if path.parent in folder.with_images
        else re.sub(r"(^|.*/)labels/", r"\1images/", name, count=1, flags=re.IGNORECASE)
    )


def _class_of(line: Line) -> int:
    return int(line.numbers(1)[0])


def _is_polygon(line: Line) -> bool:
    return len(line.fields) >= 7 and len(line.fields) % 2 == 1


def _label(line: Line, has_points: bool | None) -> Label:
    """`has_points` tells whether what follows a box is its landmarks; None where the set does not say."""
    numbers = line.numbers(len(line.fields) - 1, 1)
    if has_points is None and len(line.fields) == BOX_AND_POINTS and not (has_points := _are_landmarks(numbers)):
        raise InputError(
            f"{line}: a polygon, or a box with five points? For points, put kpt_shape: [5, 2] in data.yaml"
        )
    if _is_polygon(line) and not has_points:
        shares = numbers
        box = [min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2])]
    elif len(line.fields) in BOX_FIELDS or (has_points and len(numbers) > 4):
        x, y, width, height = shares = numbers[:4]
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    else:
        shares = []
    if not shares or not all(-MARGIN <= share <= 1 + MARGIN for share in shares):
        raise InputError(
            f"{line}: expected a class, then a box's centre and size, or a polygon, as shares of the image"
        )
    return Label(line, common.checked_box(box, line))


def _are_landmarks(numbers: list[float]) -> bool:
    """Either marked as absent, or near the box and with the eyes above the mouth."""
    x, y, width, height, *points = numbers
    across, down = points[::2], points[1::2]
    is_near = all(abs(value - x) <= width for value in across) and all(abs(value - y) <= height for value in down)
    return max(points) <= 0 or (is_near and down[0] + down[1] < down[3] + down[4])


def _settings(folder: Folder) -> dict[str, Any]:
    path = folder.named("data.yaml")
    try:
        return dict(yaml.safe_load(read_text(path)) or {}) if path else {}
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise InputError(f"{path} does not list the classes under `names`") from error


def _class_names(folder: Folder, settings: dict[str, Any]) -> dict[int, str]:
    if listing := next(filter(None, map(folder.named, LISTINGS)), None):
        return {number: " ".join(line.fields) for number, line in enumerate(read_lines(listing))}
    names = settings.get("names") or {}
    return {int(number): str(name) for number, name in (names.items() if isinstance(names, dict) else enumerate(names))}
