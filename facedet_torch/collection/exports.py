"""Everything that is made from a finished journal. Files that are there already are not made again."""

import itertools
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, fields
from functools import cached_property, partial
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from facedet_torch.collection import labels, pictures
from facedet_torch.collection.inputs import Input, stamp_of
from facedet_torch.collection.journal import Journal
from facedet_torch.collection.outputs import Outputs, name_for
from facedet_torch.collection.scanner import room_for
from facedet_torch.collection.sheet import export_sheet, page_name
from facedet_torch.collection.workers import in_order
from facedet_torch.errors import InputError, UnreadableError
from facedet_torch.images import pages, to_pillow
from facedet_torch.records import Row

MARK = ".facedet"  # in a folder of exports: the digest of the settings that they were made with
OUR_NAMES = re.compile(r"(-[0-9a-f]{12}(-page\d+)?(-face\d+|-drawn)?\.(jpg|png|xml)|(index|page-\d+)\.html)$")

Maker = Callable[[Image.Image], Image.Image]


@dataclass(frozen=True)
class Exports:
    csv: Path | None = None
    coco: Path | None = None
    voc: Path | None = None
    drawn: Path | None = None
    crops: Path | None = None
    sheet: Path | None = None

    def check(self, journal: Journal) -> None:
        """Before the job, so that hours of work do not end in a refusal."""
        chosen = {
            field.name: Path(os.path.realpath(path)) for field in fields(self) if (path := getattr(self, field.name))
        }
        files = [journal.path, journal.state, *(chosen[name] for name in ("csv", "coco") if name in chosen)]
        folders = list(self.folders)
        files += [chosen["sheet"] / page_name(1)] if self.sheet else []
        for index, path in enumerate(files):
            if any(
                Path(str(other).casefold()).is_relative_to(str(path).casefold())
                for other in files[:index] + files[index + 1 :] + folders
            ):
                raise InputError(f"two outputs would be written to {path}")
        for path in files[2:]:
            Outputs(journal).check_free(path)
        for folder in folders:
            if folder.exists() and not folder.is_dir():
                raise InputError(f"{folder} is a file, and this output is a folder")
            if (folder / MARK).exists() and (folder / MARK).read_text() != journal.digest:
                try:
                    Outputs(journal).check_free(folder / MARK)
                except InputError:
                    raise InputError(f"{folder} holds another job's exports; choose another folder") from None

    @cached_property
    def folders(self) -> set[Path]:
        return {Path(os.path.realpath(path)) for path in (self.voc, self.drawn, self.crops, self.sheet) if path}

    def is_output(self, item: Input) -> bool:
        """By its name and place, for a job with no state that remembers."""
        return any(map(Path(item.absolute).is_relative_to, self.folders)) and bool(OUR_NAMES.search(item.absolute))

    def write(self, journal: Journal, pdf_dpi: float, cores: int) -> list[str]:
        """Returns what went wrong with files that could not be read again."""
        outputs, problems = Outputs(journal), []
        for target, export in ((self.csv, labels.export_csv), (self.coco, labels.export_coco)):
            if target:
                with outputs.writing(target) as path:
                    export(journal, path)
        if self.folders:
            outputs.remove_outdated(journal)
            for mark in (folder / MARK for folder in self.folders):
                if not mark.exists() or mark.read_text() != journal.digest:
                    with outputs.writing(mark) as path:
                        path.write_text(journal.digest)
            with ThreadPoolExecutor(cores) as threads:
                jobs = in_order(
                    lambda file: threads.submit(self._write_file, journal, outputs, *file, pdf_dpi),
                    journal.files(),
                    4 * cores,
                )
                for _, job in tqdm(jobs, "exporting", journal.totals()[0], unit=" files", leave=False, disable=None):
                    if isinstance(job.exception(), UnreadableError):
                        problems.append(str(job.exception()))
                    else:
                        job.result()
        if self.sheet:
            export_sheet(journal, outputs, self.sheet)
        return problems

    def _write_file(self, journal: Journal, outputs: Outputs, item: Input, rows: list[Row], pdf_dpi: float) -> None:
        wanted = {}
        for row in (row for row in rows if not row["error"]):
            if self.voc and not (target := self.voc / f"{name_for(journal, item, row['page'])}.xml").exists():
                with outputs.writing(target, journal.version_of(item)) as path:
                    labels.export_voc(item, row, path)
            if missing := {target: make for target, make in self._pictures(journal, item, row) if not target.exists()}:
                wanted[row["page"]] = missing
        if not wanted:
            return
        with closing(pages(item.absolute, pdf_dpi)) as document:
            for page in (page for page in itertools.islice(document, max(wanted) + 1) if page.index in wanted):
                if stamp_of(Path(item.absolute).stat()) != item.stamp:
                    raise UnreadableError(item.shown, "it has changed since its faces were found")
                with room_for(page, 1):
                    image = to_pillow(
                        page.read(1 if self.drawn or self.crops else min(8, max(page.size) / pictures.THUMBNAIL))
                    )
                    for target, make in wanted[page.index].items():
                        with outputs.writing(target, journal.version_of(item)) as path:
                            make(image).save(path, quality=90)

    def _pictures(self, journal: Journal, item: Input, row: Row) -> Iterator[tuple[Path, Maker]]:
        name = name_for(journal, item, row["page"])
        if self.sheet:
            yield self.sheet / "thumbnails" / f"{name}.jpg", partial(pictures.thumbnail, row=row)
        if self.crops:
            for number, face in enumerate(row["faces"], 1):
                make = partial(pictures.aligned_crop, face=face, turn=row.get("turn", 0))
                yield self.crops / f"{name}-face{number}.jpg", make
        if self.drawn:  # last, since it draws on the image itself
            suffix = "jpg" if max(row["width"], row["height"]) <= 65_500 else "png"  # JPEG's limit
            yield (
                self.drawn / f"{name}-drawn.{suffix}",
                lambda image: pictures.drawn(image if image.mode == "RGB" else image.convert("RGB"), row),
            )
