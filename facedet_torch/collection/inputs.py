"""Which files a job covers."""

import fnmatch
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple


class Input(NamedTuple):
    shown: str  # the path as the user would write it
    absolute: str
    stamp: str  # changes when the file does
    error: str | None = None


def read_list(path: str) -> Iterator[str]:
    """A path a line; `-` is standard input."""
    source = sys.stdin.fileno() if path == "-" else path
    with open(source, encoding="utf-8-sig", errors="surrogateescape", closefd=path != "-") as file:  # noqa: PTH123
        for line in file:
            name = line.rstrip("\r\n")
            if name.strip():  # Windows and spreadsheets put paths in quotes
                yield name if os.path.lexists(name) else name.strip().strip('"')


def walk(paths: Iterable[str], exclude: Sequence[str] = ()) -> Iterator[Input]:
    """Every file, in a fixed order. What cannot be reached comes with an error, and is never dropped."""
    for path in paths:
        if not is_excluded(Path(path).name, exclude):
            yield from _visit(path, (), exclude)


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns}"


def _visit(path: str, ancestors: tuple[tuple[int, int], ...], exclude: Sequence[str]) -> Iterator[Input]:
    try:
        status = Path(path).stat()
        if not stat.S_ISDIR(status.st_mode):
            yield Input(path, _absolute(path), stamp_of(status))
            return
        if (identity := (status.st_dev, status.st_ino)) in ancestors:
            return  # a link back to a folder that is being read
        with os.scandir(path) as entries:
            children = sorted(
                entry.path for entry in entries if not (entry.name[0] == "." or is_excluded(entry.name, exclude))
            )
    except (OSError, ValueError) as error:
        yield Input(path, _absolute(path.replace("\0", "")), "", getattr(error, "strerror", None) or str(error))
        return
    for child in children:
        yield from _visit(child, (*ancestors, identity), exclude)


def is_excluded(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def _absolute(path: str) -> str:
    folder, name = os.path.split(path)
    return str(_resolved(folder or ".", Path.cwd()) / name)


@lru_cache(maxsize=64)
def _resolved(folder: str, base: Path) -> Path:
    return Path(os.path.realpath(base / folder))
