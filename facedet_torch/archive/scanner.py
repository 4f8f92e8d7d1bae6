"""Files in, rows out: the work that a thread here, or a Ray task elsewhere, does."""

import hashlib
import json
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from facedet_torch.archive.messages import Begun, Event, Finished, Found, Opened, Options, Ready, Setup, Task
from facedet_torch.archive.turns import merged, page_turn, unturned
from facedet_torch.detector import Detector, move_faces
from facedet_torch.detectors import load
from facedet_torch.errors import UnreadableError
from facedet_torch.files import fingerprint
from facedet_torch.images import Page, pages
from facedet_torch.rows import Row, make_row
from facedet_torch.structures import Detections

LARGE = 2**24  # pixels: a larger page waits for its turn, and then gets every core
BATCH_PIXELS = 2**24  # that wait to be detected together on a GPU
CLEAR_FACE = 32  # pixels: a JPEG is decoded reduced while the smallest wanted face stays this large

_large_pages = threading.Lock()
_card = threading.Lock()


class Decoded(NamedTuple):
    row: Row  # to be filled in
    pixels: Tensor
    scale: int  # the page's pixels for each of these


@dataclass
class Outbox:
    """Events that wait until the rows among them are filled in."""

    events: list[Event] = field(default_factory=list)
    undetected: list[Decoded] = field(default_factory=list)

    @property
    def pixels(self) -> int:
        return sum(decoded.pixels[0].numel() for decoded in self.undetected)


