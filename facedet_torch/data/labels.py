"""Users' own labels, whatever their format: each is put on its image and page, and checked against it."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch

from facedet_torch.data.annotations import make_sample, table
from facedet_torch.data.folder import Folder
from facedet_torch.errors import InputError, UnreadableError, brief, check_choice
from facedet_torch.images import pages
from facedet_torch.images.documents import is_pdf
from facedet_torch.images.geometry import Size
from facedet_torch.structures import PAGE_MARK, Sample

YES = {"1", "1.0", "1,0", "x", "y", "yes", "true", "ja", "wahr", "oui", "vrai"}
NO = {"0", "0.0", "0,0", "", "-", "n", "no", "false", "nein", "falsch", "non", "faux", "n/a", "na", "nan", "none"}
FACE = re.compile(r"(human[ _-]?)?faces?", re.IGNORECASE)
MENTIONS_FACE = re.compile("(?<!sur)(?<!inter)(?<!type)face", re.IGNORECASE)
LARGEST_SHARE = 1.5  # coordinates that all stay below this are shares of the image, not pixels
LEAST_INSIDE = 0.1  # of a box's area


class Label(NamedTuple):
    """One face."""

    where: object  # for an error
    box: Sequence[float] | None  # x1 y1 x2 y2
    points: Sequence[float] | None = None  # five x y, NaN where not given
    tags: Collection[str] = ()
    ignored: bool = False
    is_centre: bool = False  # whether the box is only a point
    score: float = math.nan  # where the label came from a detector


@dataclass
class LabelledImage:
    where: object  # for an error
    name: str  # as the labels give it
    faces: list[Label] = field(default_factory=list)
    page: int = 0
    size: Size | None = None  # that the labels declare
    in_shares: bool = False  # whether coordinates are shares of the image's sides
    time: float | None = None  # of a video's frame, in seconds


class Frame(NamedTuple):
    """One page of a file."""

    page: int
    size: Size  # as the reader gives it
    unstretched: Size  # before its pixels are made square


class Frames:
    """The pages of files, read from their headers at most twice."""

    def __init__(self) -> None:
        self._all: dict[Path, list[Frame]] = {}

    def of(self, path: Path, page: int, where: object) -> Frame:
        """Beside a file of one picture, a page's number is a book's, and means that picture."""
        if page == 0:
            return self._read(path, 1)[0]
        if path not in self._all:
            self._all[path] = self._read(path, math.inf)
        frames = self._all[path]
        if len(frames) > 1 and not 0 <= page < len(frames):
            raise InputError(f"{where}: {path.name} has no page {page}; its pages are 0 to {len(frames) - 1}")
        return frames[page if len(frames) > 1 else 0]

    @staticmethod
    def _read(path: Path, most: float) -> list[Frame]:
        frames: list[Frame] = []
        try:
            with closing(pages(path)) as document:
                for page in document:
                    frames.append(Frame(page.index, page.size, page.picture.size))
                    if len(frames) >= most:
                        break
        except UnreadableError:
            if len(frames) < 2:  # later pages may be lost, if no label is on them
                raise
        return frames


def scale_to(frame: Frame, declared: Size | None, path: Path, where: object) -> tuple[float, float]:
    """What takes coordinates on a picture of the declared size to the reader's pixels.

    A PDF has no pixels of its own, and some tools ignore a pixel's shape. Any other difference means a resized copy or
    a tool that ignores the orientation tag, and the labels would lie in the wrong places.
    """
    if declared in (None, frame.size):
        return 1, 1
    assert declared
    (width, height), (their_width, their_height) = frame.size, declared
    across, down = width / their_width, height / their_height
    if declared == frame.unstretched or (math.isclose(across, down, rel_tol=0.02) and is_pdf(path)):
        return across, down
    raise InputError(f"{where} labels {path.name} as {their_width}×{their_height}, but upright it is {width}×{height}")


def to_samples(folder: Folder, labelled: Sequence[LabelledImage], may_repeat: bool = False) -> list[Sample]:
    """A sample for each page. With `may_repeat`, several entries for one page add up."""
    paths = folder.images(_first_places(labelled))
    frames = Frames()
    by_page: dict[tuple[Path, int], list[Label]] = {}
    times: dict[tuple[Path, int], float] = {}
    for image in labelled:
        path = paths[image.name]
        frame = frames.of(path, image.page, image.where)
        if (path, frame.page) in by_page and not may_repeat:
            raise InputError(f"{image.where} labels {folder.name_of(path)} a second time; keep one")
        scale = frame.size if image.in_shares else scale_to(frame, image.size, path, image.where)
        by_page.setdefault((path, frame.page), []).extend(_placed(face, scale, frame, path) for face in image.faces)
        if image.time is not None:
            times[path, frame.page] = image.time
    return [
        _sample(folder.name_of(path), path, page, times.get((path, page)), faces)
        for (path, page), faces in by_page.items()
    ]


def _first_places(labelled: Iterable[LabelledImage]) -> dict[str, object]:
    places: dict[str, object] = {}
    for image in labelled:
        places.setdefault(image.name, image.where)
    return places


def _placed(face: Label, scale: tuple[float, float], frame: Frame, path: Path) -> Label:
    """In the reader's pixels. A face that cannot be on that page is an error."""
    box, points = (part and [value * scale[n % 2] for n, value in enumerate(part)] for part in (face.box, face.points))
    width, height = frame.size
    if not (box or points):
        raise InputError(f"{face.where}: a face has neither a box nor points")
    known = [value for value in box or points or () if not math.isnan(value)]
    if not all(map(math.isfinite, box or ())):
        raise InputError(f"{face.where}: the box is not four numbers")
    if box and not face.is_centre and not (box[2] > box[0] and box[3] > box[1]):
        raise InputError(f"{face.where}: the box has no area; x2 must exceed x1, and y2 must exceed y1")
    if max(known) < LARGEST_SHARE and scale != frame.size:
        raise InputError(f"{face.where} gives a face as shares of the image; give it in pixels")
    left, top, right, bottom = box or (min(known[::2]), min(known[1::2]), max(known[::2]), max(known[1::2]))
    inside = (min(right, width) - max(left, 0)), (min(bottom, height) - max(top, 0))
    if min(inside) < 0 or math.prod(inside) < LEAST_INSIDE * (right - left) * (bottom - top):
        place = " ".join(f"{side:g}" for side in (left, top, right, bottom))
        raise InputError(f"{face.where}: the face at {place} lies outside {path.name}, which is {width}×{height}")
    return face._replace(box=box, points=points)


