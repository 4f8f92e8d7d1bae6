"""PDF pages, rendered by PDFium."""

import math
import threading
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any, BinaryIO

from numpy import ndarray

from facedet_torch.errors import require
from facedet_torch.images.formats import Picture

POINTS = 72  # in an inch

_pdfium = threading.RLock()  # that library is not thread-safe


def pictures(file: BinaryIO, dpi: float) -> Iterator[Picture]:
    library = require("pypdfium2", "PDF", "pdf")
    scale = dpi / POINTS
    with _pdfium:
        document = library.PdfDocument(file)
        count = len(document)
    try:
        for index in range(count):
            try:
                with _pdfium:
                    width, height = document.get_page_size(index)
            except library.PdfiumError:  # rendering will give the cause, and the next page may be whole
                width = height = 0
            size = math.ceil(width * scale), math.ceil(height * scale)
            yield Picture(size, partial(_render, document, index, scale))
    finally:
        with _pdfium:
            document.close()


def _render(document: Any, index: int, scale: float, _reduction: int) -> ndarray:
    with _pdfium, closing(document[index]) as page, closing(page.render(scale, rev_byteorder=True)) as bitmap:
        return bitmap.to_numpy()[..., :3].copy()
