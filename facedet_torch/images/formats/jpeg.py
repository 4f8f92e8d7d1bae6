"""JPEG, by libjpeg-turbo. It decodes almost anything, so its warnings must tell damage from a harmless flaw.

A camera's MPO counts as its first picture, since the others are previews and depth maps.
"""

import math
import re
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from typing import BinaryIO

import simplejpeg
from numpy import ndarray
from PIL.JpegImagePlugin import JpegImageFile

from facedet_torch.errors import InputError
from facedet_torch.images.formats import DamagedError, Picture, contents, pillow

END = b"\xff\xd9"
RESTART_INTERVAL = b"\xff\xdd\x00\x04"
SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe](..)", re.DOTALL)  # a marker and its length
HUFFMAN_TABLES = re.compile(rb"\xff\xc4(..)", re.DOTALL)
LOST_DATA = re.compile("premature end|bad Huffman code|bad arithmetic code|instead of RST", re.IGNORECASE)
UNUSED_DATA = re.compile(r"(\d+) extraneous bytes before marker 0x(d[0-79])")
PADDING = 64  # bytes that some encoders leave before a marker
SECTOR = bytes(512)  # what a failing disk or an unfinished download leaves
FILL = 128  # the grey of blocks whose data never came


def pictures(file: BinaryIO) -> Iterator[Picture]:
    try:
        header = JpegImageFile(file)
    except SyntaxError as error:
        raise InputError(f"its header is damaged, or of a kind that cannot be read: {error}") from error
    scan_start = file.tell()
    orientation = pillow.orientation_of(header)
    aspect = orientation.upright_aspect(pillow.aspect_of(header))
    yield Picture(
        orientation.upright_size(header.size), partial(_decode, file, header, scan_start), aspect, orientation
    )


def _decode(file: BinaryIO, header: JpegImageFile, scan_start: int, reduction: int) -> ndarray:
    data = contents(file)
    head = _without_stray_bytes(data[:scan_start])  # only the first warning is reported, and these would be it
    has_end = data.endswith(END) or data.find(END, scan_start) >= 0
    is_blank_to_the_end = not has_end and data.endswith(SECTOR)
    if len(head) < scan_start or not has_end:  # phones leave out the end. If more is missing, the decoder says so
        data = head + data[scan_start:] + END * (not has_end)
    width, height = (math.ceil(side / reduction) for side in header.size)
    colours = {"L": "GRAY", "RGB": "RGB", "CMYK": "CMYK"}[header.mode]
    damage = None
    try:
        pixels = simplejpeg.decode_jpeg(data, colours, min_width=width, min_height=height, strict=True)
        if colours == "CMYK":  # Pillow knows which programs store the inks inverted
            pixels = _decode_leniently(data, width, height)
        if _has_blank_sector(data, header, len(head)):
            damage = "a part of its data is zeros"
    except ValueError as warning:
        pixels = _decode_leniently(data, width, height)
        is_unfinished = LOST_DATA.search(str(warning)) or (pixels[-1, -64:] == FILL).all()
        if is_unfinished or (has_end and _lost_its_place(str(warning), data, head)):
            damage = f"its data is truncated or corrupt ({warning})"
    if is_blank_to_the_end:
        damage = "its data is truncated, and filled up with zeros"
    pixels = pillow.orientation_of(header).apply(pixels)
    if damage:
        raise DamagedError(damage, pixels)
    return pixels


def _without_stray_bytes(head: bytes) -> bytes:
    """The segments before the scan, without whatever lies between them."""
    parts = [head[:2]]
    end = 2
    while segment := SEGMENT.search(head, end):
        end = segment.start(1) + max(2, int.from_bytes(segment[1]))
        parts.append(head[segment.start() : end])
    return b"".join(parts)


def _decode_leniently(data: bytes, width: int, height: int) -> ndarray:
    """As stored, whatever its orientation tag says."""
    image = JpegImageFile(BytesIO(data))
    image.draft(None, (width, height))
    image.info.clear()
    image.getexif().clear()
    try:
        return pillow.read_or_salvage(image)
    except DamagedError as error:  # Pillow also stumbles over what follows a whole picture
        return error.rest


def _lost_its_place(warning: str, data: bytes, head: bytes) -> bool:
    """The decoder did if it left much data unused before the end or a restart, other than padding."""
    if not (unused := UNUSED_DATA.search(warning)) or int(unused[1]) <= PADDING:
        return False
    marker = bytes.fromhex(f"ff{unused[2]}")
    is_expected = marker == END or RESTART_INTERVAL in head
    return is_expected and bytes(PADDING) + marker not in data


def _has_blank_sector(data: bytes, header: JpegImageFile, scan_start: int) -> bool:
    """Zeros are valid codes, and may decode with no warning. An encoder writes so many only for a flat area."""
    zeros = data.find(SECTOR, scan_start)
    if zeros < 0 or zeros > data.find(END, scan_start) or header.info.get("progressive"):
        return False
    return _commonest_symbols(data[:scan_start]).get(0x10, 0) != 0  # in the first AC table, 0 ends a flat block


def _commonest_symbols(header: bytes) -> dict[int, int]:
    """For each Huffman table, the symbol whose code is all zeros. The picture's tables follow its thumbnail's."""
    symbols = {}
    for segment in HUFFMAN_TABLES.finditer(header):
        tables = header[segment.end() : segment.start(1) + int.from_bytes(segment[1])]
        while len(tables) > 17:  # the table's number, 16 counts, and its symbols
            symbols[tables[0]] = tables[17]
            tables = tables[17 + sum(tables[1:17]) :]
    return symbols
