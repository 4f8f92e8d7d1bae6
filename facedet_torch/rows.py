"""Results as text: the JSON line of an image, and CSV."""

import csv
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

Row = dict[str, Any]  # one page, with the keys of `make_row`
Face = dict[str, Any]  # "box", "score" and "landmarks"

LANDMARKS = ("left_eye", "right_eye", "nose", "left_mouth", "right_mouth")  # as seen in the image
RAW_SUFFIXES = {
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".iiq", ".k25", ".kdc", ".mef"),
    *(".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"),
}
PDF_DPI = 200  # by default, a PDF page's pixels are those at this resolution


def make_row(
    path: str, page: int, size: tuple[int, int] | None, faces: Sequence[Face] = (), error: str | None = None
) -> Row:
    width, height = size or (None, None)
    return {"path": path, "page": page, "width": width, "height": height, "faces": list(faces), "error": error}


def json_line(value: Any) -> bytes:
    """A file name's bytes that are not UTF-8 become JSON escapes, which Python reads back as they were."""
    text = json.dumps(value, ensure_ascii=False)
    for mark in "\x85\u2028\u2029":  # some readers end a line at these
        text = text.replace(mark, f"\\u{ord(mark):04x}")
    return text.encode(errors="backslashreplace") + b"\n"


def line_start(path: str) -> bytes:
    """A row's line, up to the key after its path."""
    return json_line({"path": path}).removesuffix(b"}\n") + b", "


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows([_as_cell(value) for value in row] for row in rows)


def _as_cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str):
        return f"'{value}" if value.startswith(("=", "+", "-", "@", "'", "\t", "\r")) else value
    return f"{value:.7g}" if isinstance(value, float) else value