@dataclass(frozen=True)
class Scanner:
    detector: Detector
    options: Options
    cores: int
    waiting: list[Decoded] = field(default_factory=list)  # for a GPU, from all the threads

    @staticmethod
    def prepare(setup: Setup, options: Options) -> "Scanner":
        """It has detected once, so that a fault of the machine ends the job, and is not blamed on each file."""
        detector = load(setup.model, setup.device, peers_root=setup.peers_root)
        search = detector.search(options.threshold, options.min_size, options.max_size, options.max_faces)
        detector(torch.zeros(64, 64, 3, dtype=torch.uint8).permute(2, 0, 1))
        return Scanner(detector, replace(options, threshold=search.threshold), setup.cores or torch.get_num_threads())

    @property
    def ready(self) -> Ready:
        return Ready(_identity(self.detector), self.options, self.cores, self.detector.device.type != "cpu")

    def scan(self, tasks: Sequence[Task], busy: Callable[[], int] = lambda: 1) -> Iterator[list[Event]]:
        """Events as they come about. `busy` tells how many calls want the cores."""
        outbox = Outbox()
        for task in tasks:
            outbox.events.append(Opened(task.file, fingerprint(task.path)))
            yield from self._scan_file(task, outbox, busy)
            outbox.events.append(Finished(task.file))
        yield self._empty(outbox)

    def _scan_file(self, task: Task, outbox: Outbox, busy: Callable[[], int]) -> Iterator[list[Event]]:
        following, last_error = task.start, None
        try:
            if task.error:
                raise UnreadableError(task.path, task.error)
            with closing(pages(task.path, self.options.pdf_dpi)) as document:
                for page in document:
                    following = max(following, page.index + 1)
                    if page.index < task.start or page.index % self.options.every:
                        yield []
                        continue
                    if task.strikes:
                        yield [Begun(task.file, page.index, page.size)]
                    use_threads(max(1, self.cores // busy()))
                    last_error = self._take(task, page, outbox)["error"]
                    if not outbox.undetected:
                        yield self._empty(outbox)
        except UnreadableError as error:
            if error.cause != last_error:  # moving on may meet the same fault again
                outbox.events.append(Found(task.file, make_row(task.path, following, None, error=error.cause)))

    def _take(self, task: Task, page: Page, outbox: Outbox) -> Row:
        """Decode a page. On a GPU, a small one then waits to be detected with others."""
        row = make_row(task.path, page.index, page.size)
        if (time := page.picture.time) is not None:
            row["time"] = None if math.isnan(time) else round(time, 6)
        outbox.events.append(Found(task.file, row))
        with room_for(page, self.cores) as is_large:
            try:
                outbox.undetected.append(self._decode(page, row))
            except UnreadableError as error:  # the next page may be whole
                row["error"] = error.cause
            if is_large or task.strikes or self.detector.device.type == "cpu" or outbox.pixels > BATCH_PIXELS:
                self._detect(outbox.undetected)
        return row

    def _empty(self, outbox: Outbox) -> list[Event]:
        self._detect(outbox.undetected)
        events = outbox.events
        outbox.events = []
        return events

    def _decode(self, page: Page, row: Row) -> Decoded:
        pixels, row["error"] = page.salvage((self.options.min_size or 0) / CLEAR_FACE)
        scale = 2 ** max(0, round(math.log2(max(page.size) / max(pixels.shape[1:]))))
        if scale == 1:
            row["height"], row["width"] = pixels.shape[1:]
        return Decoded(row, pixels, scale)

    def _detect(self, batch: list[Decoded]) -> None:
        """Fill in the batch's rows, and empty it. On a GPU, the thread that gets the card takes all that waits."""
        if self.detector.device.type == "cpu":
            self._fill_rows(batch)
        elif batch:
            self.waiting.extend(batch)
            with _card:
                taken = self.waiting.copy()
                self._fill_rows(taken)
                del self.waiting[: len(taken)]  # only now, so that a failure leaves no row looking finished
        batch.clear()

    def _fill_rows(self, batch: list[Decoded]) -> None:
        for scale in {decoded.scale for decoded in batch}:
            group = [decoded for decoded in batch if decoded.scale == scale]
            by_turn = [self._find(group, scale, turns) for turns in range(4 if self.options.turns else 1)]
            for decoded, attempts in zip(group, zip(*by_turn, strict=True), strict=True):
                self._fill(decoded, attempts)

    def _find(self, group: list[Decoded], scale: int, turns: int) -> list[Detections]:
        options = self.options
        found = self.detector(
            [decoded.pixels.rot90(turns, (1, 2)) if turns else decoded.pixels for decoded in group],
            threshold=options.threshold,
            min_size=options.min_size and options.min_size / scale,
            max_size=options.max_size and options.max_size / scale,
            max_faces=options.max_faces and options.max_faces + 1,  # one more tells whether the limit cuts
        )
        return move_faces(found, torch.device("cpu"))

    def _fill(self, decoded: Decoded, attempts: Sequence[Detections]) -> None:
        """`attempts` are the faces found at each quarter turn."""
        row, limit = decoded.row, self.options.max_faces
        if self.options.turns:
            _, height, width = decoded.pixels.shape
            found, degrees = merged([unturned(faces, turns, height, width) for turns, faces in enumerate(attempts)])
            if found.roll is not None:  # a model that finds faces at any angle may do best at any turn
                degrees = (-found.roll / 90).round().long() % 4 * 90
            row["turn"] = page_turn(found.scores, degrees, self.options.threshold or 0)
            upright = zip(_in_page_pixels(found, decoded).to_dicts(), degrees.tolist(), strict=True)
            faces = [face | {"turn": turn} for face, turn in upright]
        else:
            faces = _in_page_pixels(attempts[0], decoded).to_dicts()
        row["faces"] = faces[:limit]
        if limit and len(faces) > limit:
            row["truncated"] = True


@contextmanager
def room_for(page: Page, cores: int) -> Iterator[bool]:
    """Keeps memory bounded however many threads there are: only one holds a large page. Gives whether it is one."""
    if math.prod(page.size) <= LARGE:
        yield False
        return
    with _large_pages:
        use_threads(cores)
        yield True


def use_threads(count: int) -> None:
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)


def _identity(detector: Detector) -> str:
    preprocessing = getattr(detector, "preprocessing", None)
    arguments = getattr(getattr(detector, "classifier", None), "arguments", None)
    digest = hashlib.sha256(json.dumps([preprocessing, arguments]).encode())
    for tensor in detector.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return f"{detector.name} {digest.hexdigest()[:12]}"


def _in_page_pixels(found: Detections, decoded: Decoded) -> Detections:
    """From those of the reduced picture."""
    if decoded.scale == 1:
        return found
    page_size = torch.tensor([decoded.row["width"], decoded.row["height"]] * 2)
    landmarks = None if found.landmarks is None else found.landmarks * decoded.scale
    return Detections((found.boxes * decoded.scale).minimum(page_size), found.scores, landmarks)
