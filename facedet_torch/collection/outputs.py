"""Writing exports without overwriting anything but our own, untouched, earlier ones."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from facedet_torch.collection.inputs import Input, stamp_of
from facedet_torch.collection.journal import Journal
from facedet_torch.errors import InputError


class Outputs:
    """The journal's state remembers each file written here, with its size and time."""

    def __init__(self, journal: Journal) -> None:
        self.db, self._lock = journal.db, threading.Lock()
        self.db.execute("PRAGMA synchronous = NORMAL")

    def check_free(self, path: Path) -> None:
        if os.path.lexists(path) and not self._is_ours(path):
            raise InputError(
                f"{path} exists, and was edited or is not from a job with this --out; move it, or choose another name"
            )

    @contextmanager
    def writing(self, path: Path, source: str = "") -> Iterator[Path]:
        """A hidden file to write, which becomes `path` once it is whole."""
        self.check_free(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{os.getpid()}-{threading.get_ident()}.partial{path.suffix}")
        try:
            yield partial
            with self._lock:
                self.db.execute(
                    "INSERT OR IGNORE INTO exports VALUES (?, ?, ?)", [_key(path), stamp_of(partial.stat()), source]
                )
                self.db.commit()
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def remove_outdated(self, journal: Journal) -> None:
        """The exports of files that have changed since, unless someone has edited them."""
        self.db.executescript("DROP TABLE IF EXISTS temp.current; CREATE TEMP TABLE current (source TEXT PRIMARY KEY)")
        self.db.executemany(
            "INSERT OR IGNORE INTO current VALUES (?)", ([journal.version_of(item)] for item, _ in journal.files())
        )
        for (name,) in self.db.execute("SELECT absolute FROM exports WHERE source != '' AND source NOT IN current"):
            if (path := Path(os.fsdecode(name))).exists() and self._is_ours(path):
                path.unlink()
        self.db.commit()

    def _is_ours(self, path: Path) -> bool:
        with self._lock:
            query = "SELECT 1 FROM exports WHERE absolute = ? AND stamp = ?"
            return bool(self.db.execute(query, [_key(path), stamp_of(path.lstat())]).fetchone())


def name_for(journal: Journal, item: Input, page: int) -> str:
    """`folder/stem-code`. The code tells apart files that differ only in suffix, case, folder or version."""
    folder, stem = (
        re.sub(r"[^\w-]+", "_", part)[:40] or "_"
        for part in (Path(item.absolute).parent.name, Path(item.absolute).stem)
    )
    return f"{folder}/{stem}-{journal.version_of(item)}{f'-page{page}' if page else ''}"


def _key(path: Path) -> bytes:
    return os.fsencode(Path(os.path.realpath(path.parent), path.name))
