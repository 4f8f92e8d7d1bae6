"""The JSON Lines output, and the SQLite file beside it that makes a job resumable.

The state lists, in order, each finished file with the length and checksum of its rows. It is committed
before the rows are appended, so the output is always a prefix of what the state describes. Opening a
journal checks one against the other, forgets files whose rows are not whole, and cuts off the stump.
"""

import hashlib
import itertools
import json
import os
import shutil
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from facedet_torch.collection.inputs import Input, is_excluded
from facedet_torch.errors import InputError
from facedet_torch.records import Row, json_line

FORMAT = 1
SCHEMA = """
CREATE TABLE IF NOT EXISTS settings (json TEXT);
CREATE TABLE IF NOT EXISTS done (
    shown BLOB, absolute BLOB, nearby BLOB, stamp TEXT, length INTEGER, checksum INTEGER,
    pages INTEGER, faces INTEGER, errors INTEGER, stale INTEGER DEFAULT 0);
CREATE INDEX IF NOT EXISTS by_shown ON done (shown);
CREATE INDEX IF NOT EXISTS by_absolute ON done (absolute);
CREATE TABLE IF NOT EXISTS exports (absolute BLOB, stamp TEXT, source BLOB, PRIMARY KEY (absolute, stamp));
CREATE TEMP TABLE todo (shown BLOB, absolute BLOB UNIQUE, stamp TEXT, error TEXT);
"""
COMMIT_SECONDS = 0.25


