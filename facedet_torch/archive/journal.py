"""The JSON Lines output, and the SQLite file beside it that makes a job resumable.

The state holds every row, and the output is a copy: the rows by their file's turn, then by page. Rows are committed
before they are appended, so the output is always a prefix of that copy. Where rows must go or change their path, the
state first notes the output's checksum, and the output is then written anew. An output that is neither a prefix nor
the one noted has been edited, and is left alone.
"""

import hashlib
import json
import os
import shutil
import sqlite3
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from facedet_torch.archive import upgrade
from facedet_torch.errors import InputError
from facedet_torch.files import checksum, replacing
from facedet_torch.rows import Row, json_line, line_start

FORMAT = 2
WRITTEN = "written (name BLOB, folder BLOB, mark TEXT, export_name TEXT, PRIMARY KEY (name, folder, mark))"
# Paths are bytes, since a file's name need not be valid text. A row's `rest` is its line after the path.
SCHEMA = (
    "CREATE TABLE job (settings TEXT, replaced TEXT)",
    "INSERT INTO job VALUES (NULL, NULL)",
    """CREATE TABLE files (
        id INTEGER PRIMARY KEY, turn INTEGER UNIQUE, shown BLOB, absolute BLOB UNIQUE, nearby BLOB,
        stamp TEXT, touched INTEGER, fingerprint TEXT, export_name TEXT, finished INTEGER DEFAULT 0)""",
    "CREATE INDEX files_by_shown ON files (shown)",
    "CREATE TABLE rows (file INTEGER, page INTEGER, faces INTEGER, failed INTEGER, rest BLOB, UNIQUE (file, page))",
    "CREATE INDEX failed_rows ON rows (file, page) WHERE failed",
    f"CREATE TABLE {WRITTEN}",
)
CHUNK = 500  # rows in memory at a time
LAST = 2**62  # a turn after all others

Echo = Callable[[Row], None]


class Position(NamedTuple):
    """Of a row in the output."""

    turn: int
    page: int


class File(NamedTuple):
    """A file that has rows."""

    id: int
    shown: str
    absolute: str
    stamp: str | None  # None if any version of it will do
    export_name: str  # `folder/stem-code`, which its exports start with


class Totals(NamedTuple):
    files: int
    images: int
    faces: int
    errors: int


