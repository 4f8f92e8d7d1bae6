"""A folder of images with a CSV of faces. `docs/data.md` lists the columns."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from facedet_torch.data import labels as common
from facedet_torch.data.folder import Folder
from facedet_torch.data.formats.spreadsheet import Entry, Spreadsheet
from facedet_torch.data.labels import NO, YES, Label, LabelledImage
from facedet_torch.errors import InputError
from facedet_torch.images.geometry import Size
from facedet_torch.structures import Dataset

Spellings = tuple[tuple[str, ...], ...]  # of a group of columns

SUFFIXES = (".csv", ".tsv")
IMAGE = ("image", "file", "filename", "path", "imagename", "imagepath", "filepath")
CORNERS = (("x1", "y1", "x2", "y2"), ("xmin", "ymin", "xmax", "ymax"), ("left", "top", "right", "bottom"))
SIZED = (("x", "y", "width", "height"), ("x", "y", "w", "h"), ("left", "top", "width", "height"))
EYES = (("leftx", "lefty", "rightx", "righty"), ("lefteyex", "lefteyey", "righteyex", "righteyey"))
LOWER_FACE = (("nosex", "nosey", "leftmouthx", "leftmouthy", "rightmouthx", "rightmouthy"),)
CENTRE = (("centrex", "centrey"), ("centerx", "centery"))
IMAGE_SIZE = (("imagewidth", "imageheight"), ("imgwidth", "imgheight"))
GROUPS = (*CORNERS, *SIZED, *EYES, *LOWER_FACE, *CENTRE, *IMAGE_SIZE)
NOT_TAGS = {"subject", "score", "page", "time", "id", "class", "label", "error", "tags", "tag", "ignore"}
NOT_TAGS.update(IMAGE, *GROUPS)
EXPECTED = "image,x,y,width,height or image,x1,y1,x2,y2 or image,left_x,left_y,right_x,right_y"


def load(folder: Folder, labels: Path | None = None, classes: Sequence[str] = ()) -> Dataset:
    faces = FaceTable(labels or folder.only(SUFFIXES, "CSV"))
    rows = list(faces.rows())
    column = "class" if "class" in faces.columns else "label"
    kinds = [entry.cells.get(column, "") for entry, image in rows if image.faces]
    wanted = _wanted(set(kinds) - {""}, classes, column, faces.path) | {""}
    for entry, image in rows:
        if entry.cells.get(column, "") not in wanted:
            image.faces.clear()
    samples = common.to_samples(folder, [image for _, image in rows], may_repeat=True)
    has_boxes = all((sample.boxes[:, 2] > sample.boxes[:, 0]).all() for sample in samples)
    return Dataset(folder.root.name, samples, "iou" if has_boxes else "centre")


def _wanted(kinds: set[str], chosen: Sequence[str], column: str, where: Path) -> set[str]:
    """A `label` column that never mentions faces holds people's names, and those may also stand beside `face`."""
    if not chosen and column == "label" and not any(map(common.MENTIONS_FACE.search, kinds)):
        return kinds
    wanted = common.face_classes(kinds, chosen, where)
    if not chosen and column == "label" and wanted != kinds:
        raise common.ambiguous_classes(kinds, where)
    return wanted


class FaceTable(Spreadsheet):
    def __init__(self, path: Path) -> None:
        super().__init__(path, _is_header, EXPECTED)
        self._image = next(column for column in IMAGE if column in self.columns)
        self._flags = {
            column: title.strip().lower()
            for column, title in zip(self.columns, self.titles, strict=True)
            if column and column not in NOT_TAGS and self._holds_yes_or_no(column)
        }

    def rows(self) -> Iterator[tuple[Entry, LabelledImage]]:
        """Each row as an image with one face, or with none if it has neither box nor points."""
        for entry in self.entries:
            where, cells = entry
            if cells.get("error") and "imagewidth" in cells:  # `detect` could not read that page
                continue
            if not cells[self._image]:
                raise InputError(f"{where}: the image's name is empty")
            name = re.sub("^'(?=[-=+@'\t])", "", cells[self._image])  # `write_csv` guards what looks like a formula
            page = int(self.number(entry, "page")) if cells.get("page") else 0
            face = self._label(entry)
            size = self._size(entry, face)
            yield entry, LabelledImage(where, name, [face] if face else [], page, size, time=_seconds(cells))

    def _label(self, entry: Entry) -> Label | None:
        where, cells = entry
        box = self._box(entry)
        points = self._numbers(EYES, entry)
        if points:
            if points[:2] == points[2:]:
                raise InputError(f"{where}: both eyes are at one point")
            points += self._numbers(LOWER_FACE, entry) or [math.nan] * 6
        centre = None if box or points else self._numbers(CENTRE, entry)
        tags = common.tag_set(cells.get("tags", cells.get("tag", "")))
        tags |= {title for column, title in self._flags.items() if cells[column].lower() in YES}
        ignored = common.is_yes(cells.get("ignore", ""), "ignore", where)
        if centre:
            return Label(where, centre * 2, None, tags, ignored, is_centre=True)
        score = self.number(entry, "score") if re.search(r"\d", cells.get("score", "")) else math.nan
        return Label(where, box, points, tags, ignored, score=score) if box or points else None

    def _box(self, entry: Entry) -> list[float] | None:
        if self._spelling(CORNERS):
            box = self._numbers(CORNERS, entry)
        elif box := self._numbers(SIZED, entry):
            left, top, width, height = box
            box = [left, top, left + width, top + height]
        return box

    def _size(self, entry: Entry, face: Label | None) -> Size | None:
        """Beside a box's corners, `width` and `height` are the image's, unless they are the box's own."""
        if columns := self._spelling(IMAGE_SIZE):
            return common.declared_size(*(entry.cells[column] for column in columns))
        size = common.declared_size(entry.cells.get("width"), entry.cells.get("height"))
        if not (size and face and face.box and self._spelling(CORNERS)):
            return None
        left, top, right, bottom = face.box
        return None if math.dist(size, (right - left, bottom - top)) < 3 else size

    def _spelling(self, spellings: Spellings) -> tuple[str, ...]:
        return next((group for group in spellings if all(column in self.columns for column in group)), ())

    def _numbers(self, spellings: Spellings, entry: Entry) -> list[float] | None:
        group = self._spelling(spellings)
        return [self.number(entry, column) for column in group] if any(map(entry.cells.get, group)) else None

    def _holds_yes_or_no(self, column: str) -> bool:
        return {entry.cells[column].lower() for entry in self.entries} <= YES | NO


def _seconds(cells: dict[str, str]) -> float | None:
    """A frame's time, as `detect` writes it. Other tables may use that column for a time of day."""
    time = cells.get("time", "")
    return float(time.replace(",", ".")) if re.fullmatch(r"-?\d{1,9}([.,]\d+)?", time) else None


def _is_header(columns: set[str]) -> bool:
    has_coordinates = any(columns >= set(group) for group in (*CORNERS, *SIZED, *EYES, *CENTRE))
    return has_coordinates and not columns.isdisjoint(IMAGE)
