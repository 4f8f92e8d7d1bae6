"""Plumbing for files: walking a folder, reading text, and replacing a file in one step."""

import hashlib
import itertools
import os
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

# A few accented names cannot tell one Latin code page from another, so the Western one stands for them all.
ENCODINGS = "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252 cp932 cp949 gb18030 big5".split()  # noqa: SIM905
MARK = ".facedet"  # in a folder of exports: the digest of the settings that they were made with
SAMPLES = 8  # parts of a large file that its fingerprint reads
SAMPLE_BYTES = 2**14


class Entry(NamedTuple):
    path: str
    status: os.stat_result | None
    error: str | None = None  # why there is no status


def walk(path: str, skip: Callable[[str], bool] = lambda _: False, _above: tuple[str, ...] = ()) -> Iterator[Entry]:
    """The file at `path`, or every file below it in order of name, but for hidden ones and what `skip` accepts.

    Links are followed. What cannot be reached comes with an error, and is never dropped.
    """
    try:
        status = os.stat(path)  # noqa: PTH116
        if not stat.S_ISDIR(status.st_mode):
            yield Entry(path, status)
            return
        real = os.path.realpath(path)  # not the inode, which some file systems give as 0
        names = [] if real in _above else sorted(os.listdir(path))  # noqa: PTH208
    except (OSError, ValueError) as error:
        yield Entry(path, None, getattr(error, "strerror", None) or str(error))
        return
    for name in names:
        child = os.path.join(path, name)  # noqa: PTH118  # a Path would change the user's spelling
        if not (name.startswith(".") or skip(child)):
            yield from walk(child, skip, (*_above, real))


def encoding_of(data: bytes) -> str:
    import chardet

    found = chardet.detect(data, max_bytes=len(data) + 1, prefer_superset=True, include_encodings=ENCODINGS)
    return found["encoding"] or "utf-8"


def encoding_by_lines(path: Path) -> str:
    """For a file too large to hold. Only lines beyond ASCII tell an encoding."""
    with path.open("rb") as file:
        telling = (line for line in file if not line.isascii())
        return encoding_of(b"".join(itertools.islice(telling, 10_000)))


def read_text(path: Path) -> str:
    """In whatever encoding it was saved, with \\n for every line end."""
    return path.read_text(encoding_of(path.read_bytes()), errors="surrogateescape")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden file to write, which becomes `path` once it is whole. A kill or a full disk leaves the old one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.getpid()}-{threading.get_ident()}.partial{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def stamp_of(status: os.stat_result) -> str:
    """Changes when a file is written, and stays when it is moved."""
    return f"{status.st_size} {status.st_mtime_ns}"


def checksum(path: Path) -> str:
    """Of every byte."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def fingerprint(path: str) -> str | None:
    """Tells pictures apart by their size and a few parts, however large they are. None if it cannot be read."""
    try:
        if not stat.S_ISREG((status := Path(path).stat()).st_mode):
            return None
        digest = hashlib.sha256(b"%d" % status.st_size)
        with Path(path).open("rb", buffering=0) as file:
            for start in range(0, status.st_size, max(SAMPLE_BYTES, status.st_size // SAMPLES)):
                file.seek(start)
                digest.update(file.read(SAMPLE_BYTES))
    except OSError:
        return None
    return digest.hexdigest()[:32]
