"""Label Studio's own JSON export. A task that nobody has submitted is left out."""

import cmath
import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from facedet_torch.data import labels as common
from facedet_torch.data.folder import Folder
from facedet_torch.data.labels import Label, LabelledImage
from facedet_torch.errors import InputError
from facedet_torch.files import read_text
from facedet_torch.structures import Dataset

Json = dict[str, Any]


def is_export(path: Path) -> bool:
    """It is a list, where COCO is an object."""
    with path.open("rb") as file:
        return path.suffix.lower() == ".json" and bool(re.match(rb"[^\w{]*\[", file.read(64)))


def is_in(folder: Folder) -> bool:
    return all(map(is_export, folder.ending([".json"])))


def load(folder: Folder, labels: Path | None = None, classes: Sequence[str] = ()) -> Dataset:
    labels = labels or folder.only([".json"], "JSON")
    try:
        tasks = [
            (task["data"], parts) for task in json.loads(read_text(labels)) if (parts := _submitted(task)) is not None
        ]
        used = [kind for _, parts in tasks for part in parts for kind in part["value"].get("rectanglelabels", ())]
        wanted = common.face_classes(used, classes, labels)
        images = [_image(data, parts, wanted, labels) for data, parts in tasks]
    except InputError:
        raise
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{labels} is neither COCO nor Label Studio's JSON (not JSON-MIN): {error!r}") from error
    if not images:
        raise InputError(f"{labels} holds no submitted task; export the project from Label Studio as JSON")
    return Dataset(folder.root.name, common.to_samples(folder, images))


def _submitted(task: Json) -> list[Json] | None:
    """The parts of its latest annotation."""
    kept = [annotation for annotation in task.get("annotations") or () if not annotation.get("was_cancelled")]
    kept.sort(key=lambda annotation: annotation.get("updated_at") or "")
    return [part for part in kept[-1]["result"] if "value" in part] if kept else None


def _image(data: Json, parts: list[Json], wanted: set[str], path: Path) -> LabelledImage:
    name = data.get("path") or data["image"]
    where = f"{path}, {name}"
    tags: dict[str | None, set[str]] = defaultdict(set)
    for part in parts:
        tags[part.get("id")] |= common.tag_set(part["value"].get("choices", ()))
    boxes = [part for part in parts if wanted.intersection(part["value"].get("rectanglelabels", ()))]
    faces = [Label(where, _bounds(part), tags=tags[part.get("id")]) for part in boxes]
    return LabelledImage(where, name, faces, int(data.get("page") or 0), in_shares=True)


def _bounds(rectangle: Json) -> list[float]:
    """In shares of the picture. A rectangle is in per cent, and turns clockwise about its first corner."""
    value = rectangle["value"]
    width, height = rectangle.get("original_width") or 1, rectangle.get("original_height") or 1
    turn = cmath.rect(1, math.radians(value.get("rotation") or 0))
    across, down = turn * value["width"] * width, turn * 1j * value["height"] * height
    first = complex(value["x"] * width, value["y"] * height)
    corners = [first, first + across, first + down, first + across + down]
    x = [corner.real / width / 100 for corner in corners]
    y = [corner.imag / height / 100 for corner in corners]
    return [min(x), min(y), max(x), max(y)]
