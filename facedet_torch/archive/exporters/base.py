"""What an output format is. It says what to write; `exporting` decides whether it may, and writes it safely."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from PIL import Image

from facedet_torch.rows import Row

if TYPE_CHECKING:
    from torch import Tensor


class Record(NamedTuple):
    """One page's result."""

    row: Row  # as in the JSON Lines output
    source: Path  # the scanned file, absolute
    name: str  # `folder/stem-code`, with the page if it is not the first: how its files' names must start

    @property
    def has_picture(self) -> bool:
        """A damaged page has one if faces were found in what is left of it."""
        return bool(self.row["faces"] or not self.row["error"])


Records = Callable[[], Iterator[Record]]  # each call goes through all of them again, in the order of the rows


class TextFile(NamedTuple):
    name: str  # within the format's folder
    content: bytes


class PictureFile(NamedTuple):
    name: str  # within the format's folder; its suffix tells the file format
    make: Callable[["Tensor"], Image.Image]  # from the page's uint8 (C, H, W) pixels, which it must not change
    side: float = math.inf  # the page may come reduced, down to this longer side in pixels
    size: tuple[int, int] | None = None  # if given, an earlier export of another size is made again


@dataclass(frozen=True)
class FileFormat:
    """One file for the whole job. `write` gets a scratch path beside the file's own."""

    help: str
    write: Callable[[Records, Path], None]


@dataclass(frozen=True)
class FolderFormat:
    """Files for each page, in a folder; and perhaps some about the whole job."""

    help: str
    page: Callable[[Record], Iterable[TextFile | PictureFile]]
    summary: Callable[[Records], Iterable[TextFile]] = lambda _: ()
    reserved: tuple[str, ...] = ()  # the summary's names that must be free before the job starts
