"""What labelling tools export: COCO JSON, Pascal VOC and YOLO."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import torch

from facedet_torch.data.files import (
    Folder,
    face_classes,
    from_corner_and_size,
    make_sample,
    page_of,
    read_rows,
    read_text,
    table,
    tag_set,
)
from facedet_torch.errors import InputError
from facedet_torch.images import SUFFIXES, read_size
from facedet_torch.structures import Dataset, Sample


def load_coco(folder: Folder, labels: Path | None = None, classes: Sequence[str] = ()) -> Dataset:
    if labels is None:
        if len(candidates := folder.ending([".json"])) != 1:
            raise InputError(
                f"{folder.root} holds {len(candidates)} JSON files; give the path of the one with the labels"
            )
        labels = candidates[0]
    try:
        coco = json.loads(read_text(labels))
        names = {category["id"]: category["name"] for category in coco["categories"]}
        wanted = face_classes(names.values(), classes, labels)
        by_image: dict[Any, list[dict]] = {image["id"]: [] for image in coco["images"]}
        for annotation in coco["annotations"]:
            if annotation["image_id"] not in by_image:
                raise ValueError(f"an annotation is for image {annotation['image_id']!r}, which is not listed")
            if names[annotation["category_id"]] in wanted:
                by_image[annotation["image_id"]].append(annotation)
        samples = [_coco_sample(folder, labels, image, by_image[image["id"]]) for image in coco["images"]]
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{labels} is not COCO JSON: an entry has no {error}") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{labels} is not COCO JSON: {error}") from error
    return Dataset(folder.root.name, samples)


def _coco_sample(folder: Folder, labels: Path, entry: dict, annotations: list[dict]) -> Sample:
    name = entry["file_name"]
    if any(len(face["bbox"]) != 4 for face in annotations):
        raise ValueError(f"a bbox of {name} is not four numbers")
    boxes = from_corner_and_size(table([face["bbox"] for face in annotations], 4))
    listed = [face.get("keypoints") or [] for face in annotations]
    points = table([points if len(points) == 15 else [0] * 15 for points in listed], 5, 3)
    landmarks = torch.where(points[..., 2:] > 0, points[..., :2], math.nan)
    tags = [_tags(face.get("attributes", {}).items()) | tag_set(face.get("tags", [])) for face in annotations]
    ignored = torch.tensor([bool(face.get("iscrowd") or face.get("ignore")) for face in annotations], dtype=torch.bool)
    image, page = folder.image(name, labels), int(entry.get("page", 0))
    _check_size(image, page, entry.get("width"), entry.get("height"), labels)
    return make_sample(
        *page_of(folder, image, page),
        _checked(boxes, f"{labels}, {name}"),
        landmarks,
        tags,
        ignored=ignored,
    )


def load_voc(folder: Folder, labels: Path | None = None, classes: Sequence[str] = ()) -> Dataset:
    trees = {}
    for path in (Folder(labels) if labels else folder).ending([".xml"]):
        try:
            trees[path] = ElementTree.parse(path).getroot()
        except ElementTree.ParseError as error:
            raise InputError(f"{path} is not XML: {error}") from error
    names = {item.findtext("name", "").strip() for tree in trees.values() for item in tree.findall("object")}
    wanted = face_classes(names, classes, folder.root)
    samples = []
    for path, tree in trees.items():
        faces = [item for item in tree.findall("object") if item.findtext("name", "").strip() in wanted]
        try:
            corners = [
                [float(face.findtext(f"bndbox/{side}", "")) for side in ("xmin", "ymin", "xmax", "ymax")]
                for face in faces
            ]
        except ValueError:
            raise InputError(f"{path}: a bndbox lacks a number for xmin, ymin, xmax or ymax") from None
        tags = [
            _tags((flag, face.findtext(flag, "0")) for flag in ("occluded", "truncated"))
            | _tags((item.findtext("name", ""), item.findtext("value", "")) for item in face.iter("attribute"))
            for face in faces
        ]
        ignored = torch.tensor([face.findtext("difficult", "").strip() == "1" for face in faces], dtype=torch.bool)
        given, name = tree.findtext("path", "").strip(), tree.findtext("filename", "").strip() or path.stem
        image = Path(given) if Path(given).is_file() else folder.find_image(name) or folder.image(path.stem, path)
        page = int(number) if (number := tree.findtext("page", "")).isdecimal() else 0
        _check_size(image, page, tree.findtext("size/width"), tree.findtext("size/height"), path)
        samples.append(
            make_sample(*page_of(folder, image, page), _checked(table(corners, 4), path), None, tags, ignored=ignored)
        )
    return Dataset(folder.root.name, samples)


def load_yolo(folder: Folder, classes: Sequence[str | int] = ()) -> Dataset:
    """Labels lie beside the images, or under `labels` in place of `images`. An image without any has no face."""
    texts = {folder.name_of(path).lower(): path for path in folder.ending([".txt"])}
    rows: dict[Path, list] = defaultdict(list)
    for image in folder.ending(SUFFIXES):
        beside = folder.name_of(image.with_suffix(".txt")).lower()
        path = texts.get(beside) or texts.get(re.sub(r"(^|.*/)images/", r"\1labels/", beside, count=1))
        rows[image] += read_rows(path) if path else ()
    if not any(rows.values()):
        raise InputError(f"{folder.root} holds no labels in a known layout; see docs/data.md")
    numbers = {int(row.numbers(1)[0]) for listed in rows.values() for row in listed}
    given = _yolo_names(folder)
    names = {number: str(number) for number in numbers} | {number: str(name) for number, name in given.items()}
    chosen = [names.get(c, str(c)) for c in (classes if isinstance(classes, list | tuple) else [classes])]  # type: ignore[arg-type]
    wanted = face_classes(set(names.values()), chosen, folder.root)
    samples = []
    for image, listed in rows.items():
        faces = [row for row in listed if names[int(row.numbers(1)[0])] in wanted]
        for row in faces:
            if not all(0 <= number <= 1.01 for number in row.numbers(4, 1)) or len(row.fields) not in (5, 6, 15, 20):
                raise InputError(f"{row}: expected a class, then a box's centre and size as shares of the image")
        centres, sides = table([row.numbers(4, 1) for row in faces], 2, 2).unbind(1)
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], 1) * torch.tensor(read_size(image) * 2)
        samples.append(make_sample(folder.name_of(image), image, _checked(boxes, image)))
    return Dataset(folder.root.name, samples)


def _yolo_names(folder: Folder) -> dict[int, str]:
    if listing := folder.named("classes.txt") or folder.named("obj.names"):
        return dict(enumerate(" ".join(row.fields) for row in read_rows(listing)))
    if listing := folder.named("data.yaml"):
        import yaml

        try:
            names = yaml.safe_load(read_text(listing))["names"]
        except (yaml.YAMLError, KeyError, TypeError) as error:
            raise InputError(f"{listing} does not list the classes under `names`") from error
        return names if isinstance(names, dict) else dict(enumerate(names))
    return {}


def _check_size(image: Path, page: int, width: Any, height: Any, where: Path) -> None:
    """Labels made on a resized copy, or by a tool that ignores the orientation tag, would lie in the wrong places."""
    declared = tuple(
        int(float(side)) if re.fullmatch(r"\d+(\.0*)?", str(side).strip()) else 0 for side in (width, height)
    )
    if (
        all(declared)
        and not page
        and image.suffix.lower() in SUFFIXES - {".pdf"}
        and declared != (size := read_size(image))
    ):
        raise InputError(f"{where} labels {image.name} as {width}×{height}, but upright it is {size[0]}×{size[1]}")


def _tags(attributes: Iterable[tuple[str, Any]]) -> set[str]:
    """A ticked box gives its name, and a choice gives name=value."""
    tags = set()
    for name, value in attributes:
        text = str(value).strip().lower()
        if text in ("true", "1"):
            tags.add(name.lower())
        elif text not in ("false", "none") and re.search(r"[^\W\d]", text):
            tags.add(f"{name.lower()}={text}")
    return tags


def _checked(boxes: torch.Tensor, where: object) -> torch.Tensor:
    if not (boxes.isfinite().all() and (boxes[:, 2:] > boxes[:, :2]).all()):
        raise InputError(f"{where}: a box has no area")
    return boxes
