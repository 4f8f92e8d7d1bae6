"""Edited rows or corrected labels, in a scratch journal from which `exporting` makes the outputs.

What was written is recorded apart from it: in the state of the rows' own job if there is one, so that each command
knows the other's exports, and else in a file of its own beside the source.
"""

import hashlib
import itertools
import json
import math
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from facedet_torch.archive.inputs import absolute
from facedet_torch.archive.journal import FORMAT, WRITTEN, File, Journal, rest_of, state_error
from facedet_torch.archive.naming import export_name
from facedet_torch.archive.whereabouts import likeliest
from facedet_torch.edited import holds_rows, read_rows, without_stray_landmarks
from facedet_torch.errors import InputError
from facedet_torch.files import fingerprint, stamp_of
from facedet_torch.rows import Face, Row, make_row

if TYPE_CHECKING:
    from facedet_torch.structures import Sample

TELLING_ROWS = 1000  # from which it is judged where the pictures lie
LABELLED_SCORE = 1.0  # of a face that has none


class Scanned(NamedTuple):
    """What a job's state knows of a file."""

    id: int
    absolute: bytes
    stamp: str
    fingerprint: str | None
    export_name: str


@dataclass
class Source:
    path: Path
    threshold: float | None
    images: Path | None
    classes: Sequence[str]

    def __post_init__(self) -> None:
        if not self.path.exists():
            raise InputError(f"no file or folder at {self.path}")
        if self.images and not self.images.is_dir():
            raise InputError(f"--images: no folder at {self.images}")
        self.real = Path(os.path.realpath(self.path))
        self.state = Path(f"{self.real}.state")
        self.ledger = self.state if self.settings else Path(f"{self.real}.exports.state")
        self.is_corrected = not self.settings  # or once a row is found to differ from its job's

    @property
    def files(self) -> list[Path]:
        """That no output may replace."""
        return [self.ledger, *[self.real] * self.real.is_file()]

    @cached_property
    def settings(self) -> dict[str, Any] | None:
        """Those of the job that made the rows. None without a state that can be written, and is of today's format."""
        if not (self.state.is_file() and _can_write(self.state)):
            return None
        try:
            with closing(sqlite3.connect(self.state, timeout=0)) as state:
                if state.execute("PRAGMA user_version").fetchone() != (FORMAT,):
                    return None
                return json.loads(state.execute("SELECT settings FROM job").fetchone()[0] or "null")
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise InputError(f"{self.path} is in use by another run; wait for it") from None
            return None  # the rows are enough

    @contextmanager
    def as_journal(self, scratch: Path, remembers: bool) -> Iterator[Journal]:
        """`remembers` tells whether any output needs a record of what was written."""
        if self.settings and self.threshold is not None and self.threshold < self.settings["threshold"] - 1e-6:
            raise InputError(
                f"{self.path} holds only the faces above {self.settings['threshold']:.6g}; "
                "for a lower --threshold, detect again"
            )
        with Journal(scratch / "rows.jsonl", self.settings or {"source": str(self.real)}) as journal:
            if self.settings or (remembers and _can_write(self.ledger)):
                self._attach_ledger(journal)
            for where, picture, row in self._rows(journal) if holds_rows(self.path) else self._labels():
                _add(journal, where, picture, self._finished(row, picture, where))
            for file in journal.files():
                self._name_exports(journal, file)
            journal.db.commit()
            yield journal

    def _attach_ledger(self, journal: Journal) -> None:
        """SQLite looks for a table in an attached file once the main one lacks it."""
        try:
            journal.db.execute("ATTACH ? AS ledger", [os.fsencode(self.ledger)])
            journal.db.executescript(f"""
                PRAGMA ledger.journal_mode = WAL; PRAGMA ledger.synchronous = NORMAL;
                BEGIN EXCLUSIVE; CREATE TABLE IF NOT EXISTS ledger.{WRITTEN}; DROP TABLE main.written; COMMIT;""")
        except sqlite3.DatabaseError as error:
            raise state_error(self.path, self.ledger, error) from None

    def _rows(self, journal: Journal) -> Iterator[tuple[str, str, Row]]:
        """Each with the words for its place, and its picture's absolute path."""
        paths = [row["path"] for _, row in itertools.islice(read_rows(self.path), TELLING_ROWS)]
        whereabouts = likeliest(paths, self.real, self.images)
        for where, row in read_rows(self.path):
            picture = whereabouts.of(row["path"])
            scanned = self._scanned(journal, row["path"])
            query = "SELECT 1 FROM ledger.rows WHERE file = ? AND page = ? AND rest = ?"
            if not self.is_corrected:
                self.is_corrected = not (scanned and journal.one(query, scanned.id, row["page"], rest_of(row)))
            if self.images:
                row["path"] = _shown(picture)
            elif scanned and not os.path.isfile(picture):  # noqa: PTH113
                picture = os.fsdecode(scanned.absolute)
            yield where, picture, row

    def _scanned(self, journal: Journal, shown: str) -> Scanned | None:
        query = """SELECT id, absolute, stamp, fingerprint, export_name FROM ledger.files
            WHERE shown = ? AND EXISTS (SELECT 1 FROM ledger.rows WHERE file = id)"""
        found = journal.one(query, os.fsencode(shown)) if self.settings else None
        return found and Scanned(*found)

    def _labels(self) -> Iterator[tuple[str, str, Row]]:
        from facedet_torch.data import open_dataset  # with torch, which rows do not need

        options = {key: value for key in ("images", "classes") if (value := getattr(self, key))}
        for sample in open_dataset(self.path, **options).samples:
            if not isinstance(sample.image, Path):
                raise InputError(f"{sample.name} is no picture file of its own, so it cannot be exported")
            picture = absolute(str(sample.image))
            row = make_row(_shown(picture), sample.page, None, _faces_of(sample))
            if sample.time is not None:
                row["time"] = sample.time
            yield f"{self.path}, {sample.name}", picture, row

    def _finished(self, row: Row, picture: str, where: str) -> Row:
        """With its size, and only the faces that pass."""
        if not row["width"] and (row["faces"] or not row["error"]):
            from facedet_torch.images import read_size

            row["width"], row["height"] = read_size(picture, row["page"])
        faces = []
        for face in row["faces"]:
            left, top, right, bottom = face["box"]
            if not (left <= right and top <= bottom):
                raise InputError(f"{where}: a box is x1, y1, x2, y2, and {face['box']} ends before it starts")
            if face["score"] is None and (left == right or top == bottom):
                raise InputError(f"{where}: the box {face['box']} has no area")
            if max(face["box"]) <= 1 < min(row["width"], row["height"]) and face["score"] is None:
                raise InputError(f"{where}: {face['box']} is in shares of the image; give it in pixels")
            if right < 0 or bottom < 0 or left > row["width"] or top > row["height"]:
                raise InputError(f"{where}: {face['box']} lies outside the picture, {row['width']}×{row['height']}")
            if face["score"] is None:
                faces.append(face | {"score": LABELLED_SCORE})
            elif self.threshold is None or face["score"] > self.threshold:
                faces.append(face)
        return row | {"faces": [without_stray_landmarks(face, row["width"], row["height"]) for face in faces]}

    def _name_exports(self, journal: Journal, file: File) -> None:
        """A file keeps the names of its job's exports while its rows are the job's. Any change gives new ones."""
        scanned = self._scanned(journal, file.shown)
        digest = _digest(journal, "main", file.id)
        if scanned and digest == _digest(journal, "ledger", scanned.id):
            name = scanned.export_name
        else:
            name = export_name(file.absolute, file.shown, digest)
        stamp = scanned.stamp if scanned and not _is_same(file.absolute, scanned) else None
        journal.db.execute("UPDATE main.files SET export_name = ?, stamp = ? WHERE id = ?", [name, stamp, file.id])


