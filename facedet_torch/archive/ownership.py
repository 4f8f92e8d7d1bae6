"""Writing and deleting exports without touching anything but this job's own, unedited ones.

The journal knows each file written here by its place within its folder and by its checksum, so the job still knows
its exports when they have been moved or copied. Only folders that this run names are looked into.
"""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from facedet_torch.archive.journal import Journal
from facedet_torch.archive.naming import without_code
from facedet_torch.errors import InputError
from facedet_torch.files import checksum, replacing, stamp_of


class Ownership:
    """A file is given as a root, which the user named, and its relative name there."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal

    def is_ours(self, root: Path, name: str) -> bool:
        with self.journal.lock:
            query = "SELECT mark FROM written WHERE name = ? AND folder = ?"
            marks = {mark for (mark,) in self.journal.db.execute(query, _key(name))}
        path = root / name
        if not marks or path.is_symlink() or not path.is_file():
            return False
        return stamp_of(path.stat()) in marks or checksum(path) in marks  # format 1 marked files by their stamps

    def is_page_export(self, name: str) -> bool:
        """Whether this job ever gave this name, with its code, to the export of a page."""
        return bool(self.journal.one("SELECT 1 FROM written WHERE name = ? AND folder != x''", os.fsencode(name)))

    def check_free(self, root: Path, name: str) -> None:
        if os.path.lexists(root / name) and not self.is_ours(root, name):
            raise InputError(
                f"{root / name} exists, and was edited or is not from a job with this --out; "
                "move it, or choose another name"
            )

    @contextmanager
    def writing(self, root: Path, name: str, export_name: str | None = None) -> Iterator[Path]:
        """A hidden file to write, which takes its name once it is whole and recorded."""
        self.check_free(root, name)
        with replacing(root / name) as partial:
            yield partial
            record = *_key(name), checksum(partial), export_name
            with self.journal.lock:
                self.journal.db.execute("INSERT OR IGNORE INTO written VALUES (?, ?, ?, ?)", record)
                self.journal.db.commit()

    def remove_outdated(self, roots: Collection[Path], failed: Collection[str]) -> None:
        """The exports of files that have been scanned or corrected since, unless their new ones have `failed`."""
        spared = set(map(without_code, failed))
        query = """SELECT folder, name, export_name FROM written
            WHERE export_name IS NOT NULL AND export_name NOT IN (SELECT export_name FROM files)"""
        for folder, file, export_name in self.journal.db.execute(query):
            name = os.fsdecode(folder + b"/" + file)
            for root in roots:
                if without_code(export_name) not in spared and self.is_ours(root, name):
                    (root / name).unlink()


def _key(name: str) -> tuple[bytes, bytes]:
    path = PurePosixPath(name)
    return os.fsencode(path.name), os.fsencode("/".join(path.parent.parts))
