"""Taking over a job whose state has format 1.

That state lists each finished file with the length and checksum of its rows, which are in the output alone.
"""

import hashlib
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from facedet_torch.archive.naming import export_name
from facedet_torch.rows import RAW_SUFFIXES, line_start

DEFAULT_MAX_FACES = 5000  # in format 1
NOTICE = (
    "This job was begun by 0.1.0, which misread deep colour, TIFFs with thumbnails and some other files. "
    "Its rows are kept; CHANGELOG.md says how to have such files scanned again."
)


def from_format_1(db: sqlite3.Connection, output: Path, settings: dict[str, Any]) -> None:
    """Fill the new tables and drop the old, within the caller's transaction. `settings` are those of this run."""
    (stored,) = db.execute("SELECT json FROM settings").fetchone() or ("{}",)
    earlier = json.loads(stored)
    lifts_limit = earlier.get("max_faces") == DEFAULT_MAX_FACES and settings.get("max_faces") is None
    if lifts_limit:
        earlier["max_faces"] = None
    db.execute("UPDATE job SET settings = ?", [json.dumps(earlier)])
    _take_files(db, hashlib.sha256(stored.encode()).hexdigest())
    if output.exists():
        _take_rows(db, output)
    if lifts_limit:  # a file that the limit may have cut counts as changed
        db.execute(
            "UPDATE files SET stamp = '' WHERE id IN (SELECT file FROM rows WHERE faces = ?)", [DEFAULT_MAX_FACES]
        )
    for suffix in RAW_SUFFIXES:  # their rows are those of their previews
        db.execute("UPDATE files SET stamp = '' WHERE CAST(absolute AS TEXT) LIKE ?", [f"%{suffix}"])
    db.executemany("INSERT OR IGNORE INTO written VALUES (?, ?, ?, ?)", _exports(db))
    for table in ("settings", "done", "exports", "codes"):
        db.execute(f"DROP TABLE {table}")
    Path(f"{output}.state-reading").unlink(missing_ok=True)


def _take_files(db: sqlite3.Connection, digest: str) -> None:
    db.execute("CREATE TEMP TABLE codes (code TEXT PRIMARY KEY, export_name TEXT)")
    for number, shown, absolute, nearby, stamp in db.execute("SELECT rowid, shown, absolute, nearby, stamp FROM done"):
        name = export_name(os.fsdecode(absolute), os.fsdecode(shown), stamp, digest)
        values = number, number, shown, absolute, nearby, stamp, name
        db.execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, NULL, NULL, ?, 0)", values)
        db.execute("INSERT OR IGNORE INTO codes VALUES (?, ?)", [name.rpartition("-")[2], name])


def _take_rows(db: sqlite3.Connection, output: Path) -> None:
    """Those that are whole, and the whole lines of a file that a kill has cut. The journal judges what follows."""
    query = "SELECT rowid, shown, length, checksum, stale, pages + errors FROM done ORDER BY rowid"
    with output.open("rb") as file:
        for number, shown, length, checksum, stale, count in db.execute(query):
            text = file.read(length)
            is_whole = len(text) == length and zlib.crc32(text) == checksum
            if stale and not is_whole:  # dropped already, just before a kill
                file.seek(-len(text), os.SEEK_CUR)
                continue
            start = line_start(os.fsdecode(shown))
            lines = text.partition(b"\0")[0].split(b"\n")[:-1]
            is_cut = len(lines) < count and all(line.startswith(start) for line in lines)
            for line in lines if is_whole or is_cut else ():
                row = json.loads(line)
                values = number, row["page"], len(row["faces"]), row["error"] is not None, line[len(start) :] + b"\n"
                db.execute("INSERT INTO rows VALUES (?, ?, ?, ?, ?)", values)
            if not is_whole:
                return
            db.execute("UPDATE files SET finished = 1 WHERE id = ?", [number])


def _exports(db: sqlite3.Connection) -> Iterator[tuple[bytes, bytes, str, str | None]]:
    """They were known by their whole path, and are now known by their place in their folder."""
    query = "SELECT absolute, stamp, source, export_name FROM exports LEFT JOIN codes ON code = source"
    for absolute, stamp, source, name in db.execute(query):
        path = Path(os.fsdecode(absolute))
        folder = path.parent.name if source else ""
        if source and path.stem.rpartition(source)[2].rstrip("0123456789") in ("", "-page") and path.suffix == ".jpg":
            folder = f"thumbnails/{folder}"
        yield os.fsencode(path.name), os.fsencode(folder), stamp, name
