"""A file as a series of pages: Pillow's formats, and HEIC, PDF and video where their extras are installed."""

import itertools
import math
import os
import stat
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError
from torch import Tensor

from facedet_torch.errors import InputError, UnreadableError, require
from facedet_torch.images.pixels import check_size, from_array, from_pillow, orientation

PDF_DPI = 200
FORMATS = ("JPEG", "PNG", "TIFF", "GIF", "WEBP", "AVIF", "BMP", "PPM", "JPEG2000")  # none of which runs a program
HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1", b"msf1")
# By how a file starts. Naming the container keeps FFmpeg from following a playlist to other files or hosts.
CONTAINERS = {
    (4, b"ftyp"): "mov",
    (4, b"moov"): "mov",
    (4, b"mdat"): "mov",
    (4, b"wide"): "mov",
    (8, b"AVI "): "avi",
    (0, b"\x1aE\xdf\xa3"): "matroska",
    (0, b"\x00\x00\x01\xba"): "mpeg",
    (0, b"0&\xb2u"): "asf",
    (0, b"\x06\x0e+4"): "mxf",
    (0, b"OggS"): "ogg",
    (0, b"FLV"): "flv",
    (0, b"G@"): "mpegts",
    (4, b"G@"): "mpegts",
}

_pdfium = threading.RLock()  # that library is not thread-safe


@dataclass(frozen=True)
class Page:
    """It can be read once, until its document moves on to the next."""

    path: str | os.PathLike
    index: int
    size: tuple[int, int]  # the upright width and height
    decode: Callable[[float], Tensor]

    def read(self, reduction: float = 1) -> Tensor:
        """A JPEG may come up to `reduction` times smaller, which is faster. Other formats come whole."""
        with _reading(self.path):
            check_size(*self.size)
            return self.decode(reduction)


def pages(path: str | os.PathLike, pdf_dpi: float = PDF_DPI) -> Generator[Page, None, None]:
    """Every page or frame, not yet decoded. Whatever goes wrong is an InputError that names the file."""
    with _reading(path):
        if not stat.S_ISREG(Path(path).stat().st_mode):
            raise InputError("not a regular file")
        file = Path(path).open("rb")  # noqa: SIM115
    with file:
        document = _pages_of(file, pdf_dpi)
        try:
            for index in itertools.count():
                with _reading(path):
                    if (page := next(document, None)) is None and index == 0:
                        raise InputError("it holds no picture")
                if page is None:
                    return
                yield Page(path, index, *page)
        finally:
            document.close()


def _pages_of(
    file: BinaryIO, pdf_dpi: float
) -> Generator[tuple[tuple[int, int], Callable[[float], Tensor]], None, None]:
    head = file.read(1024)
    file.seek(0)
    if not head:
        raise InputError("the file is empty")
    try:
        image = Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        file.seek(0)
        if b"%PDF-" in head:
            yield from _pdf_pages(file, pdf_dpi)
            return
        if head[4:8] != b"ftyp" or head[8:12] not in HEIC_BRANDS:
            yield from _video_frames(file, head)
            return
        image = require("pillow_heif", "HEIC", "heic").HeifImageFile(file)
    for index in itertools.count():
        try:
            image.seek(index)
        except EOFError:
            return
        # A PNG's EXIF may follow its pixels, and asking for it then decodes them.
        is_turned = (image.format != "PNG" or "exif" in image.info) and orientation(image)[0]
        yield image.size[::-1] if is_turned else image.size, partial(_decode, image)
        if _has_one_picture(image):
            return


def _decode(image: Image.Image, reduction: float) -> Tensor:
    if reduction >= 2:
        image.draft(None, (math.ceil(image.width / reduction), math.ceil(image.height / reduction)))
    pixels = from_pillow(image)
    if _has_one_picture(image):
        image.close()  # Pillow's own copy is larger than ours
    return pixels


def _has_one_picture(image: Image.Image) -> bool:
    """An MPO is a camera's JPEG, whose other frames are previews and depth maps."""
    return image.format == "MPO" or not getattr(image, "is_animated", False)


def _pdf_pages(file: BinaryIO, dpi: float) -> Iterator[Any]:
    def render(index: int, _reduction: float) -> Tensor:
        with _pdfium, closing(document[index]) as page, closing(page.render(dpi / 72, rev_byteorder=True)) as bitmap:
            return from_array(bitmap.to_numpy()[..., :3].copy())

    with _pdfium:
        document = require("pypdfium2", "PDF", "pdf").PdfDocument(file)
        sizes = [document.get_page_size(index) for index in range(len(document))]
    try:
        for index, size in enumerate(sizes):
            yield tuple(math.ceil(side * (dpi / 72)) for side in size), partial(render, index)
    finally:
        with _pdfium:
            document.close()


def _video_frames(file: BinaryIO, head: bytes) -> Iterator[Any]:
    def convert(frame: Any, turns: int, _reduction: float) -> Tensor:
        return from_array(np.rot90(frame.to_ndarray(format="rgb24"), turns))

    container = next((name for (at, magic), name in CONTAINERS.items() if head.startswith(magic, at)), None)
    if container is None:
        raise InputError("not an image, or one whose header is damaged")
    with require("av", "video", "video").open(file, format=container) as video:
        for frame in video.decode(video=0) if video.streams.video else ():
            turns = round(frame.rotation / 90)
            yield (frame.width, frame.height)[:: -1 if turns % 2 else 1], partial(convert, frame, turns)


class _PillowLimit:
    """Lifts Pillow's process-wide limit of 179 megapixels for as long as any thread is in our reader."""

    lock = threading.Lock()
    readers = 0
    saved: int | None = None

    def __enter__(self) -> None:
        with self.lock:
            if not self.readers:
                self.saved, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
            self.readers += 1

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            self.readers -= 1
            if not self.readers:
                Image.MAX_IMAGE_PIXELS = self.saved


_without_pillow_limit = _PillowLimit()


@contextmanager
def _reading(path: str | os.PathLike) -> Iterator[None]:
    try:
        with _without_pillow_limit:
            yield
    except Exception as error:  # decoders raise many kinds on damaged files
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UnreadableError(path, cause) from error
