"""Results as text: the JSON line of an image, and CSV."""

import csv
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from facedet_torch.structures import Detections

Row = dict[str, Any]


def make_row(
    path: str, page: int, size: tuple[int, int] | None, found: Detections | None, error: str | None = None
) -> Row:
    width, height = size or (None, None)
    faces = [] if found is None else faces_of(found)
    return {"path": path, "page": page, "width": width, "height": height, "faces": faces, "error": error}


def faces_of(found: Detections) -> list[dict[str, Any]]:
    if not len(found):
        return []
    boxes, scores = found.boxes.cpu().double().numpy().round(2).tolist(), found.scores.tolist()
    points = (
        [None] * len(found) if found.landmarks is None else found.landmarks.cpu().double().numpy().round(2).tolist()
    )
    return [
        {"box": b, "score": float(f"{s:.7g}"), "landmarks": p} for b, s, p in zip(boxes, scores, points, strict=True)
    ]


def detections_of(row: Row) -> Detections:
    faces = sorted(row["faces"], key=lambda face: -face["score"])
    points = [face["landmarks"] for face in faces if face.get("landmarks")]
    return Detections(
        torch.tensor([face["box"] for face in faces], dtype=torch.float32).view(len(faces), 4),
        torch.tensor([face["score"] for face in faces], dtype=torch.float32),
        torch.tensor(points, dtype=torch.float32).view(len(faces), 5, 2)
        if points and len(points) == len(faces)
        else None,
    )


def json_line(value: Any) -> bytes:
    """A file name's bytes that are not UTF-8 become JSON escapes, which Python reads back as they were."""
    text = json.dumps(value, ensure_ascii=False)
    for mark in "\x85\u2028\u2029":  # some readers end a line at these
        text = text.replace(mark, f"\\u{ord(mark):04x}")
    return text.encode(errors="backslashreplace") + b"\n"


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows([_as_cell(value) for value in row] for row in rows)


def _as_cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str):
        return f"'{value}" if value.startswith(("=", "+", "-", "@", "'", "\t", "\r")) else value
    return f"{value:.7g}" if isinstance(value, float) else value
