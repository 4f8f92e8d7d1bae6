"""Making the other outputs from a finished journal. Pictures that are there already are not made again."""

import os
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from PIL import Image
from tqdm import tqdm

from facedet_torch.archive import sidecars
from facedet_torch.archive.exporters.base import FileFormat, FolderFormat, PictureFile, Record, TextFile
from facedet_torch.archive.inputs import Input
from facedet_torch.archive.journal import File, Journal
from facedet_torch.archive.naming import EXPORT_CODE
from facedet_torch.archive.ownership import Ownership
from facedet_torch.errors import LONGEST_PATH, InputError, UnreadableError, shortened
from facedet_torch.files import MARK, stamp_of
from facedet_torch.rows import PDF_DPI, Row

if TYPE_CHECKING:
    from facedet_torch.images import Page

JPEG_QUALITY = 90
CHANGED = "it has changed since its faces were found; if only its tags have, export a copy of the rows"


@dataclass(frozen=True)
class Outputs:
    """What a command asks for."""

    formats: Sequence[tuple[Path, FileFormat | FolderFormat]]
    xmp: Path | None = None
    origin: sidecars.Origin = sidecars.Origin.DETECTION


class Problem(NamedTuple):
    """With one file's exports."""

    text: str
    is_failure: bool = True  # or else something of the user's was in the way, and stays


