"""Reading rows that a person or another program may have written or edited."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from facedet_torch.errors import InputError
from facedet_torch.files import encoding_by_lines
from facedet_torch.rows import Face, Row

EXPECTED_LINE = '{"path": …, "faces": [{"box": [x1, y1, x2, y2], "score": …}]}'
SUFFIXES = (".jsonl", ".ndjson")
FARTHEST = 1e9

Number = Annotated[float, Meta(ge=-FARTHEST, le=FARTHEST)]
Point = tuple[Number | None, Number | None]


class _Face(msgspec.Struct):
    box: tuple[Number, Number, Number, Number]
    score: Annotated[float, Meta(ge=-1e38, le=1e38)] | None = None
    landmarks: tuple[Point, Point, Point, Point, Point] | None = None
    turn: float = 0


class _Row(msgspec.Struct):
    faces: list[_Face]
    page: Annotated[int, Meta(ge=0, le=10**9)] | None = 0
    turn: float = 0
    width: Annotated[float, Meta(ge=0, le=FARTHEST)] | None = None
    height: Annotated[float, Meta(ge=0, le=FARTHEST)] | None = None


def holds_rows(path: Path) -> bool:
    """`detect --out` takes any suffix, so the start of the file counts too."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() in SUFFIXES or bool(re.match(rb'\W*\{\s*"path"', file.read(64)))


def read_rows(path: Path) -> Iterator[tuple[str, Row]]:
    """Each row with every key of `make_row`, after the words for its place. A face with no score has None."""
    with path.open(encoding=encoding_by_lines(path), errors="surrogateescape") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            where = f"{path}, line {number}"
            try:
                yield where, _completed(json.loads(line))
            except (ValueError, RecursionError) as error:
                cause = str(error).replace("`", "").replace("$.", "").replace("line 1 column", "column")
                raise InputError(f"{where}: expected {EXPECTED_LINE}. {cause}") from None


def _completed(row: Any) -> Row:
    """Its own keys stay, in their order."""
    for face in row.get("faces", ()) if isinstance(row, dict) and isinstance(row.get("faces"), list) else ():
        if isinstance(face, dict) and face.get("landmarks") is not None:
            face["landmarks"] = _in_pairs(face["landmarks"])
    known = msgspec.convert(row, _Row)
    if not isinstance(row.get("path"), str) or not row["path"] or "\0" in row["path"]:
        raise ValueError("It has no path")
    has_size = known.width and known.height
    width, height = (round(known.width or 0), round(known.height or 0)) if has_size else (None, None)
    faces = [face | {"score": face.get("score"), "landmarks": face.get("landmarks")} for face in row["faces"]]
    error = str(row["error"]) if row.get("error") else None
    return row | {"page": known.page or 0, "width": width, "height": height, "faces": faces, "error": error}


def _in_pairs(landmarks: Any) -> Any:
    """Other programs write ten numbers in a row."""
    is_flat = isinstance(landmarks, list) and len(landmarks) == 10
    return [landmarks[start : start + 2] for start in range(0, 10, 2)] if is_flat else landmarks or None


def without_stray_landmarks(face: Face, width: int | None, height: int | None) -> Face:
    """Whoever adds a face by copying another and changing its box leaves the other's landmarks behind."""
    points = [point for point in face["landmarks"] or () if None not in point]
    left, top, right, bottom = face["box"]
    if points:
        x, y = (sum(axis) / len(points) for axis in zip(*points, strict=True))
        is_inside = left <= x <= right and top <= y <= bottom
        is_cut_off = left <= 0 or top <= 0 or right >= (width or math.inf) or bottom >= (height or math.inf)
        is_near = math.dist((x, y), ((left + right) / 2, (top + bottom) / 2)) <= 0.75 * max(right - left, bottom - top)
        if not (is_inside or (is_cut_off and is_near)):  # a box ends at the picture's edge, and landmarks do not
            return face | {"landmarks": None}
    return face
