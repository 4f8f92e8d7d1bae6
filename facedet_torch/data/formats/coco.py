"""COCO JSON."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from facedet_torch.data import labels as common
from facedet_torch.data.folder import Folder
from facedet_torch.data.labels import Label, LabelledImage
from facedet_torch.errors import InputError
from facedet_torch.files import read_text
from facedet_torch.structures import Dataset


def load(folder: Folder, labels: Path | None = None, classes: Sequence[str] = ()) -> Dataset:
    labels = labels or folder.only([".json"], "JSON")
    try:
        images = _images(json.loads(read_text(labels)), classes, labels)
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{labels} is not COCO JSON: an entry has no {error}") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{labels} is not COCO JSON: {error}") from error
    return Dataset(folder.root.name, common.to_samples(folder, images))


def _images(coco: dict[str, Any], classes: Sequence[str], path: Path) -> list[LabelledImage]:
    """Ids are compared as text, since some tools write them so."""
    names = {str(category["id"]): category["name"] for category in coco["categories"]}
    used = [names[str(annotation["category_id"])] for annotation in coco["annotations"]]
    wanted = common.face_classes(used, classes, path, names.values())
    images: dict[str, LabelledImage] = {}
    for entry in coco["images"]:
        if str(entry["id"]) in images:
            raise ValueError(f"two images have the id {entry['id']!r}")
        size = common.declared_size(entry.get("width"), entry.get("height"))
        images[str(entry["id"])] = LabelledImage(path, str(entry["file_name"]), [], int(entry.get("page") or 0), size)
    for annotation, kind in zip(coco["annotations"], used, strict=True):
        if not (image := images.get(str(annotation["image_id"]))):
            raise ValueError(f"an annotation is for image {annotation['image_id']!r}, which is not listed")
        if kind in wanted:
            image.faces.append(_label(annotation, f"{path}, {image.name}"))
    return list(images.values())


def _label(annotation: dict[str, Any], where: str) -> Label:
    if len(annotation["bbox"]) != 4:
        raise InputError(f"{where}: a bbox is not four numbers")
    left, top, width, height = map(float, annotation["bbox"])
    box = [left, top, left + width, top + height]
    tags = common.attribute_tags((annotation.get("attributes") or {}).items())
    tags |= common.tag_set(annotation.get("tags") or [])
    ignored = any(common.is_yes(annotation.get(flag), flag, where) for flag in ("iscrowd", "ignore"))
    score = common.declared_score(annotation.get("score"))
    return Label(where, box, _points(annotation.get("keypoints") or []), tags, ignored, score=score)


def _points(keypoints: list[Any]) -> list[float] | None:
    """Five of x, y and visibility are ours. Any other number belongs to another scheme."""
    if len(keypoints) != 15:
        return None
    triples = (map(float, keypoints[start : start + 3]) for start in range(0, 15, 3))
    return [value if visibility > 0 else math.nan for x, y, visibility in triples for value in (x, y)]