class Journal:
    """A context manager, which holds the job's lock."""

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        self.path = Path(os.path.realpath(path))
        self.state = self.path.with_name(f"{self.path.name}.state")
        self.settings = settings
        self.digest = hashlib.sha256(json.dumps(settings).encode()).hexdigest()
        self.published = Position(0, -1)  # the output's last row
        self.rearranged = False  # whether the output must be written anew
        self.notice: str | None = None  # for the user
        self.lock = threading.Lock()  # for threads that export
        self._first_unfinished = 0  # the turn that the output has to wait for

    def __enter__(self) -> "Journal":
        is_resumable = self.path.is_file() and (self.state.exists() or not self.path.stat().st_size)
        if self.path.exists() and not is_resumable:
            raise InputError(
                f"{self.path} exists, and has no {self.state.name} to resume from; choose another --out, or move it"
            )
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.db = sqlite3.connect(self.state, timeout=0, check_same_thread=False)
        try:
            self._open_state()
            self._check_settings()
            self._check_output()
            self.db.execute("CREATE TEMP TABLE queue (turn INTEGER PRIMARY KEY, file INTEGER, error TEXT)")
            self.db.commit()
        except BaseException:
            self.db.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.db.close()

    def one(self, query: str, *values: Any) -> Any:
        """A query's first row, or None."""
        return self.db.execute(query, values).fetchone()

    def identify(self, file: int, fingerprint: str | None) -> None:
        self.db.execute("UPDATE files SET fingerprint = ? WHERE id = ?", [fingerprint, file])

    def add(self, file: int, row: Row) -> None:
        values = file, row["page"], len(row["faces"]), row["error"] is not None, rest_of(row)
        self.db.execute("INSERT INTO rows VALUES (?, ?, ?, ?, ?)", values)

    def finish(self, file: int) -> None:
        self.db.execute("UPDATE files SET finished = 1 WHERE id = ?", [file])

    def save(self, echo: Echo | None = None) -> None:
        """Commit, and bring the output up to the first queued file that is unfinished. `echo` gets each new row."""
        query = "SELECT queue.turn FROM queue JOIN files ON id = file WHERE queue.turn >= ? AND NOT finished LIMIT 1"
        (self._first_unfinished,) = self.one(query, self._first_unfinished) or (LAST,)
        if self.rearranged:
            self._rewrite()
        self.db.commit()
        with self.path.open("ab") as output:
            self._publish(output, echo)

    def totals(self) -> Totals:
        query = "SELECT count(DISTINCT file), total(NOT failed), total(faces), total(failed) FROM rows"
        return Totals(*map(int, self.one(query)))

    def errors(self, limit: int) -> list[Row]:
        query = "SELECT shown, rest FROM rows JOIN files ON id = file WHERE failed ORDER BY turn, page LIMIT ?"
        return [json.loads(_line(shown, rest)) for shown, rest in self.db.execute(query, [limit])]

    def files(self) -> Iterator[File]:
        query = """SELECT turn, id, shown, absolute, stamp, export_name FROM files
            WHERE turn > ? AND EXISTS (SELECT 1 FROM rows WHERE file = id) ORDER BY turn LIMIT ?"""
        for _, number, shown, absolute, stamp, export_name in self.in_chunks(query):
            yield File(number, os.fsdecode(shown), os.fsdecode(absolute), stamp, export_name)

    def rows(self, file: File) -> Iterator[Row]:
        query = "SELECT page, rest FROM rows WHERE file = ? AND page > ? ORDER BY page LIMIT ?"
        for _, rest in self.in_chunks(query, file.id):
            yield {"path": file.shown} | json.loads(b"{" + rest)

    def in_chunks(self, query: str, *values: Any) -> Iterator[Any]:
        """A query's rows, with no cursor left open. Its last two values are the first column's bound and a limit."""
        last = -1
        while True:
            with self.lock:
                chunk = self.db.execute(query, [*values, last, CHUNK]).fetchall()
            yield from chunk
            if len(chunk) < CHUNK:
                return
            last = chunk[-1][0]

    def _lines(self, after: Position, last_turn: int = LAST) -> Iterator[tuple[Position, bytes]]:
        query = """SELECT turn, page, shown, rest FROM files CROSS JOIN rows ON file = id
            WHERE turn BETWEEN ?1 AND ?3 AND page > iif(turn = ?1, ?2, -1) ORDER BY turn, page"""
        for turn, page, shown, rest in self.db.execute(query, [*after, last_turn]):
            yield Position(turn, page), _line(shown, rest)

    def _publish(self, output: BinaryIO, echo: Echo | None = None) -> None:
        for position, line in self._lines(self.published, self._first_unfinished):
            output.write(line)
            self.published = position
            if echo:
                echo(json.loads(line))
        output.flush()
        os.fsync(output.fileno())

    def _rewrite(self) -> None:
        self.db.execute("UPDATE job SET replaced = ?", [checksum(self.path)])
        self.db.commit()
        self.published = Position(0, -1)
        with replacing(self.path) as partial, partial.open("wb") as output:
            self._publish(output)
            shutil.copymode(self.path, partial)
        self.db.execute("UPDATE job SET replaced = NULL")
        self.rearranged = False

    def _open_state(self) -> None:
        """SQLite's lock lasts until the process ends, however it ends. A transaction is left open."""
        try:
            self.db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
            (version,) = self.one("PRAGMA user_version")
            if version > FORMAT or (not version and self.one("SELECT 1 FROM sqlite_master")):
                raise InputError(
                    f"{self.state} is from a newer facedet_torch or another program; upgrade, or choose another --out"
                )
            self.db.executescript("PRAGMA journal_mode = WAL; BEGIN;")
            if version < FORMAT:
                for statement in (*SCHEMA, f"PRAGMA user_version = {FORMAT}"):
                    self.db.execute(statement)
            if version == 1:
                upgrade.from_format_1(self.db, self.path, self.settings)
                self.notice = upgrade.NOTICE if self.path.exists() else None
        except sqlite3.DatabaseError as error:
            raise state_error(self.path, self.state, error) from None

    def _check_settings(self) -> None:
        earlier = json.loads(self.one("SELECT settings FROM job")[0] or "{}")
        changes = [
            f"{key} {earlier.get(key)}, not {now}" for key, now in self.settings.items() if earlier.get(key) != now
        ]
        if changes and self.path.exists() and self.path.stat().st_size:
            raise InputError(
                f"{self.path} was made with {' and '.join(changes)}; repeat those settings, or choose another --out"
            )
        if changes or not self.path.exists():
            # The files stay listed, so that their exports count as outdated only once they are scanned again.
            self.db.execute("DELETE FROM rows")
            self.db.execute("UPDATE files SET finished = 0, turn = NULL")
            self.db.execute("UPDATE job SET settings = ?, replaced = NULL", [json.dumps(self.settings)])
            self.db.commit()
            self.path.touch()

    def _check_output(self) -> None:
        """Find the last whole row, and cut off what a kill has left of the next."""
        if (replaced := self.one("SELECT replaced FROM job")[0]) and replaced == checksum(self.path):
            self.published = Position(LAST, 0)
            self.rearranged = True
            return
        whole, expected = 0, b""
        with self.path.open("r+b") as output:
            for position, line in self._lines(self.published):
                if output.read(len(line)) != line:
                    expected = line
                    break
                whole = whole + len(line)
                self.published = position
            output.seek(whole)
            if rest := output.read(len(expected) + 2**20):
                if not _is_stump(rest, expected):
                    raise InputError(
                        f"{self.path} has been edited; `facedet export` makes the outputs from it. "
                        "To detect again, choose another --out"
                    )
                output.truncate(whole)


def state_error(path: Path, state: Path, error: sqlite3.DatabaseError) -> InputError:
    if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
        return InputError(f"{path} is in use by another run; wait for it, or choose another --out")
    return InputError(f"cannot use {state}: {error}; free some space, or choose another --out")


def rest_of(row: Row) -> bytes:
    return json_line({key: value for key, value in row.items() if key != "path"})[1:]


def _line(shown: bytes, rest: bytes) -> bytes:
    return line_start(os.fsdecode(shown)) + rest


def _is_stump(rest: bytes, expected: bytes) -> bool:
    """A kill leaves the start of a line, and a power cut may leave zeros."""
    is_unfinished_line = b"\n" not in rest and not rest.rstrip().endswith(b"}")
    return expected.startswith(rest.rstrip(b"\0")) or is_unfinished_line or bytes(8) in rest
