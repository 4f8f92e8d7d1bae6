"""Tasks for Label Studio, with the faces as predictions to correct."""

import base64
import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from facedet_torch.archive.exporters.base import FileFormat, Record, Records
from facedet_torch.errors import InputError
from facedet_torch.rows import Face, Row, json_line

SHOWN_BY_BROWSERS = {".jpg", ".jpeg", ".png"}
EMBEDDED_SIDE = 2000  # pixels


def write(records: Records, path: Path) -> None:
    with path.open("wb") as file:
        file.write(b"[\n")
        for index, task in enumerate(_tasks(records, path.parent)):
            file.write(b"," * bool(index) + json_line(task))
        file.write(b"]\n")


def _tasks(records: Records, folder: Path) -> Iterator[dict[str, Any]]:
    for record in records():
        row, source = record.row, record.source
        if row["error"]:
            continue
        name = (source.relative_to(folder) if source.is_relative_to(folder) else source).as_posix()
        data = {"image": _address(record, folder), "path": name, "page": row["page"]}
        boxes = [_rectangle(number, face, row) for number, face in enumerate(row["faces"], 1)]
        yield {"data": data, "predictions": [{"model_version": "facedet_torch", "result": boxes}]}


def _address(record: Record, folder: Path) -> str:
    """Label Studio serves files from below one folder. Any other picture, or one that no browser shows, is embedded."""
    source = record.source
    is_below = source.is_relative_to(folder)
    if not (is_below and source.suffix.lower() in SHOWN_BY_BROWSERS and not record.row["page"]):
        with suppress(InputError):  # it has gone since; its task then shows the address that fails
            return _embedded(record)
    name = source.relative_to(folder) if is_below else source
    return f"/data/local-files/?d={quote(name.as_posix(), errors='surrogateescape')}"


def _embedded(record: Record) -> str:
    from facedet_torch.images import read_pixels, to_pillow

    image = to_pillow(read_pixels(record.source, record.row["page"]))
    image.thumbnail((EMBEDDED_SIDE, EMBEDDED_SIDE))
    image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"


def _rectangle(number: int, face: Face, row: Row) -> dict[str, Any]:
    """In per cent of the picture's sides."""
    left, top, right, bottom = (100 * side / row[("width", "height")[n % 2]] for n, side in enumerate(face["box"]))
    place = {"x": left, "y": top, "width": right - left, "height": bottom - top, "rotation": 0}
    return {
        "id": f"face{number}",
        "from_name": "label",
        "to_name": "image",
        "type": "rectanglelabels",
        "original_width": row["width"],
        "original_height": row["height"],
        "score": face["score"],
        "value": place | {"rectanglelabels": ["face"]},
    }


FORMAT = FileFormat("tasks for Label Studio", write)
