"""A folder of images with a CSV of faces, as spreadsheets save it. `docs/data.md` lists the columns."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import torch

from facedet_torch.data.files import Folder, face_classes, make_sample, page_of, read_text, table, tag_set
from facedet_torch.errors import InputError
from facedet_torch.images import pages
from facedet_torch.structures import Dataset

SUFFIXES = (".csv", ".tsv")
IMAGE = ("image", "file", "filename", "path", "imagename", "imagepath", "filepath")
CORNERS = (("x1", "y1", "x2", "y2"), ("xmin", "ymin", "xmax", "ymax"), ("left", "top", "right", "bottom"))
SIZED = (("x", "y", "width", "height"), ("x", "y", "w", "h"), ("left", "top", "width", "height"))
EYES = (("leftx", "lefty", "rightx", "righty"), ("lefteyex", "lefteyey", "righteyex", "righteyey"))
LOWER_FACE = (("nosex", "nosey", "leftmouthx", "leftmouthy", "rightmouthx", "rightmouthy"),)
CENTRE = (("centrex", "centrey"), ("centerx", "centery"))
YES = {"1", "1.0", "1,0", "x", "y", "yes", "true", "ja", "wahr", "oui", "vrai"}
NO = {"0", "0.0", "0,0", "", "-", "n", "no", "false", "nein", "falsch", "non", "faux", "n/a", "na", "nan"}
NOT_TAGS = {
    "subject",
    "score",
    "page",
    "id",
    "class",
    "label",
    "error",
    "imagewidth",
    "imageheight",
    "tags",
    "tag",
    "ignore",
    *IMAGE,
}
NOT_TAGS.update(column for group in (*CORNERS, *SIZED, *EYES, *LOWER_FACE, *CENTRE) for column in group)


@dataclass(frozen=True)
class Face:
    where: str
    image: str
    box: list[float] | None
    points: list[float] | None  # ten numbers, NaN where not given
    tags: set[str]
    cells: dict[str, str]
    page: int
    ignored: bool


class Table:
    """The rows under the first line that names an image column and coordinates, whatever separates them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_text(path)
        line, self.separator, self.titles = self._header(text)
        self.columns = [_key(title) for title in self.titles]
        if doubled := next((c for c in self.columns if c and self.columns.count(c) > 1), None):
            raise InputError(f"{path}, line {line}: two columns are named {doubled}")
        self.image = next(column for column in IMAGE if column in self.columns)
        self.rows = [row for row in self._rows(text, self.separator, line) if _key(row[1][self.image]) != self.image]
        cells = [cell for _, row in self.rows for cell in row.values()]
        # One number that cannot be a count of thousands settles what the marks mean in the whole file.
        self.decimal_marks = {
            mark for mark in ",." for cell in cells if re.fullmatch(rf"-?\d+[{mark}](\d\d?|\d{{4,}})", cell)
        }

    def _header(self, text: str) -> tuple[int, str, list[str]]:
        for number, line in enumerate(text.split("\n", 50)[:50], 1):
            for separator in ",;\t|":
                titles = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                keys = set(map(_key, titles))
                if keys & set(IMAGE) and any(keys >= set(group) for group in CORNERS + SIZED + EYES + CENTRE):
                    return number, separator, titles
        raise InputError(
            f"{self.path} has no header with the columns image,x,y,width,height or image,x1,y1,x2,y2 "
            "or image,left_x,left_y,right_x,right_y"
        )

    def _rows(self, text: str, separator: str, header_line: int) -> Iterator[tuple[str, dict[str, str]]]:
        body = io.StringIO("".join(text.split("\n", header_line)[header_line:]))
        reader = csv.reader(body, delimiter=separator, skipinitialspace=True)
        try:
            for raw in reader:
                where, cells = (f"{self.path}, line {header_line + reader.line_num}", [cell.strip() for cell in raw])
                if any(cells[len(self.columns) :]):
                    raise InputError(f"{where}: {len(cells)} cells under a header of {len(self.columns)}")
                if any(cells):
                    yield where, dict(zip(self.columns, cells + [""] * len(self.columns), strict=False))
        except csv.Error as error:
            raise InputError(f"{self.path}, line {header_line + reader.line_num}: {error}") from error

    def number(self, cell: str, column: str, where: str) -> float:
        if re.fullmatch(r"-?[1-9]\d{0,2}[,.]\d{3}", cell):
            mark = cell[-4]
            if mark not in self.decimal_marks and (mark == "," or "," in self.decimal_marks or self.separator == ";"):
                raise InputError(f"{where}: {column} is {cell!r}, a fraction or thousands; drop thousands marks")
        try:
            value = float(cell.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"{where}: {column} is {cell!r}, not a number")
        return value

    def _group(self, spellings: tuple[tuple[str, ...], ...], where: str, row: dict[str, str]) -> list[float] | None:
        group = next((group for group in spellings if set(group) <= row.keys()), ())
        if any(row[column] for column in group):
            return [self.number(row[column], column, where) for column in group]
        return None

    def faces(self) -> Iterator[Face]:
        """A row with neither box nor points lists an image that has no face."""
        flags = {
            column: title.strip().lower()
            for column, title in zip(self.columns, self.titles, strict=True)
            if column and column not in NOT_TAGS and all(row[column].lower() in YES | NO for _, row in self.rows)
        }
        for where, row in self.rows:
            if row.get("error") and "imagewidth" in row:  # `detect` could not read that file
                continue
            if not row[self.image]:
                raise InputError(f"{where}: the image's name is empty")
            box = self._group(CORNERS, where, row)
            if not any(set(group) <= row.keys() for group in CORNERS) and (box := self._group(SIZED, where, row)):
                box = [box[0], box[1], box[0] + box[2], box[1] + box[3]]
            if box and (box[2] <= box[0] or box[3] <= box[1]):
                raise InputError(f"{where}: the box has no area")
            if points := self._group(EYES, where, row):
                if points[:2] == points[2:]:
                    raise InputError(f"{where}: both eyes are at one point")
                points += self._group(LOWER_FACE, where, row) or [math.nan] * 6
            if not box and not points and (centre := self._group(CENTRE, where, row)):
                box = centre * 2
            tags = tag_set(row.get("tags", row.get("tag", "")))
            tags |= {title for column, title in flags.items() if row[column].lower() in YES}
            if (ignored := row.get("ignore", "").lower()) not in YES | NO:
                raise InputError(f"{where}: ignore is {ignored!r}, neither yes nor no")
            page = int(self.number(row.get("page") or "0", "page", where))
            yield Face(
                where, re.sub("^'(?=[-=+@'])", "", row[self.image]), box, points, tags, row, page, ignored in YES
            )


