"""Detections on disk, so that they can be scored apart from the tool that made them."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from facedet_torch.data.formats import csv
from facedet_torch.data.labels import Frames, LabelledImage, declared_size, scale_to
from facedet_torch.data.matching import ImageIndex
from facedet_torch.edited import read_rows
from facedet_torch.errors import InputError
from facedet_torch.evaluation.unconstrained.metrics import Scored
from facedet_torch.files import read_text
from facedet_torch.images.geometry import Size
from facedet_torch.rows import Face, Row
from facedet_torch.structures import PAGE_MARK, Dataset, Detections, Sample

ABOUT = "about.json"  # in a model's folder: its default threshold, and its seconds for each set


class SavedPage(NamedTuple):
    where: str
    name: str
    page: int
    size: Size | None  # of the picture that the detector saw
    found: Detections


def read_detections(source: Path, label: str, dataset: Dataset, threshold: float | None = None) -> tuple[Scored, int]:
    """From a JSON Lines or CSV file, or a run's folder of them; also how many images it has no row for."""
    about: Row = {}
    if source.is_dir():
        about = json.loads(read_text(source / ABOUT)) if (source / ABOUT).is_file() else {}
        source = source / f"{dataset.name}.jsonl"
    if not source.is_file():
        raise InputError(f"no detections at {source}")
    read = _from_table if source.suffix.lower() in csv.SUFFIXES else _from_lines
    by_name = _by_sample_name(list(read(source)), dataset)
    if not by_name:
        raise InputError(f"{source} names no image of {dataset.name}")
    found = [by_name.get(sample.name, Detections.from_dicts([])) for sample in dataset.samples]
    missing = sum(sample.name not in by_name for sample in dataset.samples)
    seconds = about.get("seconds", {}).get(dataset.name, math.nan)
    threshold = float(about.get("threshold", "-inf")) if threshold is None else threshold
    return Scored(label, dataset, found, threshold, seconds), missing


def _by_sample_name(saved: list[SavedPage], dataset: Dataset) -> dict[str, Detections]:
    """The file may cover more images and pages than the set."""
    samples = {(sample.file_name, sample.page): sample for sample in dataset.samples}
    files = {sample.file_name: sample.image if isinstance(sample.image, Path) else None for sample in dataset.samples}
    matched = ImageIndex(files, Path.cwd()).match(page.name for page in saved)
    frames = Frames()
    by_name: dict[str, Detections] = {}
    for page in saved:
        if (sample := samples.get((matched.get(page.name, ""), page.page))) is None:
            continue
        if sample.name in by_name:
            raise InputError(f"{page.where}: a second row for {sample.name}")
        by_name[sample.name] = _in_sample_pixels(page, sample, frames)
    return by_name


def _in_sample_pixels(page: SavedPage, sample: Sample, frames: Frames) -> Detections:
    found = page.found
    if not (page.size and len(found) and isinstance(sample.image, Path)):
        return found
    frame = frames.of(sample.image, sample.page, page.where)
    scale = torch.tensor(scale_to(frame, page.size, sample.image, page.where))
    landmarks = None if found.landmarks is None else found.landmarks * scale
    return Detections(found.boxes * scale.repeat(2), found.scores, landmarks)


def _from_lines(path: Path) -> Iterator[SavedPage]:
    for where, row in read_rows(path):
        if any(face["score"] is None for face in row["faces"]):
            raise InputError(f"{where}: a detection has no score")
        name, _, marked_page = row["path"].partition(PAGE_MARK)  # a row may give a sample's whole name
        page = int(marked_page) if marked_page.isdecimal() else row["page"]
        yield SavedPage(
            where, name, page, declared_size(row["width"], row["height"]), Detections.from_dicts(row["faces"])
        )


def _from_table(path: Path) -> Iterator[SavedPage]:
    table = csv.FaceTable(path)
    first_rows: dict[tuple[str, int], LabelledImage] = {}
    faces: dict[tuple[str, int], list[Face]] = {}
    for entry, image in table.rows():
        first_rows.setdefault((image.name, image.page), image)
        listed = faces.setdefault((image.name, image.page), [])
        for face in image.faces:
            if face.box:
                listed.append({"box": face.box, "score": table.number(entry, "score"), "landmarks": face.points})
    for key, image in first_rows.items():
        yield SavedPage(str(image.where), image.name, image.page, image.size, Detections.from_dicts(faces[key]))
