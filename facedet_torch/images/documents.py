"""A file as a series of pages, each as its owner sees it: upright, and with square pixels."""

import itertools
import os
import re
import stat
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple

from torch import Tensor

from facedet_torch.errors import InputError, UnreadableError
from facedet_torch.images.formats import DamagedError, Picture, pdf, video
from facedet_torch.images.formats.pillow import lifted_limits
from facedet_torch.images.geometry import Size, check_size, stretch, stretched_size
from facedet_torch.images.pixels import from_array
from facedet_torch.rows import PDF_DPI

# How the files of each module in `formats` start. The first that fits is taken, and imported only then.
SIGNATURES = {
    "jpeg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG",
    "raw": rb"II\*\0....(CR|IIII)|IIR[OS]|MMOR|IIU\0|II....HEAPCCDR|....ftypcrx |FUJIFILMCCD|\0MRM|FOVb",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "pillow": rb"GIF8|RIFF....WEBP|BM.{13}\0\0\0|P[1-6f]\s|....jP  |\xff\x4f\xff\x51|....ftyp.{0,32}avi[fs]",
    "heif": rb"....ftyp(hei[cxms]|hev[cx]|mif1|msf1)",
    "jpegxl": rb"\xff\x0a|....JXL ",
}
HEAD = 1024  # bytes; a PDF may start anywhere in them

Source = str | os.PathLike | bytes | bytearray | memoryview | IO[bytes]


class Reading(NamedTuple):
    pixels: Tensor  # uint8 (C, H, W)
    damage: str | None  # why a part of them is missing


@dataclass(frozen=True)
class Page:
    """It can be read once, until its document moves on to the next."""

    path: str | os.PathLike  # or words for a file in memory
    index: int
    picture: Picture

    @property
    def size(self) -> Size:
        return stretched_size(self.picture.size, self.picture.aspect)

    def read(self, reduction: float = 1) -> Tensor:
        """uint8 (C, H, W). A JPEG or RAW file may come smaller by a power of two up to `reduction`, which is faster."""
        pixels, damage = self.salvage(reduction)
        if damage:
            raise UnreadableError(self.path, damage)
        return pixels

    def salvage(self, reduction: float = 1) -> Reading:
        """As `read`, but a damaged page gives what is left of it."""
        factor = max(factor for factor in (1, 2, 4, 8) if factor <= max(reduction, 1))
        with _reading(self.path):
            check_size(*self.size)
            try:
                array = self.picture.decode(factor)
                damage = None
            except DamagedError as error:
                array = error.rest
                damage = str(error)
            if not array.size:
                raise InputError("the page has no pixels")
            return Reading(from_array(stretch(array, self.picture.aspect)), damage)


def pages(source: Source, pdf_dpi: float = PDF_DPI) -> Generator[Page, None, None]:
    """Every page or frame, not yet decoded. Whatever goes wrong is an UnreadableError, but for a lack of memory."""
    path = name_of(source)
    with _reading(path):
        file = _open(source)
    with file, closing(_pictures(file, pdf_dpi)) as pictures:
        for index in itertools.count():
            with _reading(path):
                picture = next(pictures, None)
                if picture is None and index == 0:
                    raise InputError("it holds no picture")
            if picture is None:
                return
            yield Page(path, index, picture)


def is_source(value: object) -> bool:
    return isinstance(value, str | os.PathLike | bytes | bytearray | memoryview) or hasattr(value, "read")


def name_of(source: Source) -> str | os.PathLike:
    """For a message, which must never quote a file's content."""
    if isinstance(source, str | os.PathLike):
        return source
    return name if isinstance(name := getattr(source, "name", None), str) else "the given data"


def _open(source: Source) -> BinaryIO:
    """A caller's file is read whole from its start, as Pillow does, and stays open."""
    if isinstance(source, str | os.PathLike):
        if not stat.S_ISREG(Path(source).stat().st_mode):
            raise InputError("not a regular file")
        return Path(source).open("rb")
    if isinstance(source, bytes | bytearray | memoryview):
        return BytesIO(source)
    if isinstance(source.read(0), str):
        raise InputError('it is open as text; open it with "rb"')
    if hasattr(source, "seekable") and source.seekable():
        source.seek(0)
    return BytesIO(source.read())


def is_pdf(path: Path) -> bool:
    with path.open("rb") as file:
        return _format_of(file.read(HEAD)) == "pdf"


def _pictures(file: BinaryIO, pdf_dpi: float) -> Generator[Picture, None, None]:
    head = file.read(HEAD)
    file.seek(0)
    if not head:
        raise InputError("the file is empty")
    match _format_of(head):
        case "pdf":
            yield from pdf.pictures(file, pdf_dpi)
        case None:
            yield from video.pictures(file)
        case module:
            yield from import_module(f"facedet_torch.images.formats.{module}").pictures(file)


def _format_of(head: bytes) -> str | None:
    for name, signature in SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return name
    return "pdf" if b"%PDF-" in head else None


@contextmanager
def _reading(path: str | os.PathLike) -> Iterator[None]:
    try:
        with lifted_limits:
            yield
    except MemoryError:  # no fault of the file's
        raise
    except Exception as error:  # decoders raise many kinds on damaged files
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UnreadableError(path, cause) from error