def _key(title: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", title.lower())


def _has_pages(path: Path) -> bool:
    with closing(pages(path)) as document:
        return any(page.index for page in document)


def find_table(folder: Folder) -> Path:
    tables = folder.ending(SUFFIXES)
    if len(tables) != 1:
        raise InputError(f"{folder.root} holds {len(tables)} CSV files; give the path of the one with the labels")
    return tables[0]


def load_csv(folder: Folder, labels: Path | None = None, classes: Sequence[str] = ()) -> Dataset:
    labels = labels or find_table(folder)
    listed = list(Table(labels).faces())
    if 0 < max((max(face.box) for face in listed if face.box), default=0) <= 1:
        raise InputError(f"{labels} gives boxes as shares of the image; give them in pixels")
    # Only a column that mentions faces is about classes; another may hold people's names.
    kinds = [face.cells.get("class", face.cells.get("label", "")) for face in listed]
    wanted = face_classes(set(kinds), classes, labels) if classes or "face" in map(str.lower, kinds) else set(kinds)
    by_image: dict[tuple[Path, int], list[Face]] = defaultdict(list)
    for face, kind in zip(listed, kinds, strict=True):
        path = folder.image(face.image, face.where)
        # Beside a file of one picture, the column is the number of a book's page.
        page = face.page if face.page and _has_pages(path) else 0
        by_image[path, page] += [face] if (face.box or face.points) and (kind in wanted or not kind) else []
    samples = [
        make_sample(
            *page_of(folder, *page),
            table([face.box or [math.nan] * 4 for face in faces], 4),
            table([face.points or [math.nan] * 10 for face in faces], 5, 2),
            [face.tags for face in faces],
            ignored=torch.tensor([face.ignored for face in faces], dtype=torch.bool),
        )
        for page, faces in by_image.items()
    ]
    has_boxes = all((sample.boxes[:, 2] > sample.boxes[:, 0]).all() for sample in samples)
    return Dataset(folder.root.name, samples, "iou" if has_boxes else "centre")
