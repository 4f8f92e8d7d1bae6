"""Making the other outputs from a finished journal. Pictures that are there already are not made again."""

import os
import threading
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from facedet_torch.archive.exporters import FORMATS
from facedet_torch.archive.exporters.base import FileFormat, FolderFormat, PictureFile, Record, TextFile
from facedet_torch.archive.inputs import Input
from facedet_torch.archive.journal import File, Journal
from facedet_torch.archive.naming import EXPORT_CODE
from facedet_torch.archive.ownership import Ownership
from facedet_torch.errors import InputError, UnreadableError
from facedet_torch.files import stamp_of

if TYPE_CHECKING:
    from facedet_torch.images import Page

MARK = ".facedet"  # in a folder of exports: the digest of the settings that they were made with
JPEG_QUALITY = 90


class Exports:
    def __init__(self, journal: Journal, targets: Mapping[str, Path]) -> None:
        """`targets` has a path for each wanted key of FORMATS."""
        self.journal = journal
        self.ownership = Ownership(journal)
        chosen = [(Path(os.path.realpath(path)), FORMATS[name]) for name, path in targets.items()]
        self.files = [(path, format) for path, format in chosen if isinstance(format, FileFormat)]
        self.folders = [(path, format) for path, format in chosen if isinstance(format, FolderFormat)]
        self.roots = {root for root, _ in self.folders}
        self._fixed = [path for path, _ in self.files]
        self._fixed += [root / name for root, format in self.folders for name in format.reserved]
        self._own = {str(path) for path in (journal.path, journal.state, *self._fixed)}
        self._stop = threading.Event()

    def check(self) -> None:
        """Before the job, so that hours of work do not end in a refusal."""
        files = [self.journal.path, self.journal.state, *self._fixed]
        for index, path in enumerate(files):
            others = [*files[:index], *files[index + 1 :], *self.roots]
            if any(Path(str(other).casefold()).is_relative_to(str(path).casefold()) for other in others):
                raise InputError(f"two outputs would be written to {path}")
        for root in self.roots:
            if root.exists() and not root.is_dir():
                raise InputError(f"{root} is a file, and this output is a folder")
            mark = root / MARK
            if mark.exists() and mark.read_text() != self.journal.digest and not self.ownership.is_ours(root, MARK):
                raise InputError(f"{root} holds another job's exports; choose another folder")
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

    def write(self, pdf_dpi: float, cores: int) -> Iterator[str]:
        """Yields what went wrong with each file that could not be read again."""
        self.journal.db.executescript("PRAGMA synchronous = NORMAL")  # each export is a commit
        for path, file_format in self.files:
            with self.ownership.writing(path.parent, path.name) as partial:
                file_format.write(self._records, partial)
        if not self.folders:
            return
        self.ownership.remove_outdated(self.roots)
        for root in self.roots:
            self._write_text(root, TextFile(MARK, self.journal.digest.encode()))
        yield from self._write_pages(pdf_dpi, cores)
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

    def _write_pages(self, pdf_dpi: float, cores: int) -> Iterator[str]:
        """A file to each thread, with only a few under way, so that memory stays flat."""
        files = tqdm(self.journal.files(), "exporting", self.journal.totals().files, leave=False, disable=None)
        jobs: deque[Future[str | None]] = deque()
        with ThreadPoolExecutor(cores) as threads:
            try:
                for file in files:
                    jobs.append(threads.submit(self._write_file, file, pdf_dpi))
                    if len(jobs) > 4 * cores and (problem := jobs.popleft().result()):
                        yield problem
                yield from filter(None, (job.result() for job in jobs))
            finally:
                self._stop.set()

    def _write_file(self, file: File, pdf_dpi: float) -> str | None:
        problem = None
        with ExitStack() as stack:
            document = None
            for record in self._records_of(file):
                if self._stop.is_set():
                    break
                if not (missing := self._write_texts(file, record)) or problem:
                    continue
                try:
                    document = document or stack.enter_context(closing(self._pages(file, pdf_dpi)))
                    self._write_pictures(file, record, document, missing)
                except (UnreadableError, MemoryError) as error:
                    problem = f"cannot export {file.shown}: {getattr(error, 'cause', 'out of memory')}"
        return problem

    def _write_texts(self, file: File, record: Record) -> list[tuple[Path, PictureFile]]:
        """Returns the page's pictures that are still to be made."""
        missing = []
        for root, format in self.folders:
            for export in format.page(record):
                if isinstance(export, TextFile):
                    self._write_text(root, export, file.export_name)
                elif not os.path.lexists(root / export.name):
                    missing.append((root, export))
        return missing

    def _write_text(self, root: Path, text: TextFile, export_name: str | None = None) -> None:
        """One that someone has edited stays as it is."""
        path = root / text.name
        if os.path.lexists(path) and not (
            self.ownership.is_ours(root, text.name) and path.read_bytes() != text.content
        ):
            return
        with self.ownership.writing(root, text.name, export_name) as partial:
            partial.write_bytes(text.content)

    def _pages(self, file: File, pdf_dpi: float) -> "Generator[Page, None, None]":
        from facedet_torch.images import pages  # with torch, which only pictures need

        with closing(pages(file.absolute, pdf_dpi)) as document:
            for page in document:
                if self._stop.is_set():
                    return
                if page.index == 0 and stamp_of(Path(file.absolute).stat()) != file.stamp:
                    raise UnreadableError(file.shown, "it has changed since its faces were found")
                yield page

    def _write_pictures(
        self, file: File, record: Record, document: "Iterator[Page]", missing: list[tuple[Path, PictureFile]]
    ) -> None:
        from facedet_torch.archive.scanner import room_for
        from facedet_torch.images import to_pillow

        row = record.row
        page = next((page for page in document if page.index == row["page"]), None)
        if page is None or page.size != (row["width"], row["height"]):
            raise UnreadableError(file.shown, "it no longer reads as its rows say; touch it to have it scanned again")
        with room_for(page, 1):
            side = max(export.side for _, export in missing)
            image = to_pillow(page.salvage(max(page.size) / side).pixels)
            for root, export in missing:
                with self.ownership.writing(root, export.name, file.export_name) as partial:
                    export.make(image).save(partial, quality=JPEG_QUALITY)
