"""What is left to do: today's inputs against the journal's files. All of it is on disk, so memory stays flat."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from facedet_torch.archive.inputs import Input, absolute, forget_links, is_sidecar
from facedet_torch.archive.journal import Journal
from facedet_torch.archive.messages import Task
from facedet_torch.archive.moves import Known, follow_moves, nearby, todays_inputs
from facedet_torch.archive.naming import export_name


class Plan(NamedTuple):
    count: int  # type: ignore[assignment]
    tasks: Iterator[Task]


def plan(journal: Journal, inputs: Iterable[Input], excludes: Callable[[str], bool]) -> Plan:
    """Queue the files that are new, changed, unfinished or failed, and drop the rows that they will replace."""
    db = journal.db
    forget_links()
    db.execute("CREATE TEMP TABLE today (shown BLOB, absolute BLOB UNIQUE, stamp TEXT, touched INTEGER, error TEXT)")
    for item in inputs:
        paths = os.fsencode(item.shown), os.fsencode(item.absolute)
        db.execute("INSERT OR IGNORE INTO today VALUES (?, ?, ?, ?, ?)", [*paths, item.stamp, item.touched, item.error])
    follow_moves(journal)
    for item in todays_inputs(journal):
        _consider(journal, item)
    _drop_lapsed_errors(journal, excludes)
    journal.save()
    return Plan(journal.one("SELECT count(*) FROM queue")[0], _tasks(journal))


def _consider(journal: Journal, item: Input) -> None:
    db = journal.db
    known = Known.at(journal, item.absolute)
    if known is None:
        db.execute("INSERT INTO files (absolute) VALUES (?)", [os.fsencode(item.absolute)])
        known = Known.at(journal, item.absolute)
        assert known
    shown = _name_in_rows(journal, known, item)
    if shown != known.shown:
        journal.rearranged |= _has_rows(journal, known.id)
    if item.error and _has_results(journal, known.id):  # a disk that has gone missing must not cost its rows
        return
    is_unchanged = known.is_unchanged(item) and (known.turn is not None)
    place = nearby(journal, item.absolute)
    if (shown, place, item.touched) != (known.shown, known.nearby, known.touched):
        query = "UPDATE files SET shown = ?, nearby = ?, touched = ? WHERE id = ?"
        db.execute(query, [os.fsencode(shown), os.fsencode(place), item.touched, known.id])
    if is_unchanged:
        (redo_from,) = journal.one("SELECT min(page) FROM rows WHERE file = ? AND failed", known.id)
    else:
        redo_from = 0
        name = export_name(item.absolute, shown, item.stamp, str(item.touched), journal.digest)
        query = "UPDATE files SET stamp = ?, fingerprint = NULL, export_name = ? WHERE id = ?"
        db.execute(query, [item.stamp, name, known.id])
    if redo_from is not None:
        _drop_rows(journal, known.id, redo_from)
    if redo_from is not None or not known.finished:
        _enqueue(journal, known, item)


def _name_in_rows(journal: Journal, known: Known, item: Input) -> str:
    """The earlier spelling while it leads to the file, else today's, unless another file's rows have that."""
    if known.shown == item.shown or (known.shown and absolute(known.shown.replace("\0", "")) == item.absolute):
        return known.shown
    query = """SELECT 1 FROM files WHERE shown = ? AND absolute NOT IN (SELECT absolute FROM today)
        AND EXISTS (SELECT 1 FROM rows WHERE file = id)"""
    return item.absolute if journal.one(query, os.fsencode(item.shown)) else item.shown


def _enqueue(journal: Journal, known: Known, item: Input) -> None:
    """An interrupted file keeps its turn, so that the output comes out as that of an unbroken run."""
    turn = known.turn
    if turn is None or known.finished or turn < journal.published.turn:
        turn = journal.one("SELECT coalesce(max(turn), 0) + 1 FROM files")[0]
        journal.rearranged |= _has_rows(journal, known.id)
    journal.db.execute("UPDATE files SET turn = ?, finished = 0 WHERE id = ?", [turn, known.id])
    journal.db.execute("INSERT INTO queue VALUES (?, ?, ?)", [turn, known.id, item.error])


def _drop_lapsed_errors(journal: Journal, excludes: Callable[[str], bool]) -> None:
    """An error about a file that is gone, or is passed over now, must not fail every later run."""
    query = """SELECT id, absolute FROM files WHERE EXISTS (SELECT 1 FROM rows WHERE file = id AND failed)
        AND absolute NOT IN (SELECT absolute FROM today) AND id > ? ORDER BY id LIMIT ?"""
    for file, name in journal.in_chunks(query):
        path = os.fsdecode(name)
        is_open_folder = os.path.isdir(path) and os.access(path, os.R_OK)  # noqa: PTH112
        has_lapsed = not os.path.lexists(path) or is_open_folder or excludes(path) or is_sidecar(path)
        if has_lapsed and not _has_results(journal, file):
            _drop_rows(journal, file)
            journal.db.execute("DELETE FROM files WHERE id = ?", [file])


def _drop_rows(journal: Journal, file: int, first_page: int = 0) -> None:
    dropped = journal.db.execute("DELETE FROM rows WHERE file = ? AND page >= ?", [file, first_page])
    journal.rearranged |= dropped.rowcount > 0


def _has_rows(journal: Journal, file: int) -> bool:
    return bool(journal.one("SELECT 1 FROM rows WHERE file = ?", file))


def _has_results(journal: Journal, file: int) -> bool:
    return bool(journal.one("SELECT 1 FROM rows WHERE file = ? AND (faces OR NOT failed)", file))


def _tasks(journal: Journal) -> Iterator[Task]:
    query = """SELECT queue.turn, id, absolute, error, (SELECT coalesce(max(page) + 1, 0) FROM rows WHERE file = id)
        FROM queue JOIN files ON id = queue.file WHERE queue.turn > ? ORDER BY queue.turn LIMIT ?"""
    for _, file, path, error, start in journal.in_chunks(query):
        yield Task(file, os.fsdecode(path), start, error)
