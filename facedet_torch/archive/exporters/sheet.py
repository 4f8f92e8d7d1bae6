"""The contact sheet: errors, then each image's weakest face, most doubtful first, then the images with none."""

import itertools
import json
import math
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from PIL import Image

from facedet_torch.archive.exporters.base import FolderFormat, PictureFile, Record, Records, TextFile
from facedet_torch.archive.exporters.drawn import drawn
from facedet_torch.rows import Face, Row

if TYPE_CHECKING:
    from torch import Tensor

PER_PAGE = 200
THUMBNAIL = 240  # pixels
VIEW = 1280  # pixels along the longer side of the picture that a click opens
CONTEXT = 2  # a close-up's side over its face's
GROUPS = ("Could not be read", "With faces", "With no face")


def page(record: Record) -> Iterator[PictureFile]:
    row = record.row
    if row["error"]:
        return
    yield PictureFile(_view_name(record), partial(_whole, row=row, side=VIEW), VIEW)
    if not row["faces"]:
        yield PictureFile(_tile_name(record), partial(_whole, row=row, side=THUMBNAIL), THUMBNAIL)
        return
    face = row["faces"][_weakest(row)]
    page_side = max(row["width"], row["height"]) * THUMBNAIL / _close_up_side(face)
    yield PictureFile(_tile_name(record), partial(_close_up, row=row, face=face), page_side)


def summary(records: Records) -> Iterator[TextFile]:
    import jinja2

    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    template = templates.get_template("sheet.html")
    with closing(sqlite3.connect("")) as db:  # sorted on disk, so that any number of images is fine
        db.execute("CREATE TABLE sheet (kind INTEGER, score REAL, entry TEXT)")
        db.executemany("INSERT INTO sheet VALUES (?, ?, ?)", map(_entry, records()))
        counted = dict(db.execute("SELECT kind, count(*) FROM sheet GROUP BY kind"))
        counts = [counted.get(kind, 0) for kind in range(len(GROUPS))]
        groups = [(title, counts[kind], sum(counts[:kind]) // PER_PAGE + 1) for kind, title in enumerate(GROUPS)]
        pages = max(1, math.ceil(sum(counts) / PER_PAGE))
        ordered = db.execute("SELECT entry FROM sheet ORDER BY kind, score, rowid")
        for number in range(1, pages + 1):
            entries = [json.loads(entry) for (entry,) in itertools.islice(ordered, PER_PAGE)]
            html = template.render(number=number, pages=pages, groups=groups, entries=entries, name=_page_name)
            yield TextFile(_page_name(number), html.encode(errors="backslashreplace"))


def _entry(record: Record) -> tuple[int, float, str]:
    """Its index in GROUPS, its weakest score, and what the template shows of it."""
    row = record.row
    entry = {key: row[key] for key in ("path", "page", "error")} | {
        "summary": "error" if row["error"] else "no face",
        "original": record.source.as_uri(),
        "view": _view_name(record),
        "tile": _tile_name(record),
    }
    if row["error"] or not row["faces"]:
        return 0 if row["error"] else 2, 0, json.dumps(entry)
    number = _weakest(row)
    face = row["faces"][number]
    entry["summary"] = f"{face['score']:.2f} · face {number + 1} of {len(row['faces'])}"
    entry["box"] = " ".join(f"{side:.0f}" for side in face["box"])
    return 1, face["score"], json.dumps(entry)


def _weakest(row: Row) -> int:
    return min(range(len(row["faces"])), key=lambda number: row["faces"][number]["score"])


def _whole(pixels: "Tensor", row: Row, side: int) -> Image.Image:
    from facedet_torch.images import to_pillow

    image = to_pillow(pixels)
    image.thumbnail((side, side))
    return drawn(image, row["faces"], image.width / row["width"])


def _close_up(pixels: "Tensor", row: Row, face: Face) -> Image.Image:
    """With its box alone, since landmarks would hide what is to be judged."""
    from facedet_torch.images import to_pillow

    scale = pixels.shape[2] / row["width"]
    x1, y1, x2, y2 = face["box"]
    side = math.ceil(_close_up_side(face) * scale)
    left, top = round(((x1 + x2) * scale - side) / 2), round(((y1 + y2) * scale - side) / 2)
    visible = pixels[:, max(top, 0) : max(top + side, 1), max(left, 0) : max(left + side, 1)]
    square = to_pillow(visible).crop((min(left, 0), min(top, 0), min(left, 0) + side, min(top, 0) + side))
    square = square.resize((THUMBNAIL, THUMBNAIL), reducing_gap=2)
    return drawn(square, [face | {"landmarks": None}], scale * THUMBNAIL / side, (left / scale, top / scale))


def _close_up_side(face: Face) -> float:
    left, top, right, bottom = face["box"]
    return CONTEXT * max(right - left, bottom - top, 8)


def _tile_name(record: Record) -> str:
    return f"thumbnails/{record.name}{'-weakest' * bool(record.row['faces'])}.jpg"


def _view_name(record: Record) -> str:
    return f"thumbnails/{record.name}-view.jpg"


def _page_name(number: int) -> str:
    return "index.html" if number == 1 else f"page-{number}.html"


FORMAT = FolderFormat(
    "an HTML contact sheet, most doubtful first; open DIR/index.html", page, summary, reserved=(_page_name(1),)
)