def _sample(name: str, path: Path, page: int, time: float | None, faces: list[Label]) -> Sample:
    return make_sample(
        f"{name}{PAGE_MARK}{page}" if page else name,
        path,
        table([face.box or [math.nan] * 4 for face in faces], 4),
        table([face.points or [math.nan] * 10 for face in faces], 5, 2),
        [face.tags for face in faces],
        page,
        time,
        ignored=torch.tensor([face.ignored for face in faces], dtype=torch.bool),
        scores=table([face.score for face in faces]),
    )


def declared_size(width: Any, height: Any) -> Size | None:
    """None where a tool has left it out, or written 0."""
    texts = [str(side).strip() for side in (width, height)]
    if not all(re.fullmatch(r"0*[1-9]\d*([.,]\d*)?", text) for text in texts):
        return None
    across, down = (round(float(text.replace(",", "."))) for text in texts)
    return across, down


def declared_score(value: Any) -> float:
    """NaN where there is none."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def is_yes(value: Any, what: str, where: object) -> bool:
    """A flag, as a number, a truth value or a word."""
    text = str(value).strip().lower()
    if text not in YES | NO:
        raise InputError(f"{where}: {what} is {brief(value)}, neither yes nor no")
    return text in YES


def face_classes(used: Collection[str], chosen: Any, where: object, listed: Collection[str] = ()) -> set[str]:
    """The classes that count as faces: those chosen, else the one named `face`, else the only one."""
    known = {*used, *listed}
    if wanted := set(map(str, chosen if isinstance(chosen, list | tuple) else [chosen])):
        for name in wanted:
            check_choice("class", name, sorted(known))
        return wanted
    faces = set(filter(FACE.fullmatch, known))
    others = set(used) - faces
    is_clear = not faces.isdisjoint(used) and not any(map(MENTIONS_FACE.search, others))
    if is_clear or not others:
        return faces
    if len(faces | others) > 1:
        raise ambiguous_classes(faces | others, where)
    return others


def ambiguous_classes(names: Collection[str], where: object) -> InputError:
    shown = ", ".join(sorted(set(names))[:12])
    return InputError(
        f"{where}: which of {shown} are faces? Name them, as in {{path: …, classes: [face]}} or --classes face"
    )


def tag_set(tags: str | Sequence[str]) -> set[str]:
    return {tag.strip().lower() for tag in (re.split("[;,|]", tags) if isinstance(tags, str) else tags)} - {""}


def attribute_tags(attributes: Iterable[tuple[str, Any]]) -> set[str]:
    """A ticked box gives its name, and a choice gives name=value."""
    tags = set()
    for name, value in attributes:
        text = str(value).strip().lower()
        if text in ("true", "1"):
            tags.add(name.lower())
        elif text not in ("false", "none") and re.search(r"[^\W\d]", text):
            tags.add(f"{name.lower()}={text}")
    return tags