class Exports:
    def __init__(self, journal: Journal, outputs: Outputs, sources: Iterable[Path] = ()) -> None:
        """`sources` are further files that no output may replace."""
        self.journal = journal
        self.ownership = Ownership(journal)
        chosen = [(Path(os.path.realpath(path)), format) for path, format in outputs.formats]
        self.files = [(path, format) for path, format in chosen if isinstance(format, FileFormat)]
        self.folders = [(path, format) for path, format in chosen if isinstance(format, FolderFormat)]
        self.roots = {root for root, _ in self.folders}
        self.xmp = outputs.xmp and Path(os.path.realpath(outputs.xmp))
        self.origin = outputs.origin
        self._fixed = [path for path, _ in self.files]
        self._fixed += [root / name for root, format in self.folders for name in format.reserved]
        self._sources = [journal.path, journal.state, *sources]
        self._own = {str(path) for path in (*self._sources, *self._fixed)}
        self._sidecars: sidecars.Sidecars | None = None
        self._stop = threading.Event()
        self._failed: list[str] = []  # the export names of files that could not be read

    def check(self) -> None:
        """Before the job, so that hours of work do not end in a refusal."""
        files = [*self._sources, *self._fixed]
        folders = [*self.roots, *filter(None, [self.xmp])]
        for index, path in enumerate(files):
            others = [*files[:index], *files[index + 1 :], *folders]
            if any(Path(str(other).casefold()).is_relative_to(str(path).casefold()) for other in others):
                raise InputError(f"two outputs would be written to {path}")
        for root in folders:
            if root.exists() and not root.is_dir():
                raise InputError(f"{root} is a file, and this output is a folder")
        for root in self.roots:
            mark = root / MARK
            if mark.exists() and mark.read_text() != self.journal.digest and not self.ownership.is_ours(root, MARK):
                raise InputError(f"{root} holds the exports of another job or source; choose another folder")
        for path in self._fixed:
            self.ownership.check_free(path.parent, path.name)

    def is_output(self, item: Input) -> bool:
        if item.absolute in self._own:
            return True
        if not (code := EXPORT_CODE.search(item.absolute)):
            return False
        path = Path(item.absolute)
        if self.ownership.is_page_export(path.name):
            return True
        # Without a state, only the whole form tells an export from a scan whose name ends in a time or a UUID.
        is_face_or_copy = code["kind"] and path.parent.parent in self.roots
        is_thumbnail = path.parent.parent.name == "thumbnails" and path.parents[2] in self.roots
        return bool(is_face_or_copy or is_thumbnail)

    def write(self, cores: int, scanned: Iterable[str] = ()) -> Iterator[Problem]:
        """`scanned` are the folders that the user named, whose tree the sidecars mirror."""
        self.journal.db.executescript("PRAGMA synchronous = NORMAL")  # each export is a commit
        for path, file_format in self.files:
            with self.ownership.writing(path.parent, path.name) as partial:
                file_format.write(self._records, partial)
        if not (self.folders or self.xmp):
            return
        if self.xmp:
            folders = {os.path.dirname(file.absolute) for file in self.journal.files()}  # noqa: PTH120
            self._sidecars = sidecars.Sidecars(self.xmp, [*folders, *scanned], self.origin)
        for root in self.roots:
            self._write_text(root, TextFile(MARK, self.journal.digest.encode()))
        yield from self._write_pages(cores)
        self.ownership.remove_outdated(self.roots, self._failed)
        if self._sidecars:
            self._sidecars.remember_base()
        for root, format in self.folders:
            for text in format.summary(self._records):
                self._write_text(root, text)

    def _records(self) -> Iterator[Record]:
        for file in self.journal.files():
            yield from self._records_of(file)

    def _records_of(self, file: File) -> Iterator[Record]:
        for row in self.journal.rows(file):
            name = f"{file.export_name}-page{row['page']}" if row["page"] else file.export_name
            yield Record(row, Path(file.absolute), name)

    def _write_pages(self, cores: int) -> Iterator[Problem]:
        """A file to each thread, with only a few under way, so that memory stays flat."""
        files = tqdm(self.journal.files(), "exporting", self.journal.totals().files, leave=False, disable=None)
        jobs: deque[Future[list[Problem]]] = deque()
        with ThreadPoolExecutor(cores) as threads:
            try:
                for file in files:
                    jobs.append(threads.submit(self._write_file, file))
                    if len(jobs) > 4 * cores:
                        yield from jobs.popleft().result()
                for job in jobs:
                    yield from job.result()
            finally:
                self._stop.set()

    def _write_file(self, file: File) -> list[Problem]:
        problems: list[Problem] = []
        is_readable = True
        with ExitStack() as stack:
            document = None
            for record in self._records_of(file):
                if self._stop.is_set():
                    break
                row = record.row
                missing = self._write_texts(file, record)
                sidecar = self._sidecar_to_write(record)
                if not (is_readable and (missing or sidecar)):
                    continue
                try:
                    document = document or stack.enter_context(closing(self._pages(file, row)))
                    page = _page_of(row, document)
                    if sidecar and (reason := self._write_sidecar(sidecar, row, page)):
                        problems.append(Problem(f"left as it is, since {reason}: {sidecar}", False))
                    self._write_pictures(file, page, missing)
                except (InputError, MemoryError) as error:
                    cause = getattr(error, "cause", str(error) or "out of memory")
                    problems.append(Problem(f"cannot export {shortened(file.shown, LONGEST_PATH)}: {cause}"))
                    self._failed.append(file.export_name)
                    is_readable = False
        return problems

    def _sidecar_to_write(self, record: Record) -> Path | None:
        """Only a photo has one, and it describes the first page."""
        row = record.row
        is_photo = not row["page"] and "time" not in row and record.source.suffix.lower() != ".pdf"
        if not (self._sidecars and is_photo and record.has_picture):
            return None
        path = self._sidecars.path_of(record.source)
        return None if not row["faces"] and self._sidecars.clear(path) else path

    def _write_sidecar(self, path: Path, row: Row, page: "Page") -> str | None:
        assert self._sidecars
        is_video = page.picture.time is not None  # which labels do not tell
        return None if is_video else self._sidecars.write(path, sidecars.packet(row, page))

    def _write_texts(self, file: File, record: Record) -> list[tuple[Path, PictureFile]]:
        """Returns the page's pictures that are still to be made."""
        missing = []
        for root, format in self.folders:
            for export in format.page(record):
                if isinstance(export, TextFile):
                    self._write_text(root, export, file.export_name)
                elif not os.path.lexists(root / export.name) or self._has_another_size(root, export):
                    missing.append((root, export))
        return missing

    def _has_another_size(self, root: Path, export: PictureFile) -> bool:
        if not (export.size and self.ownership.is_ours(root, export.name)):
            return False
        with Image.open(root / export.name) as earlier:
            return earlier.size != export.size

    def _write_text(self, root: Path, text: TextFile, export_name: str | None = None) -> None:
        """One that someone has edited stays as it is."""
        path = root / text.name
        if os.path.lexists(path) and not (
            self.ownership.is_ours(root, text.name) and path.read_bytes() != text.content
        ):
            return
        with self.ownership.writing(root, text.name, export_name) as partial:
            partial.write_bytes(text.content)

    def _pages(self, file: File, row: Row) -> "Generator[Page, None, None]":
        from facedet_torch.images import pages  # with torch, which only pictures need

        with closing(pages(file.absolute, self.journal.settings.get("pdf_dpi") or _pdf_dpi(file, row))) as document:
            for page in document:
                if self._stop.is_set():
                    return
                if page.index == 0 and file.stamp and stamp_of(Path(file.absolute).stat()) != file.stamp:
                    raise UnreadableError(file.shown, CHANGED)
                yield page

    def _write_pictures(self, file: File, page: "Page", missing: list[tuple[Path, PictureFile]]) -> None:
        if not missing:
            return
        from facedet_torch.archive.scanner import room_for, use_threads

        use_threads(1)  # each core has a file
        with room_for(page, 1):
            pixels = page.salvage(max(page.size) / max(export.side for _, export in missing)).pixels
            for root, export in missing:
                with self.ownership.writing(root, export.name, file.export_name) as partial:
                    export.make(pixels).save(partial, quality=JPEG_QUALITY)


def _page_of(row: Row, document: "Iterator[Page]") -> "Page":
    page = next((page for page in document if page.index == row["page"]), None)
    if page is None or page.size != (row["width"], row["height"]):
        raise UnreadableError(row["path"], "it no longer reads as its rows say; touch it, and scan it again")
    return page


def _pdf_dpi(file: File, row: Row) -> float:
    """Where no state tells it: the whole resolution at which the page has its row's size."""
    from facedet_torch.images import read_size

    if Path(file.absolute).suffix.lower() != ".pdf":
        return PDF_DPI
    return round(PDF_DPI * max(row["width"], row["height"]) / max(read_size(file.absolute, row["page"])))
