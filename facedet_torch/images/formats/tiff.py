"""TIFF. tifffile reads its structure, and grey and RGB at any depth. Pillow reads other colour models, and faxes."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from contextvars import ContextVar
from functools import cache, partial
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
import tifffile
from numpy import ndarray
from PIL import ImageFile
from tifffile import COMPRESSION, EXTRASAMPLE, FILETYPE, PHOTOMETRIC, TiffPage

from facedet_torch.errors import InputError
from facedet_torch.images.depth import to_eight_bits
from facedet_torch.images.formats import DamagedError, Picture, pillow, raw
from facedet_torch.images.geometry import ORIENTATION_TAG, Orientation, pixel_aspect
from facedet_torch.rows import RAW_SUFFIXES

SENSOR_DATA = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
PLAIN_COLOURS = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
READ_BUFFER = 2**24  # bytes


_complaint: ContextVar[str | None] = ContextVar("complaint", default=None)  # this thread's last


class _Listener(logging.Handler):
    """tifffile fills up a short strip, and only logs an error. With a handler, it prints nothing either."""

    def emit(self, record: logging.LogRecord) -> None:
        _complaint.set(record.getMessage().rpartition("> ")[2])


logging.getLogger("tifffile").addHandler(_Listener(logging.ERROR))


def pictures(file: BinaryIO) -> Iterator[Picture]:
    with ExitStack() as stack:
        # Microscopes' conventions would turn pages into bare frames.
        tiff = stack.enter_context(tifffile.TiffFile(file, is_lsm=False, is_ndpi=False, is_scanimage=False))
        if tiff.pages and _is_camera_raw(tiff.pages.first, Path(getattr(file, "name", ""))):
            yield from raw.pictures(file)
            return

        @cache
        def second_reader() -> ImageFile.ImageFile:
            if isinstance(file, BytesIO):
                return pillow.open_image(BytesIO(file.getvalue()))
            return pillow.open_image(stack.enter_context(Path(file.name).open("rb")))

        for page in _full_pages(tiff):
            orientation = Orientation.from_tag(page.tags.valueof(ORIENTATION_TAG))
            size = orientation.upright_size((page.imagewidth, page.imagelength))
            decode = partial(_decode, page, orientation) if _is_plain(page) else partial(_convert, page, second_reader)
            yield Picture(size, decode, orientation.upright_aspect(_aspect(page)), orientation)
        _check_last_link(tiff)


def _is_camera_raw(first: TiffPage, path: Path) -> bool:
    """Most RAW files are TIFFs whose first page is a preview. Not all say what they hold, so the suffix counts too."""
    if first.is_dng or ("Make" in first.tags and path.suffix.lower() in RAW_SUFFIXES):
        return True
    return any(page.photometric in SENSOR_DATA for page in (first, *_nested(first)))


def _nested(page: TiffPage) -> list[TiffPage]:
    return [nested.aspage() for nested in page.pages or ()]


def _full_pages(tiff: tifffile.TiffFile) -> Iterator[TiffPage]:
    """Without thumbnails, a pyramid's coarser levels, and masks; unless the file marks every page as one."""
    any_full = False
    for listed in tiff.pages:
        page = listed.aspage()
        for full in filter(_is_full, [page] if _is_full(page) else _nested(page)):
            any_full = True
            yield full
    if not any_full and not _next_link(tiff):
        yield from (page.aspage() for page in tiff.pages)


def _is_full(page: TiffPage) -> bool:
    is_copy = page.subfiletype & (FILETYPE.REDUCEDIMAGE | FILETYPE.MASK) or page.tags.valueof("SubfileType") == 2
    return not is_copy


def _next_link(tiff: tifffile.TiffFile) -> bool:
    """Whether the last page that can be read points to another."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return any(tiff.filehandle.read(tiff.tiff.offsetsize))


def _check_last_link(tiff: tifffile.TiffFile) -> None:
    if not tiff.pages or _next_link(tiff):
        raise InputError("damaged: the file is truncated or corrupt where a page should start")


def _aspect(page: TiffPage) -> float:
    if "XResolution" not in page.tags or "YResolution" not in page.tags:
        return 1.0
    return pixel_aspect(*page.resolution)


def _is_plain(page: TiffPage) -> bool:
    is_rgb_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    is_whole_bytes = isinstance(page.bitspersample, int) and page.bitspersample >= 8
    return (page.photometric in PLAIN_COLOURS or is_rgb_jpeg) and is_whole_bytes and _has_codec(page)


def _has_codec(page: TiffPage) -> bool:
    return page.compression != COMPRESSION.OJPEG and page.compression in tifffile.TIFF.DECOMPRESSORS


def _decode(page: TiffPage, orientation: Orientation, _reduction: int) -> ndarray:
    samples = np.zeros(page.shaped, page.dtype)
    _complaint.set(None)
    try:
        if not _read_with_libtiff(page, samples):
            page.asarray(out=samples.view(), squeeze=False, maxworkers=1, buffersize=READ_BUFFER)
        fault = _complaint.get()
    except MemoryError:
        raise
    except Exception as error:  # each codec has its own. The strips before the fault are in `samples`
        fault = str(error) or type(error).__name__
    is_cut = page.dataoffsets[-1] + page.databytecounts[-1] > page.parent.filehandle.size
    if is_cut and (fault or page.compression == COMPRESSION.JPEG):  # a JPEG strip decodes however short it is
        fault = "the file is truncated"
    pixels = orientation.apply(_as_shown(page, samples))
    if fault:
        raise DamagedError(fault, pixels)
    return pixels


def _read_with_libtiff(page: TiffPage, samples: ndarray) -> bool:
    """It undoes LZW, which scanners like, nearly twice as fast; but it takes the whole file, and only a sound one."""
    file = page.parent.filehandle
    is_simple = page.bitspersample in (8, 16) and page.index == 0 and not page.is_subifd
    if page.compression != COMPRESSION.LZW or not is_simple or file.size > 2 * page.nbytes:
        return False
    file.seek(0)
    try:
        imagecodecs.tiff_decode(file.read(), out=samples.reshape(page.shape))
    except (imagecodecs.TiffError, ValueError):
        return False
    return True


def _as_shown(page: TiffPage, samples: ndarray) -> ndarray:
    """From tifffile's (planes, depth, H, W, interleaved). An extra channel is alpha only if it says so."""
    levels = samples[0, 0] if len(samples) == 1 else samples[:, 0, ..., 0].transpose(1, 2, 0)
    colours = 1 if page.photometric in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK) else 3
    extra = page.extrasamples[0] if page.extrasamples else EXTRASAMPLE.UNSPECIFIED
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        return ~to_eight_bits(levels[..., :1])
    channels = colours if extra == EXTRASAMPLE.UNSPECIFIED else colours + 1
    return to_eight_bits(levels[..., :channels], premultiplied=extra == EXTRASAMPLE.ASSOCALPHA)


def _convert(page: TiffPage, second_reader: Callable[[], ImageFile.ImageFile], _reduction: int) -> ndarray:
    if page.is_subifd:
        raise InputError("a nested page in this colour model cannot be read")
    image = second_reader()
    image.seek(page.index)
    return pillow.read_or_salvage(image)
