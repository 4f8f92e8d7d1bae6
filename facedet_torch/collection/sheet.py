"""The contact sheet: pages of thumbnails, sorted by doubt on disk, so that any number of images is fine."""

import itertools
import json
import math
from collections.abc import Iterator
from pathlib import Path

from facedet_torch.collection.journal import Journal
from facedet_torch.collection.outputs import Outputs, name_for

PER_PAGE = 200
GROUPS = ("Could not be read", "With faces", "With no face")


def page_name(number: int) -> str:
    return "index.html" if number == 1 else f"page-{number}.html"


def export_sheet(journal: Journal, outputs: Outputs, folder: Path) -> None:
    """Errors, then images by their weakest face, then those with none."""
    import jinja2

    db = journal.db
    db.executescript("DROP TABLE IF EXISTS temp.sheet; CREATE TEMP TABLE sheet (kind INTEGER, score REAL, entry TEXT)")
    db.executemany("INSERT INTO sheet VALUES (?, ?, ?)", _entries(journal))
    counts = [
        db.execute("SELECT count(*) FROM sheet WHERE kind = ?", [kind]).fetchone()[0] for kind in range(len(GROUPS))
    ]
    groups = [(title, counts[kind], sum(counts[:kind]) // PER_PAGE + 1) for kind, title in enumerate(GROUPS)]
    template = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True).get_template(
        "sheet.html"
    )
    pages = max(1, math.ceil(sum(counts) / PER_PAGE))
    ordered = db.execute("SELECT entry FROM sheet ORDER BY kind, score, rowid")
    for number in range(1, pages + 1):
        entries = [json.loads(entry) for (entry,) in itertools.islice(ordered, PER_PAGE)]
        with outputs.writing(folder / page_name(number)) as path:
            page = template.render(number=number, pages=pages, groups=groups, entries=entries, name=page_name)
            path.write_text(page, encoding="utf-8", errors="backslashreplace")


def _entries(journal: Journal) -> Iterator[tuple[int, float, str]]:
    for item, rows in journal.files():
        for row in rows:
            scores = [face["score"] for face in row["faces"]]
            summary = f"{len(scores)} face{'s' * (len(scores) != 1)}" + (
                f", weakest {min(scores):.2f}" if scores else ""
            )
            entry = {key: row[key] for key in ("path", "page", "error")} | {
                "summary": "error" if row["error"] else summary
            }
            entry |= {
                "link": Path(item.absolute).as_uri(),
                "thumbnail": f"thumbnails/{name_for(journal, item, row['page'])}.jpg",
            }
            yield 0 if row["error"] else 1 if scores else 2, min(scores, default=0), json.dumps(entry)
