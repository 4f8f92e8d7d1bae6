"""YOLO: a text file for each image, beside it or under `labels` in place of `images`. An image without has no face."""

import math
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
from facedet_torch.files import MARK, read_text
from facedet_torch.images import SUFFIXES
from facedet_torch.structures import Dataset

LISTINGS = ("classes.txt", "obj.names")
BOX_FIELDS = (5, 6, 20)  # a class and a box; with a score; with five points and their visibility
NEAR = 0.8  # of a box's sides: how far from its centre a landmark may lie
STARTS_LIKE_A_LABEL = re.compile(r"\d+(\.0*)? -?(\d?[.,]\d+|[01]) ")
MARGIN = 0.1  # by which a share may pass 0 or 1


def load(
    folder: Folder, labels: Path | None = None, classes: Sequence[str | int] = (), polygons: bool = False
) -> Dataset:
    home = Folder(labels) if labels else folder
    files = {path: lines for path in home.ending([".txt"]) if (lines := _label_lines(folder, home, path))}
    if not files:
        raise InputError(f"{home.root} holds no labels in a known layout; see docs/data.md")
    every_line = [line for lines in files.values() for line in lines]
    settings = _settings(home)
    names = {_class_of(line): str(_class_of(line)) for line in every_line} | _class_names(home, settings)
    chosen = [names.get(c, c) for c in (classes if isinstance(classes, list | tuple) else [classes])]  # type: ignore[arg-type]
    used = [names[_class_of(line)] for line in every_line]
    wanted = common.face_classes(used, chosen, folder.root, names.values())
    has_points = not polygons and ("kpt_shape" in settings or _shows_points(every_line))
    by_stem = {folder.name_of(path.with_suffix("")): folder.name_of(path) for path in folder.ending(SUFFIXES)}
    images = []
    for path, lines in files.items():
        faces = [_label(line, has_points) for line in lines if names[_class_of(line)] in wanted]
        name = _image_name(home, path)
        if Path(name).suffix.lower() in SUFFIXES:  # a.tif.txt is for a.tif.jpg, if there is one, and else for a.tif
            name = by_stem.get(name, name)
        images.append(LabelledImage(path, name, faces, in_shares=True))
    labelled = {sample.image: sample for sample in common.to_samples(folder, images)}
    pictures = [path for path in folder.ending(SUFFIXES) if path in labelled or not _is_export(folder, path)]
    samples = [labelled.get(path, make_sample(folder.name_of(path), path)) for path in pictures]
    return Dataset(folder.root.name, samples)


def _is_export(folder: Folder, path: Path) -> bool:
    """Our crops and drawn copies have no labels, and would pass for pictures with no face."""
    return any((above / MARK).exists() for above in path.parents if folder.root in above.parents)


def _label_lines(folder: Folder, home: Folder, path: Path) -> list[Line]:
    """No lines for a list of classes or images, or a note."""
    lines = [] if path.name.lower() in LISTINGS else list(read_lines(path))
    looks_like_labels = lines and STARTS_LIKE_A_LABEL.match(" ".join(lines[0].fields))
    return lines if looks_like_labels or (lines and folder.find_images([_image_name(home, path)])) else []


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


def _shows_points(lines: list[Line]) -> bool:
    """Whether lines that could be polygons are boxes with points, in a set that does not say."""
    doubtful = [line for line in lines if _is_polygon(line)]
    numbers = [line.numbers(len(line.fields) - 1, 1) for line in doubtful]
    if len(set(map(len, numbers))) != 1 or not all(map(_points_fit_box, numbers)):
        return False
    if all(map(_are_five_landmarks, numbers)):
        return True
    raise InputError(
        f"{doubtful[0]}: a polygon, or a box with points? Give the option `polygons: true`, or kpt_shape in data.yaml"
    )


def _label(line: Line, has_points: bool) -> Label:
    """`has_points` tells whether what follows a box is its landmarks."""
    numbers = line.numbers(len(line.fields) - 1, 1)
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
    return Label(line, box, score=numbers[4] if len(numbers) == 5 else math.nan)


def _points_fit_box(numbers: list[float]) -> bool:
    """Each is near the box, or marked as absent."""
    x, y, width, height, *points = numbers
    pairs = zip(points[::2], points[1::2], strict=True)
    return all(max(u, v) <= 0 or (abs(u - x) <= NEAR * width and abs(v - y) <= NEAR * height) for u, v in pairs)


def _are_five_landmarks(numbers: list[float]) -> bool:
    """Absent, or with the eyes above the mouth."""
    down = numbers[5::2]
    return len(down) == 5 and (max(down) <= 0 or max(down[:2]) < min(down[3:]))


def _settings(folder: Folder) -> dict[str, Any]:
    path = folder.named("data.yaml") or next(iter(folder.ending([".yaml", ".yml"])), None)
    try:
        return dict(yaml.safe_load(read_text(path)) or {}) if path else {}
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise InputError(f"{path} does not list the classes under `names`") from error


def _class_names(folder: Folder, settings: dict[str, Any]) -> dict[int, str]:
    if listing := next(filter(None, map(folder.named, LISTINGS)), None):
        return {number: " ".join(line.fields) for number, line in enumerate(read_lines(listing))}
    names = settings.get("names") or {}
    return {int(number): str(name) for number, name in (names.items() if isinstance(names, dict) else enumerate(names))}
