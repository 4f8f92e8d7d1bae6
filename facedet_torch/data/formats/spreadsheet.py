"""A CSV as spreadsheets save it: any separator, decimal commas, empty rows, and a title above the header."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from facedet_torch.errors import InputError
from facedet_torch.files import read_text

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # lines


class Entry(NamedTuple):
    where: str
    cells: dict[str, str]  # by column


class Spreadsheet:
    """The rows under the first line that `is_header` accepts. Columns go by their titles' letters and digits."""

    def __init__(self, path: Path, is_header: Callable[[set[str]], bool], expected: str) -> None:
        self.path = path
        text = read_text(path)
        if not (header := next(_headers(text, is_header), None)):
            raise InputError(f"{path} has no header with the columns {expected}")
        line, self.separator, self.titles = header
        self.columns = [_column(title) for title in self.titles]
        if doubled := next((c for c in self.columns if c and self.columns.count(c) > 1), None):
            raise InputError(f"{path}, line {line}: two columns are named {doubled}")
        self.entries = list(self._entries(text, line))
        cells = [cell for entry in self.entries for cell in entry.cells.values()]
        # One number that cannot be a count of thousands settles what the marks mean in the whole file.
        self._decimal_marks = {
            mark for mark in ",." for cell in cells if re.fullmatch(rf"-?\d+[{mark}](\d\d?|\d{{4,}})", cell)
        }

    def number(self, entry: Entry, column: str) -> float:
        cell = entry.cells.get(column, "")
        if re.fullmatch(r"-?[1-9]\d{0,2}[,.]\d{3}", cell) and self._may_mark_thousands(cell[-4]):
            raise InputError(f"{entry.where}: {column} is {cell!r}, a fraction or thousands; drop thousands marks")
        try:
            value = float(cell.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"{entry.where}: {column} is {cell!r}, not a number")
        return value

    def _may_mark_thousands(self, mark: str) -> bool:
        return mark not in self._decimal_marks and (mark == "," or "," in self._decimal_marks or self.separator == ";")

    def _entries(self, text: str, header_line: int) -> Iterator[Entry]:
        body = io.StringIO("".join(text.split("\n", header_line)[header_line:]))
        reader = csv.reader(body, delimiter=self.separator, skipinitialspace=True)
        width = len(self.columns)
        try:
            for raw in reader:
                where = f"{self.path}, line {header_line + reader.line_num}"
                cells = [cell.strip() for cell in raw] + [""] * width
                if any(cells[width:]):
                    raise InputError(f"{where}: {len(raw)} cells under a header of {width}")
                is_header_again = (
                    _column(cells[0]) == self.columns[0] and list(map(_column, cells[:width])) == self.columns
                )
                if any(cells) and not is_header_again:
                    yield Entry(where, dict(zip(self.columns, cells, strict=False)))
        except csv.Error as error:
            raise InputError(f"{self.path}, line {header_line + reader.line_num}: {error}") from error


def _headers(text: str, is_header: Callable[[set[str]], bool]) -> Iterator[tuple[int, str, list[str]]]:
    """Each line's number, separator and titles, if it passes for the header."""
    for number, line in enumerate(text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN], 1):
        for separator in SEPARATORS:
            titles = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
            if is_header(set(map(_column, titles))):
                yield number, separator, titles


def _column(title: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", title.lower())