def _shown(picture: str) -> str:
    return str(Path(picture).relative_to(Path.cwd())) if Path(picture).is_relative_to(Path.cwd()) else picture


def _can_write(path: Path) -> bool:
    return os.access(path.parent, os.W_OK) and (not path.exists() or os.access(path, os.W_OK))


def _is_same(picture: str, scanned: Scanned) -> bool:
    """A copy has another time."""
    if not os.path.isfile(picture):  # noqa: PTH113
        return False
    return stamp_of(Path(picture).stat()) == scanned.stamp or fingerprint(picture) == scanned.fingerprint


def _add(journal: Journal, where: str, picture: str, row: Row) -> None:
    db = journal.db
    query = "INSERT OR IGNORE INTO main.files (shown, absolute) VALUES (?, ?)"
    db.execute(query, [os.fsencode(row["path"]), os.fsencode(picture)])
    (file,) = journal.one("UPDATE main.files SET turn = id WHERE absolute = ? RETURNING id", os.fsencode(picture))
    try:
        journal.add(file, row)
    except sqlite3.IntegrityError:
        raise InputError(f"{where}: a second row for {row['path']}; put all its faces in one") from None


def _digest(journal: Journal, database: str, file: int) -> str:
    digest = hashlib.sha256()
    for (rest,) in journal.db.execute(f"SELECT rest FROM {database}.rows WHERE file = ? ORDER BY page", [file]):
        digest.update(rest)
    return digest.hexdigest()


def _faces_of(sample: "Sample") -> list[Face]:
    """Without the ignored ones. Where only points are labelled, the box is the face window."""
    import torch

    from facedet_torch.structures import Detections

    reach = sample.sizes[:, None] / 2
    boxes = torch.where(
        sample.boxes.isnan(), torch.cat([sample.centres - reach, sample.centres + reach], 1), sample.boxes
    )
    scores = sample.extras.get("scores", torch.full((len(sample),), math.nan))
    faces = Detections(boxes, scores, sample.landmarks)[~sample.ignored].to_dicts()
    return [face | {"score": None} if math.isnan(face["score"]) else face for face in faces]
