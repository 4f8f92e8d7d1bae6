"""A spreadsheet of faces, which `open_dataset` reads back."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from facedet_torch.archive.exporters.base import FileFormat, Records
from facedet_torch.rows import LANDMARKS, Row, write_csv

POINT_COLUMNS = [f"{point}_{axis}" for point in LANDMARKS for axis in "xy"]
HEADER = ["image", "page", "image_width", "image_height", "x1", "y1", "x2", "y2", "score", *POINT_COLUMNS]
HEADER += ["error", "time"]
NO_FACE = {"box": [None] * 4, "score": None, "landmarks": None}


def write(records: Records, path: Path) -> None:
    write_csv(path, HEADER, (line for record in records() for line in _lines(record.row)))


def _lines(row: Row) -> Iterator[list[Any]]:
    """One for each face, and one with no box for a page without any."""
    page = row["path"], row["page"], row["width"], row["height"]
    for face in row["faces"] or [NO_FACE]:
        points = [value for point in face["landmarks"] or [[None] * len(POINT_COLUMNS)] for value in point]
        yield [*page, *face["box"], face["score"], *points, row["error"], row.get("time")]


FORMAT = FileFormat("a row for each face", write)