class Journal:
    """A context manager. Paths are stored as bytes, since a file's name need not be valid text."""

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        self.path, self.settings = Path(os.path.realpath(path)), settings
        self.state = self.path.with_name(f"{self.path.name}.state")
        self.digest = hashlib.sha256(json.dumps(settings).encode()).hexdigest()
        self._waiting: list[bytes] = []
        self._committed = 0.0

    def __enter__(self) -> "Journal":
        if self.path.exists() and not (self.path.is_file() and (self.state.exists() or not self.path.stat().st_size)):
            raise InputError(
                f"{self.path} exists, and has no {self.state.name} to resume from; choose another --out, or move it"
            )
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.db = sqlite3.connect(self.state, timeout=0, check_same_thread=False)
        try:
            self._lock()
            self._check_settings()
            self._reconcile()
        except BaseException:
            self.db.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.db.close()

    def plan(self, inputs: Iterable[Input], exclude: Sequence[str] = ()) -> int:
        """Queue the files that are new, changed or failed last time, drop their old rows, and count them."""
        own = {f"{self.state}{suffix}" for suffix in ("", "-wal", "-journal", "-reading")} | {str(self.path)}
        for item in inputs:
            absolute = os.fsencode(item.absolute)
            if item.absolute in own or self._one("SELECT 1 FROM exports WHERE absolute = ?", absolute):
                continue
            shown = self._follow_move(item)
            if earlier := self._one("SELECT rowid, stamp, pages, errors FROM done WHERE absolute = ?", absolute):
                rowid, stamp, pages, errors = earlier
                # A disk that has gone missing must not cost the rows that were read from it.
                if (stamp == item.stamp and not errors) or (item.error and pages):
                    continue
                self.db.execute("UPDATE done SET stale = 1 WHERE rowid = ?", [rowid])
            self.db.execute("INSERT OR IGNORE INTO todo VALUES (?, ?, ?, ?)", [shown, absolute, item.stamp, item.error])
        for rowid, name in self.db.execute("SELECT rowid, absolute FROM done WHERE NOT pages AND NOT stale").fetchall():
            path = Path(os.fsdecode(name))  # an error that no longer applies must not fail every later run
            if (
                not os.path.lexists(path)
                or (path.is_dir() and os.access(path, os.R_OK))
                or is_excluded(path.name, exclude)
            ):
                self.db.execute("UPDATE done SET stale = 1 WHERE rowid = ?", [rowid])
        self.db.commit()
        self._drop_stale_rows()
        return self._one("SELECT count(*) FROM todo")[0]

    def _follow_move(self, item: Input) -> bytes:
        """The name for a file's rows. Its own may be taken, by itself before a move or by another file."""
        shown, absolute = os.fsencode(item.shown), os.fsencode(item.absolute)
        namesake = self._one("SELECT rowid, absolute, nearby, stamp FROM done WHERE shown = ?", shown)
        if not namesake or namesake[1] == absolute:
            return shown
        rowid, before, nearby, stamp = namesake
        is_same = nearby == self._nearby(item) or (stamp == item.stamp and not os.path.lexists(before))
        if not is_same or self._one("SELECT 1 FROM done WHERE absolute = ?", absolute):
            return absolute
        self.db.execute(
            "UPDATE done SET absolute = ?, nearby = ? WHERE rowid = ?", [absolute, self._nearby(item), rowid]
        )
        return shown

    def _nearby(self, item: Input) -> bytes:
        """The same after the files and the output have been moved or copied together."""
        return os.fsencode(item.absolute.removeprefix(f"{self.path.parent}{os.sep}"))

    def _one(self, query: str, *values: Any) -> Any:
        return self.db.execute(query, values).fetchone()

    def pending(self) -> Iterator[Input]:
        last = 0
        while batch := self.db.execute("SELECT rowid, * FROM todo WHERE rowid > ? LIMIT 1000", [last]).fetchall():
            last = batch[-1][0]
            yield from (Input(os.fsdecode(shown), os.fsdecode(absolute), *rest) for _, shown, absolute, *rest in batch)

    def add(self, item: Input, rows: list[Row]) -> None:
        text = b"".join(map(json_line, rows))
        errors = sum(row["error"] is not None for row in rows)
        counts = len(rows) - errors, sum(len(row["faces"]) for row in rows), errors
        entry = (os.fsencode(item.shown), os.fsencode(item.absolute), self._nearby(item), item.stamp)
        self.db.execute(
            "INSERT INTO done VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0)", [*entry, len(text), zlib.crc32(text), *counts]
        )
        self._waiting.append(text)
        if time.monotonic() - self._committed > COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        waiting, self._waiting = self._waiting, []
        self.db.commit()
        with self.path.open("ab") as file:
            file.writelines(waiting)
            file.flush()
            os.fsync(file.fileno())
        self._committed = time.monotonic()

    def version_of(self, item: Input) -> str:
        """A code that differs between files, between a file's versions, and between settings."""
        return hashlib.sha256(os.fsencode(f"{item.shown}\0{item.stamp}\0{self.digest}")).hexdigest()[:12]

    def errors(self, limit: int) -> list[Row]:
        rows = (row for _, rows in self.files(only_failed=True) for row in rows if row["error"])
        return list(itertools.islice(rows, limit))

    def totals(self) -> tuple[int, int, int, int]:
        """Files, images read, faces and errors."""
        return tuple(
            map(int, self.db.execute("SELECT count(*), total(pages), total(faces), total(errors) FROM done").fetchone())
        )  # type: ignore[return-value]

    def files(self, only_failed: bool = False) -> Iterator[tuple[Input, list[Row]]]:
        query = "SELECT shown, absolute, stamp, length, errors FROM done ORDER BY rowid"
        with self.path.open("rb") as file:
            for shown, absolute, stamp, length, errors in self.db.execute(query):
                lines = file.read(length).splitlines()
                if errors or not only_failed:
                    yield Input(os.fsdecode(shown), os.fsdecode(absolute), stamp), list(map(json.loads, lines))

    def _lock(self) -> None:
        """SQLite's lock lasts until the process ends, however it ends."""
        try:
            self.db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
            version, tables = (
                self.db.execute(query).fetchone()[0]
                for query in ("PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
            )
            if version > FORMAT or (tables and not version):
                raise InputError(
                    f"{self.state} is from a newer facedet_torch or another program; upgrade, or choose another --out"
                )
            self.db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA user_version = {FORMAT}; {SCHEMA}")
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise InputError(
                    f"{self.path} is in use by another run; wait for it, or choose another --out"
                ) from None
            raise InputError(f"cannot use {self.state}: {error}; free some space, or choose another --out") from None

    def _check_settings(self) -> None:
        stored = self.db.execute("SELECT json FROM settings").fetchone()
        if stored and self.path.exists() and self.path.stat().st_size:
            earlier = json.loads(stored[0])
            if changed := [
                f"{key} {earlier.get(key)}, not {value}"
                for key, value in self.settings.items()
                if earlier.get(key) != value
            ]:
                raise InputError(
                    f"{self.path} was made with {' and '.join(changed)}; repeat those settings, or choose another --out"
                )
            return
        self.db.execute("DELETE FROM settings")
        self.db.execute("INSERT INTO settings VALUES (?)", [json.dumps(self.settings)])
        self.db.commit()
        self.path.touch()

    def _reconcile(self) -> None:
        whole, absent, torn = 0, [], b""
        with self.path.open("r+b") as file:
            for rowid, length, checksum, stale in self.db.execute(
                "SELECT rowid, length, checksum, stale FROM done ORDER BY rowid"
            ):
                text = file.read(length)
                if len(text) == length and zlib.crc32(text) == checksum:
                    whole += length
                elif stale:  # dropped already, just before a kill
                    absent.append((rowid,))
                    file.seek(whole)
                else:
                    torn = text
                    break
            else:
                rowid, length = None, 0
            # A kill leaves the start of one file's rows, and a power cut may leave zeros.
            after = file.read(2**20)
            is_stump = (
                b"\0" in torn or (len(torn) < length and self._belong_to(rowid, torn)) or b"\n" not in torn + after
            )
            if not is_stump:
                raise InputError(f"{self.path} has been edited; choose another --out, or move it away to start again")
            file.truncate(whole)
        self.db.executemany("DELETE FROM done WHERE rowid = ?", absent)
        self.db.execute("DELETE FROM done WHERE rowid >= ?", [rowid])
        self.db.commit()

    def _belong_to(self, rowid: int | None, text: bytes) -> bool:
        """Whether this is some, and not all, of that file's rows."""
        shown, rows = self._one("SELECT shown, pages + errors FROM done WHERE rowid = ?", rowid)
        start, lines = json_line({"path": os.fsdecode(shown)})[:-2], text.split(b"\n")[:-1]
        return len(lines) < rows and all(line.startswith(start) for line in lines)

    def _drop_stale_rows(self) -> None:
        if not self.db.execute("SELECT 1 FROM done WHERE stale").fetchone():
            return
        partial = self.path.with_name(f".{self.path.name}.partial")
        try:
            with self.path.open("rb") as old, partial.open("wb") as new:
                for length, stale in self.db.execute("SELECT length, stale FROM done ORDER BY rowid"):
                    text = old.read(length)
                    new.write(b"" if stale else text)
                new.flush()
                os.fsync(new.fileno())
            shutil.copymode(self.path, partial)
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)
        self.db.execute("DELETE FROM done WHERE stale")
        self.db.commit()
