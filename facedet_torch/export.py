"""`facedet export SOURCE`: make the outputs from rows or from corrected labels, without detecting again."""

import argparse
import math
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from facedet_torch.archive import command
from facedet_torch.archive.corrections import Source
from facedet_torch.archive.exporters import lines
from facedet_torch.archive.exporting import Exports
from facedet_torch.archive.sidecars import Origin
from facedet_torch.errors import InputError

DESCRIPTION = "Make crops, sidecars and the other outputs from rows, edited or not, or from a labelled set."
EPILOG = """\
Exit status: 0 if every file was exported, 1 if some were not, 2 if the job could not run or finish.

examples:
  facedet export faces.jsonl --threshold 0.6 --crops crops/ --crop-size 112
  facedet export corrected.json --images scans/ --xmp scans/
"""


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        "facedet export", description=DESCRIPTION, epilog=EPILOG, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = top.add_argument
    add("source", type=Path, metavar="SOURCE", help="the rows of `facedet detect`, or any labelled set")
    add("--threshold", type=float, metavar="SCORE", help="keep the faces that score higher, and those with no score")
    add("--images", type=Path, metavar="DIR", help="the pictures' folder, if they are not where SOURCE says")
    add("--classes", nargs="+", default=[], metavar="NAME", help="which of a labelled set's classes are faces")
    add("--workers", type=int, metavar="N", help="threads (default: one a core)")
    command.add_output_options(top, lines.FORMAT.help)
    return top


def export(arguments: argparse.Namespace) -> int:
    """Run the job, and return the exit status."""
    start = time.monotonic()
    outputs = command.outputs_of(arguments)
    if arguments.out:
        outputs = replace(outputs, formats=[*outputs.formats, (arguments.out, lines.FORMAT)])
    if not (outputs.formats or outputs.xmp):
        raise InputError("name an output, such as --crops DIR or --xmp DIR; see --help")
    if math.isnan(arguments.threshold or 0):
        raise InputError("threshold cannot be nan")
    source = Source(arguments.source, arguments.threshold, arguments.images, arguments.classes)
    with (
        tempfile.TemporaryDirectory(prefix=".facedet") as scratch,
        source.as_journal(Path(scratch), remembers=bool(outputs.formats)) as journal,
    ):
        origin = Origin.CORRECTION if source.is_corrected else Origin.EXPORT
        exports = Exports(journal, replace(outputs, origin=origin), source.files)
        exports.check()
        folders = [os.path.realpath(arguments.images)] if arguments.images else []
        unexported = command.report(exports.write(arguments.workers or _cores(), folders))
        totals = journal.totals()
    print(f"Exported {command.describe_totals(totals)}; {time.monotonic() - start:.1f} s.{unexported}")
    return int(bool(unexported.failed))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def main() -> None:
    arguments = parser().parse_args()
    command.run(lambda: export(arguments))


if __name__ == "__main__":
    main()
