"""The contact sheet: errors, then images by their weakest face, then those with none."""

import itertools
import json
import math
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from PIL import Image

from facedet_torch.archive.exporters.base import FolderFormat, PictureFile, Record, Records, TextFile
from facedet_torch.archive.exporters.drawn import drawn
from facedet_torch.rows import Row

PER_PAGE = 200
THUMBNAIL = 240  # pixels
GROUPS = ("Could not be read", "With faces", "With no face")


def page(record: Record) -> Iterator[PictureFile]:
    if not record.row["error"]:
        yield PictureFile(_thumbnail_name(record), partial(_thumbnail, row=record.row), THUMBNAIL)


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
    scores = [face["score"] for face in row["faces"]]
    caption = f"{len(scores)} face{'s' * (len(scores) != 1)}"
    if scores:
        caption += f", weakest {min(scores):.2f}"
    entry = {key: row[key] for key in ("path", "page", "error")} | {
        "summary": "error" if row["error"] else caption,
        "link": record.source.as_uri(),
        "thumbnail": _thumbnail_name(record),
    }
    kind = 0 if row["error"] else 1 if scores else 2
    return kind, min(scores, default=0), json.dumps(entry)


def _thumbnail(image: Image.Image, row: Row) -> Image.Image:
    scale = min(1, THUMBNAIL / max(image.size))
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return drawn(image.resize(size, reducing_gap=2), row)


def _thumbnail_name(record: Record) -> str:
    return f"thumbnails/{record.name}.jpg"


def _page_name(number: int) -> str:
    return "index.html" if number == 1 else f"page-{number}.html"


FORMAT = FolderFormat(
    "an HTML contact sheet, most doubtful first; open DIR/index.html", page, summary, reserved=(_page_name(1),)
)
