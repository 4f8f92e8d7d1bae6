"""Detections on disk, so that they can be scored apart from the tool that made them."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from facedet_torch.data.files import PAGE_MARK, likeness, read_text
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
    rows = _rows_by_sample(source, dataset)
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


def _rows_by_sample(source: Path, dataset: Dataset) -> dict[int, Row]:
    """A file may cover more images than the set, and namesakes among them; a sample takes its nearest row."""
    by_stem = defaultdict(list)
    for number, sample in enumerate(dataset.samples):
        file, _, page = sample.name.partition(PAGE_MARK)
        by_stem[_path(file).stem.casefold(), int(page or 0)].append((_path(file), sample, number))
    best: dict[int, tuple[tuple, Row, str | None]] = {}
    for where, row in _rows(source):
        path, fits = _path(row["path"]), []
        for name, sample, number in by_stem[path.stem.casefold(), row.get("page") or 0]:
            is_file = isinstance(sample.image, Path) and Path(path).is_file()
            is_same = path == name or (is_file and Path(path).samefile(sample.image))  # type: ignore[arg-type]
            fit = is_same, *likeness(path, sample.image if isinstance(sample.image, Path) else name)
            if is_same or fit[1] or not (name.parent.name and path.parent.name):
                fits.append((fit, number))
        fits.sort(reverse=True)
        if len(fits) > 1 and fits[0][0] == fits[1][0]:
            raise InputError(f"{where}: {row['path']} fits several images of {dataset.name}; give more of its path")
        for fit, number in fits[:1]:
            if number not in best or fit >= best[number][0]:
                best[number] = fit, row, where if number in best and fit == best[number][0] else None
    for number, (_, _, tie) in best.items():
        if tie:
            raise InputError(f"{tie}: a second row for {dataset.samples[number].name}")
    return {number: row for number, (_, row, _) in best.items()}


def _path(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/"))
