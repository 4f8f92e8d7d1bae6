"""What `facedet detect` and `facedet export` share: the output options, the summary, and how they end."""

import argparse
import sqlite3
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, NamedTuple, NoReturn

from tqdm import tqdm

from facedet_torch.archive.exporters import FORMATS, crops
from facedet_torch.archive.exporters.base import FileFormat
from facedet_torch.archive.exporting import Outputs, Problem
from facedet_torch.archive.journal import Totals
from facedet_torch.errors import InputError, many, quiet_when_unread, show_notices
from facedet_torch.settings import CropSize, between, checked

SHOWN_ERRORS = 10
Workers = Annotated[int, between(1, 1024)] | None


class Unexported(NamedTuple):
    failed: int  # files
    kept: int  # sidecars of other programs, or with corrections

    def __str__(self) -> str:
        failed = f" {many(self.failed, 'file')} could not be exported."
        kept = f" {many(self.kept, 'sidecar')} of other programs or with corrections left unchanged."
        return failed * bool(self.failed) + kept * bool(self.kept)


def add_output_options(parser: argparse.ArgumentParser, out_help: str) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--out", type=Path, metavar="FILE", help=out_help)
    for name, format in FORMATS.items():
        add(
            f"--{name}",
            dest=name,
            type=Path,
            metavar="FILE" if isinstance(format, FileFormat) else "DIR",
            help=format.help,
        )
    add("--crop-size", type=int, default=crops.SIDE, metavar="PX", help="the crops' side (default: %(default)s)")
    add("--xmp", type=Path, metavar="DIR", help="sidecars with face regions; DIR may be the photos' own folder")


def outputs_of(arguments: argparse.Namespace) -> Outputs:
    """All but `--out`."""
    if arguments.out and arguments.out.suffix.lower() in (".csv", ".html", ".xml"):
        raise InputError("--out takes JSON Lines, such as faces.jsonl; for other formats add --csv, --sheet or --voc")
    checked("--workers", arguments.workers, Workers)
    formats = FORMATS | {"crops": crops.of_size(checked("--crop-size", arguments.crop_size, CropSize))}
    return Outputs([(path, formats[name]) for name in formats if (path := getattr(arguments, name))], arguments.xmp)


def report(problems: Iterable[Problem]) -> Unexported:
    """Print the first few of each kind."""
    counts = {True: 0, False: 0}
    for text, is_failure in problems:
        counts[is_failure] += 1
        if counts[is_failure] <= SHOWN_ERRORS:
            tqdm.write(text, sys.stderr)
    return Unexported(failed=counts[True], kept=counts[False])


def describe_totals(totals: Totals) -> str:
    return f"{many(totals.faces, 'face')} in {many(totals.images, 'image')} from {many(totals.files, 'file')}"


def run(job: Callable[[], int]) -> NoReturn:
    """Exit with the job's status, or with one line about what stopped it."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    show_notices()
    try:
        with quiet_when_unread():
            sys.exit(job())
    except InputError as error:
        message = f"error: {error}"
        status = 2
    except (OSError, sqlite3.Error) as error:
        message = f"error: {InputError(error)}; mend that, and run the same command to go on"
        status = 2
    except KeyboardInterrupt:
        message = "stopped; run the same command to go on"
        status = 130
    print(message, file=sys.stderr)
    sys.exit(status)
