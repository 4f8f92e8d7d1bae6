"""Detections on disk, so that they can be scored apart from the tool that made them."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from facedet_torch.data.files import PAGE_MARK, read_text
from facedet_torch.data.tables import SUFFIXES, Table
from facedet_torch.errors import InputError
from facedet_torch.evaluation.scores import Scored
from facedet_torch.records import Row, detections_of
from facedet_torch.structures import Dataset

ABOUT = "about.json"  # in a model's folder: its default threshold, and its seconds for each set


def read_detections(source: Path, label: str, dataset: Dataset) -> tuple[Scored, int]:
    """From a JSON Lines or CSV file, or a run's folder of them; also how many images it has no row for."""
    about: Row = {}
    if source.is_dir():
        about = json.loads(read_text(source / ABOUT)) if (source / ABOUT).is_file() else {}
        source = source / f"{dataset.name}.jsonl"
    if not source.is_file():
        raise InputError(f"no detections at {source}")
    by_stem = defaultdict(list)
    for number, sample in enumerate(dataset.samples):
        parts = _parts(str(sample.image) if isinstance(sample.image, Path) else sample.name)
        by_stem[parts[0]].append((parts, sample.name, number))
    rows: dict[int, Row] = {}
    for where, row in _rows(source):
        parts = _parts(f"{row['path']}{PAGE_MARK}{row['page']}" if row.get("page") else row["path"])
        likeness = [
            (name == row["path"], _shared(parts, own), _suffix(name) == _suffix(row["path"]), number)
            for own, name, number in by_stem[parts[0]]
        ]
        likeness.sort(reverse=True)
        if len(likeness) > 1 and likeness[0][:3] == likeness[1][:3]:
            raise InputError(f"{where}: {row['path']} fits several images of {dataset.name}; give more of its path")
        if likeness and (number := likeness[0][3]) in rows:
            raise InputError(f"{where}: a second row for {dataset.samples[number].name}")
        if likeness:
            rows[likeness[0][3]] = row
    if not rows:
        raise InputError(f"{source} names no image of {dataset.name}")
    found = [detections_of(rows.get(number, {"faces": []})) for number in range(len(dataset.samples))]
    seconds = about.get("seconds", {}).get(dataset.name, math.nan)
    return Scored(label, dataset, found, float(about.get("threshold", "-inf")), seconds), len(found) - len(rows)


def _rows(path: Path) -> Iterator[tuple[str, Row]]:
    if path.suffix.lower() in SUFFIXES:
        table, faces = Table(path), defaultdict(list)  # type: ignore[var-annotated]
        for face in table.faces():
            score = face.box and table.number(face.cells.get("score", ""), "score", face.where)
            points = list(zip(face.points[::2], face.points[1::2], strict=True)) if face.points else None
            faces[face.image, face.page] += [{"box": face.box, "score": score, "landmarks": points}] if face.box else []
        yield from ((str(path), {"path": key[0], "page": key[1], "faces": found}) for key, found in faces.items())
        return
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            if line.strip():
                found = detections_of(row := json.loads(line))
                if not (
                    isinstance(row["path"], str) and found.boxes.isfinite().all() and found.scores.isfinite().all()
                ):
                    raise ValueError
                yield f"{path}, line {number}", row
        except (ValueError, KeyError, TypeError, AttributeError, RuntimeError):
            expected = '{"path": …, "faces": [{"box": [x1, y1, x2, y2], "score": …}]}'
            raise InputError(f"{path}, line {number}: expected {expected}") from None


def _parts(name: str) -> list[str]:
    """The file's stem and page, then its folders, innermost first."""
    name, _, page = name.replace("\\", "/").casefold().partition(PAGE_MARK)
    return [f"{PurePosixPath(name).stem} {page}", *reversed(PurePosixPath(name).parent.parts)]


def _suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def _shared(first: list[str], second: list[str]) -> int:
    return next(
        (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b),
        min(len(first), len(second)),
    )
