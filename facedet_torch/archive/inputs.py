"""Which files a job covers."""

import fnmatch
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from facedet_torch.files import encoding_by_lines, stamp_of, walk

# What lies beside pictures and is none: metadata, edits, checksums, notes, thumbnails, and other jobs' results.
SIDECARS = re.compile(
    r".*\.(xmp|xml|txt|json|jsonl|csv|tsv|ya?ml|md|log|html?|ini|db|aae|pp3|dop|on1|thm|srt|md5|sha\d+|sfv|hocr"
    r"|state(-wal|-journal)?)|@eadir|\$recycle\.bin|system volume information|zbthumbnail\.info",
    re.IGNORECASE | re.DOTALL,
)


class Input(NamedTuple):
    shown: str  # the path as the user would write it
    absolute: str
    stamp: str = ""  # its size and time
    touched: int = 0  # its ctime, which also changes when another file takes its place
    error: str | None = None  # why it cannot be reached

    @property
    def size(self) -> int:
        return int(self.stamp.partition(" ")[0])


@dataclass
class Inputs:
    """The files at and below some paths."""

    paths: Iterable[str]
    exclude: Sequence[str] = ()
    passed_over: int = 0  # sidecars and excluded names, so far

    def __iter__(self) -> Iterator[Input]:
        for root in self.paths:
            if self._skips(root, root):
                continue
            for path, status, error in walk(root, lambda path, root=root: self._skips(path, root)):  # type: ignore[misc]
                if status:
                    yield Input(path, absolute(path), stamp_of(status), status.st_ctime_ns)
                else:
                    yield Input(path, absolute(path.replace("\0", "")), error=error)

    def _skips(self, path: str, root: str) -> bool:
        is_skipped = self.excludes(path, root) or (path != root and is_sidecar(path))
        self.passed_over += is_skipped
        return is_skipped

    def excludes(self, path: str, root: str | None = None) -> bool:
        """A pattern may fit a name, or the end of a path. Folders above a folder that is scanned do not count."""
        if not self.exclude:
            return False
        root = root or path
        own = _plain(path)
        if path != root or Path(root).is_dir():
            own = _plain(f"{Path(root).absolute().name}/{os.path.relpath(path, root)}")
        ends = [f"/{own}"]
        wholes = [_plain(path), _plain(str(Path(path).absolute()))]
        if path == root:  # no walk has seen to the folders above
            ends += map(str, PurePosixPath(ends[0]).parents)
            wholes += [str(folder) for whole in wholes for folder in PurePosixPath(whole).parents]
        for pattern in self.exclude:
            pattern = _plain(pattern).removeprefix("**/")
            if "/" in pattern:
                fits = fnmatch.filter(wholes, pattern) or fnmatch.filter(ends, f"*/{pattern}")
            else:
                fits = fnmatch.filter([PurePosixPath(end).name for end in ends if end != "/"], pattern)
            if fits:
                return True
        return False


def is_sidecar(path: str) -> bool:
    return bool(SIDECARS.fullmatch(os.path.basename(path)))  # noqa: PTH119


def read_list(path: str) -> Iterator[str]:
    """A path a line; `-` is standard input."""
    encoding = "utf-8-sig"
    if path != "-" and Path(path).is_file():
        encoding = encoding_by_lines(Path(path))
    source = sys.stdin.fileno() if path == "-" else path
    with open(source, encoding=encoding, errors="surrogateescape", closefd=path != "-") as file:  # noqa: PTH123
        for line in file:
            if line.strip():
                yield _listed_path(line.rstrip("\n"), encoding)


def _listed_path(line: str, encoding: str) -> str:
    if os.path.lexists(line):
        return line
    as_bytes = os.fsdecode(line.encode(encoding, "surrogateescape"))  # `find` writes names as they are on the disk
    return as_bytes if os.path.lexists(as_bytes) else line.strip().strip('"')  # spreadsheets put paths in quotes


def absolute(path: str) -> str:
    """With links resolved, but for the file itself."""
    folder, name = os.path.split(path)
    return os.path.join(_resolved(folder or ".", os.getcwd()), name)  # noqa: PTH109, PTH118


@lru_cache(maxsize=64)
def _resolved(folder: str, base: str) -> str:
    return os.path.realpath(Path(base, folder))


def forget_links() -> None:
    """Folders may have moved since this process last looked."""
    _resolved.cache_clear()


def _plain(path: str) -> str:
    return unicodedata.normalize("NFC", os.path.normpath(path).replace(os.sep, "/")).lower()
