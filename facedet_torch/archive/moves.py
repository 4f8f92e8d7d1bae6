"""Recognising files that have moved, so that their rows move with them.

A file of the journal that is not among today's inputs is *absent*. An input that the journal does not know, or knows
with other content, takes an absent file's place if it is plainly that file. Whether its rows still hold is decided
afterwards, as for a file that has not moved.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from facedet_torch.archive.inputs import Input, absolute
from facedet_torch.archive.journal import Journal
from facedet_torch.files import fingerprint

# `twins` counts the absent files that only their content could tell apart.
ABSENT = (
    """CREATE TEMP TABLE absent AS
        SELECT id, absolute, nearby, base_name(absolute) AS name, stamp, touched, fingerprint,
            CAST(stamp AS INTEGER) AS size, count(*) OVER (PARTITION BY stamp, base_name(absolute)) AS twins
        FROM files WHERE absolute NOT IN (SELECT absolute FROM today WHERE error IS NULL)""",
    "CREATE UNIQUE INDEX absent_by_id ON absent (id)",
    "CREATE INDEX absent_by_nearby ON absent (nearby)",
    "CREATE INDEX absent_by_size ON absent (size)",
    "CREATE INDEX absent_by_stamp ON absent (stamp, name, twins)",
    "CREATE INDEX absent_by_content ON absent (fingerprint, name)",
    "CREATE INDEX absent_unread ON absent (stamp) WHERE fingerprint IS NULL",
    "CREATE INDEX absent_unread_by_name ON absent (name, size) WHERE fingerprint IS NULL",
)


class Known(NamedTuple):
    """A file as the journal has it."""

    id: int
    turn: int | None
    shown: str
    nearby: str
    stamp: str | None
    touched: int | None
    fingerprint: str | None
    finished: bool

    @staticmethod
    def at(journal: Journal, path: str) -> "Known | None":
        query = "SELECT id, turn, shown, nearby, stamp, touched, fingerprint, finished FROM files WHERE absolute = ?"
        if not (found := journal.one(query, os.fsencode(path))):
            return None
        number, turn, shown, place, *rest = found
        return Known(number, turn, os.fsdecode(shown or b""), os.fsdecode(place or b""), *rest)

    def is_unchanged(self, item: Input) -> bool:
        """Size and time can agree by chance or by a tool's care, so a touched file is also judged by its content."""
        if self.stamp != item.stamp:
            return False
        return self.touched == item.touched or self.fingerprint in (None, fingerprint(item.absolute))


def todays_inputs(journal: Journal) -> Iterator[Input]:
    for _, shown, path, *rest in journal.in_chunks("SELECT rowid, * FROM today WHERE rowid > ? LIMIT ?"):
        yield Input(os.fsdecode(shown), os.fsdecode(path), *rest)


def nearby(journal: Journal, path: str) -> str:
    """The path from the output's folder, which stays the same when the two are moved or copied together."""
    try:
        return os.path.relpath(path, journal.path.parent)
    except ValueError:  # on another drive
        return path


def follow_moves(journal: Journal) -> None:
    journal.db.create_function("base_name", 1, os.path.basename, deterministic=True)
    for statement in ABSENT:
        journal.db.execute(statement)
    moves = Moves(journal)
    for recognise in (moves.with_the_output, moves.by_itself):
        for item in todays_inputs(journal) if journal.one("SELECT 1 FROM absent") else ():
            known = Known.at(journal, item.absolute)
            if not item.error and not (known and known.is_unchanged(item)):
                recognise(item)
    moves.with_their_folders()


class Moves:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.folders: dict[Path, Path] = {}  # where files went, by the folder that they came from

    def with_the_output(self, item: Input) -> None:
        """It lies where an absent file lay as seen from the output, and that one is gone or has its content."""
        query = "SELECT id, absolute, size, fingerprint FROM absent WHERE nearby = ?"
        if found := self.journal.one(query, os.fsencode(nearby(self.journal, item.absolute))):
            file, before, size, content = found
            is_copy = content == fingerprint(item.absolute) if content else size == item.size
            if is_copy or _is_gone(before, item):
                self._move(file, before, item.absolute)

    def by_itself(self, item: Input) -> None:
        """It has the content of a file that is gone. After a folder's renaming, that shows without reading it."""
        name = os.fsencode(Path(item.absolute).name)
        untouched = "stamp = ? AND name = ? AND twins = 1 AND (touched = ? OR fingerprint IS NULL)"
        if self._take(item, untouched, item.stamp, name, item.touched):
            return
        if not self.journal.one("SELECT 1 FROM absent WHERE size = ?", item.size):
            return
        content = fingerprint(item.absolute)
        if self._take(item, "fingerprint = ? AND name = ?", content, name) or self._take(
            item, "fingerprint = ?", content
        ):
            return
        # Format 1 kept no fingerprints. Such a file is only likely to be this one, so it is scanned again.
        by_stamp = "stamp = ? AND fingerprint IS NULL"
        by_name = "name = ? AND size = ? AND fingerprint IS NULL"
        if self._take(item, by_stamp, item.stamp) or self._take(item, by_name, name, item.size):
            self.journal.db.execute("UPDATE files SET stamp = '' WHERE absolute = ?", [os.fsencode(item.absolute)])

    def with_their_folders(self) -> None:
        """A file that was also changed went where the others of its vanished folder did."""
        query = "SELECT id, absolute FROM absent WHERE id > ? ORDER BY id LIMIT ?"
        for file, before in self.journal.in_chunks(query) if self.folders else ():
            path = Path(os.fsdecode(before))
            folder = next((folder for folder in path.parents if folder in self.folders), None)
            if folder and not folder.exists():
                now = str(self.folders[folder] / path.relative_to(folder))
                is_input = self.journal.one("SELECT 1 FROM today WHERE absolute = ?", os.fsencode(now))
                if is_input and not Known.at(self.journal, now):
                    self._move(file, before, now, note=False)

    def _take(self, item: Input, condition: str, *values: object) -> bool:
        """Move the first absent file that meets the condition and is gone. One that is still there is a copy."""
        while found := self.journal.one(f"SELECT id, absolute FROM absent WHERE {condition}", *values):
            file, before = found
            if _is_gone(before, item):
                self._move(file, before, item.absolute)
                return True
            self.journal.db.execute("DELETE FROM absent WHERE id = ?", [file])
        return False

    def _move(self, file: int, before: bytes, now: str, note: bool = True) -> None:
        db = self.journal.db
        if overwritten := Known.at(self.journal, now):
            db.execute("DELETE FROM rows WHERE file = ?", [overwritten.id])
            db.execute("DELETE FROM files WHERE id = ?", [overwritten.id])
            self.journal.rearranged = True
        db.execute("UPDATE files SET absolute = ? WHERE id = ?", [os.fsencode(now), file])
        db.execute("DELETE FROM absent WHERE id = ?", [file])
        old, new = Path(os.fsdecode(before)), Path(now)
        while note and old.name == new.name and old.name and old.parent not in self.folders:
            old, new = old.parent, new.parent
            self.folders[old] = new


def _is_gone(before: bytes, item: Input) -> bool:
    """Also where the old path leads to the new one: by a link left behind, or on a disk that ignores letter case."""
    path = os.fsdecode(before)
    if not os.path.lexists(path) or absolute(path) == item.absolute:
        return True
    return path.casefold() == item.absolute.casefold() and Path(path).samefile(item.absolute)
