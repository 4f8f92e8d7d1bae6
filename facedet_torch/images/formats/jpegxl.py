"""JPEG XL, by libjxl, which also applies the orientation."""

from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

import imagecodecs
from numpy import ndarray

from facedet_torch.errors import InputError
from facedet_torch.images.depth import to_eight_bits
from facedet_torch.images.formats import Picture, contents
from facedet_torch.images.geometry import Orientation, Size, check_size

CODESTREAM = b"\xff\x0a"
RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))  # width to height, as a header may name them
SIDE_BITS = (9, 13, 18, 30)


def pictures(file: BinaryIO) -> Iterator[Picture]:
    data = contents(file)
    size, tagged = _read_header(_codestream(data))
    if tagged is None:
        yield Picture(size, lambda _reduction: to_eight_bits(_decode(data)))
        return
    # It may be turned or animated, which the library tells only by decoding.
    check_size(*size)
    levels = _decode(data)
    is_animated = levels.ndim == 4 or (levels.ndim == 3 and levels.shape[1:] in (size, size[::-1]))
    for frame in levels if is_animated else [levels]:
        yield Picture((frame.shape[1], frame.shape[0]), partial(_convert, frame), 1, tagged)


def _decode(data: bytes) -> ndarray:
    try:
        return imagecodecs.jpegxl_decode(data)
    except (imagecodecs.JpegxlError, RuntimeError) as error:
        raise InputError(f"damaged: {error}") from error


def _convert(frame: ndarray, _reduction: int) -> ndarray:
    return to_eight_bits(frame)


def _codestream(data: bytes) -> bytes:
    """Its first bytes, whether it is bare or in a container's box."""
    start = 0
    while start < len(data) and not data.startswith(CODESTREAM, start):
        length = int.from_bytes(data[start : start + 4])
        kind = data[start + 4 : start + 8]
        if kind in (b"jxlc", b"jxlp"):
            start = data.index(CODESTREAM, start + 8)
        else:
            start += max(length, 8)
    return data[start + 2 : start + 18]


def _read_header(head: bytes) -> tuple[Size, Orientation | None]:
    """The stored size, and the orientation; None if the picture has none, nor an animation or other extra field."""
    bits = int.from_bytes(head, "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    def side() -> int:
        return 8 * (take(5) + 1) if is_small else take(SIDE_BITS[take(2)]) + 1

    is_small = take(1)
    height = side()
    if ratio := take(3):
        across, down = RATIOS[ratio - 1]
        width = height * across // down
    else:
        width = side()
    all_default = take(1)
    return (width, height), None if all_default or not take(1) else Orientation.from_tag(take(3) + 1)
