"""Where the pictures of a file of rows lie now.

One answer holds for all the rows, so that the faces of a missing picture never land on a namesake.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath, PureWindowsPath
from typing import NamedTuple

from facedet_torch.archive.inputs import absolute


class Whereabouts(NamedTuple):
    folder: Path  # in which a row's path starts
    skipped: int  # leading parts of that path
    spelling: type[PurePath]

    def of(self, shown: str) -> str:
        parts = self.spelling(shown).parts
        return absolute(str(self.folder.joinpath(*parts[min(self.skipped, len(parts) - 1) :])))

    def count_present(self, paths: Sequence[str]) -> int:
        return sum(map(os.path.isfile, set(map(self.of, paths))))


def likeliest(paths: Sequence[str], rows: Path, images: Path | None) -> Whereabouts:
    """The first that finds most of these `paths`."""
    return max(_candidates(paths, rows, images), key=lambda whereabouts: whereabouts.count_present(paths))


def _candidates(paths: Sequence[str], rows: Path, images: Path | None) -> Iterator[Whereabouts]:
    """Without `images`, a path starts where `detect` ran: most likely at or above the rows' folder, or here."""
    for spelling in (PurePath, PureWindowsPath):
        if images:
            is_absolute = all(spelling(path).anchor for path in paths)
            depth = max((len(spelling(path).parts) for path in paths), default=0)
            yield from (Whereabouts(images, skipped, spelling) for skipped in range(is_absolute, max(depth, 2)))
        else:
            folders = dict.fromkeys([rows.parent, Path.cwd(), *rows.parents])
            yield from (Whereabouts(folder, 0, spelling) for folder in folders)
