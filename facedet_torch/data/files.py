"""What the loaders share: finding images, reading rows of numbers, and building samples."""

import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

import numpy as np
import torch
from torch import Tensor

from facedet_torch.errors import InputError, check_choice
from facedet_torch.images import SUFFIXES, read_pixels
from facedet_torch.structures import Sample

PAGE_MARK = "#page="


class Folder:
    """The files below a folder, hidden ones aside."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise InputError(f"no folder at {root}")
        self.root = root

    @cached_property
    def files(self) -> list[Path]:
        found: list[Path] = []
        seen = set()
        for parent, folders, names in os.walk(self.root, followlinks=True):
            first_visit = (real := os.path.realpath(parent)) not in seen
            seen.add(real)
            folders[:] = sorted(name for name in folders if name[0] != "." and first_visit)
            found += (Path(parent, name) for name in sorted(names) if name[0] != "." and first_visit)
        return found

    def ending(self, suffixes: Collection[str]) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() in suffixes]

    def named(self, name: str) -> Path | None:
        return next((path for path in self.files if path.name.lower() == name.lower()), None)

    def require(self, name: str) -> Path:
        if path := self.named(name):
            return path
        raise InputError(f"no {name} in {self.root}")

    def name_of(self, path: Path) -> str:
        return (path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix()

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in self.ending(SUFFIXES):
            index[_folded(path.stem)].append(path)
        return index

    def find_image(self, name: str) -> Path | None:
        """The image that a label names, whatever its slashes, letter case, format or leading folders."""
        wanted = PurePosixPath(name.replace("\\", "/"))
        if (self.root / wanted).is_file() and wanted.suffix:
            return self.root / wanted
        stem = wanted.stem if wanted.suffix.lower() in SUFFIXES else wanted.name
        candidates = self._by_stem.get(_folded(stem), [])
        ranked = sorted(((likeness(wanted, path), path) for path in candidates), reverse=True)
        if not ranked:
            return None
        best, path = ranked[0]
        # Where images lie in several folders, a namesake in another one is another picture.
        if wanted.parent.name and not best[0] and path.parent != self.root and self._has_several_folders:
            return None
        if len(ranked) > 1 and ranked[1][0] == best:
            raise InputError(f"{name} could be {path} or {ranked[1][1]}; give its full relative path")
        return path

    @cached_property
    def _has_several_folders(self) -> bool:
        return len({path.parent for paths in self._by_stem.values() for path in paths}) > 1

    def image(self, name: str, where: object) -> Path:
        if path := self.find_image(name):
            return path
        raise InputError(f"{where}: no image {name} in {self.root}")


def likeness(first: PurePath, second: PurePath) -> tuple[int, bool]:
    """Of two files with one stem: how many folders agree, from the innermost, and whether the suffixes do."""
    folders = ([_folded(part) for part in reversed(path.parent.parts)] for path in (first, second))
    return len(os.path.commonprefix(list(folders))), first.suffix.lower() == second.suffix.lower()


def face_classes(names: Collection[str], chosen: str | Sequence[str], where: Path) -> set[str]:
    wanted = {chosen} if isinstance(chosen, str) else set(chosen)
    for name in wanted:
        check_choice("class", name, sorted(names))
    faces = wanted or {name for name in names if re.fullmatch(r"(human[ _-]?)?faces?", name.lower())}
    if not faces and len(set(names)) > 1:
        raise InputError(f"{where}: none of the classes {', '.join(sorted(names))} is 'face'; name them with `classes`")
    return faces or set(names)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


@dataclass(frozen=True)
class Row:
    """A line of an annotation file, split on white space."""

    path: Path
    number: int
    fields: list[str]

    def __str__(self) -> str:
        return f"{self.path}, line {self.number}"

    def numbers(self, count: int, start: int = 0) -> list[float]:
        try:
            values = [float(field) for field in self.fields[start : start + count]]
        except ValueError:
            values = []
        if len(values) < count or not all(map(math.isfinite, values)):
            raise InputError(f"{self}: expected {count} numbers in {' '.join(self.fields)[:80]!r}")
        return values


def read_rows(path: Path, comment: str | None = "#") -> Iterator[Row]:
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if (fields := line.split()) and not (comment and fields[0].startswith(comment)):
            yield Row(path, number, fields)


def read_blocks(path: Path, placeholder: bool = False) -> Iterator[tuple[Row, list[Row]]]:
    """A name, a count and that many rows, over and over. With `placeholder`, a row follows a count of 0."""
    rows = list(read_rows(path))
    at = 0
    while at < len(rows):
        count = int(rows[at + 1].numbers(1)[0]) if at + 1 < len(rows) else -1
        end = at + 2 + count
        if count < 0 or end > len(rows):
            raise InputError(f"{rows[at]}: the file ends before this image's faces do")
        yield rows[at], rows[at + 2 : end]
        at = end + (placeholder and count == 0 and end < len(rows) and rows[end].fields[0] == "0")


def page_of(folder: Folder, path: Path, page: int) -> tuple[str, Path | Callable[[], Tensor]]:
    """The name and the image of a sample that is one page of a document."""
    if page:
        return f"{folder.name_of(path)}{PAGE_MARK}{page}", partial(read_pixels, path, page)
    return folder.name_of(path), path


def table(values: Any, *shape: int) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32).reshape(-1, *shape))


def from_corner_and_size(boxes: Tensor) -> Tensor:
    return torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:4]], 1)


def make_sample(
    name: str,
    image: Path | Callable[[], Tensor],
    boxes: Tensor | None = None,
    points: Tensor | None = None,
    tags: dict[str, Tensor] | Sequence[Collection[str]] = (),
    **extras: Tensor,
) -> Sample:
    """`points` are (N, up to 5, 2), eyes first. `tags` are masks, or else each face's tag names."""
    count = len(boxes) if boxes is not None else len(points) if points is not None else 0
    landmarks = torch.full((count, 5, 2), math.nan)
    if points is not None:
        landmarks[:, : points.shape[1]] = points
        for left in (0, 3):  # the sets disagree on whose left they mean
            swapped = landmarks[:, left, 0] > landmarks[:, left + 1, 0]
            landmarks[swapped, left : left + 2] = landmarks[swapped, left : left + 2].flip(1)
    if not isinstance(tags, dict):
        faces = tags
        tags = {tag: torch.tensor([tag in face for face in faces]) for tag in sorted(set().union(*faces))}
    return Sample(name, image, torch.full((count, 4), math.nan) if boxes is None else boxes, landmarks, tags, extras)


def tag_set(tags: str | Sequence[str]) -> set[str]:
    return {tag.strip().lower() for tag in (re.split("[;,|]", tags) if isinstance(tags, str) else tags)} - {""}
