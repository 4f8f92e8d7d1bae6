"""`facedet detect PATH… --out faces.jsonl`: find the faces in files and folders."""

import argparse
import itertools
import os
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict, fields
from pathlib import Path
from typing import Annotated

from tqdm import tqdm

from facedet_torch.archive import command
from facedet_torch.archive.command import SHOWN_ERRORS
from facedet_torch.archive.exporting import Exports
from facedet_torch.archive.inputs import Inputs, read_list
from facedet_torch.archive.journal import Journal, Totals
from facedet_torch.archive.local import LocalPool
from facedet_torch.archive.messages import Options, Pool, Setup
from facedet_torch.archive.planning import plan
from facedet_torch.archive.supervisor import Supervisor
from facedet_torch.errors import InputError, many
from facedet_torch.rows import PDF_DPI, Row
from facedet_torch.settings import Count, between, checked

DESCRIPTION = "Find the faces in images, PDFs and videos, in files and in folders at any depth."
EPILOG = """\
Run the same command again to resume, to take in new and changed files, and to retry those that failed.
Exit status: 0 if every file was read, 1 if some were not, 2 if the job could not run or finish.

examples:
  facedet detect team.jpg
  facedet detect scans/ --out faces.jsonl --turns --sheet review/
  facedet detect --list paths.txt --out faces.jsonl --min-size 64 --coco faces.json
"""
RANGES = {
    "every": Count,
    "pdf-dpi": Annotated[float, between(10, 2400)],
    "max-faces": Count | None,
    "timeout": Annotated[float, between(1, 1e9)],
}
TIMEOUT = 1800  # seconds; the slowest model needs about half of this for the largest page


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        "facedet detect", description=DESCRIPTION, epilog=EPILOG, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = top.add_argument_group("input").add_argument
    add("paths", nargs="*", metavar="PATH", help="files and folders; hidden files and sidecars are passed over")
    add("--list", metavar="FILE", help="a file of paths, one a line; - is standard input")
    add("--exclude", action="append", default=[], metavar="GLOB", help="such as '*.mov' or 'private/*'; repeatable")
    add("--every", type=int, default=1, metavar="N", help="take only every Nth page or frame")
    add("--pdf-dpi", type=float, default=PDF_DPI, metavar="DPI", help="of PDF pages (default: %(default)s)")

    command.add_output_options(top, "a JSON line for each image; without it, a summary is printed")

    add = top.add_argument_group("detection").add_argument
    add("--model", default="fcn", help="a model's name or file (default: %(default)s)")
    add("--threshold", type=float, metavar="SCORE", help="lower finds more faces, and more false ones")
    add("--min-size", type=float, metavar="PX", help="the smallest face; from 29 up, the time falls with its square")
    add("--max-size", type=float, metavar="PX", help="the largest face")
    add("--max-faces", type=int, metavar="N", help="keep only the best N of an image (default: all)")
    add("--turns", action="store_true", help="also look for faces that lie or hang; four times the work")

    add = top.add_argument_group("hardware").add_argument
    add("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps (default: %(default)s)")
    add("--workers", type=int, metavar="N", help="threads (default: one a core)")
    add("--timeout", type=float, default=TIMEOUT, metavar="SECONDS", help="for one page (default: %(default)s)")
    add("--ray", metavar="ADDRESS", help="run on a Ray cluster, whose nodes see the files at the same paths")
    add("--peers-root", metavar="DIR", help="the folder with a peer's file, for --model yunet or scrfd")
    return top


def detect(arguments: argparse.Namespace, out: Path) -> int:
    """Run the job, and return the exit status."""
    _check(arguments)
    outputs = command.outputs_of(arguments)
    start = time.monotonic()
    inputs = Inputs(
        itertools.chain(arguments.paths, read_list(arguments.list) if arguments.list else ()), arguments.exclude
    )
    with (
        closing(_start_pool(arguments)) as pool,
        Journal(out, {"model": pool.ready.model} | asdict(pool.ready.options)) as journal,
    ):
        exports = Exports(journal, outputs)
        exports.check()
        if journal.notice:
            print(journal.notice, file=sys.stderr)
        listed = _progress(itertools.filterfalse(exports.is_output, inputs), "listing")
        count, tasks = plan(journal, listed, inputs.excludes)
        with _progress(None, "detecting", count) as bar:
            for finished in Supervisor(pool, journal, arguments.timeout).run(tasks, None if arguments.out else _show):
                bar.update(finished - bar.n)
        pool.close()  # its memory is better spent on the exports
        totals = journal.totals()
        for row in journal.errors(SHOWN_ERRORS) if arguments.out else ():
            print(_describe(row), file=sys.stderr)
        folders = [os.path.realpath(path) for path in arguments.paths if Path(path).is_dir()]
        unexported = command.report(exports.write(pool.ready.cores, folders))
    summary = _summary(totals, count, inputs.passed_over, time.monotonic() - start) + str(unexported)
    print(f"{summary} Rows: {arguments.out}" if arguments.out else summary)
    return int(bool(totals.errors or unexported.failed))


def _check(arguments: argparse.Namespace) -> None:
    if not (arguments.paths or arguments.list):
        raise InputError("give a file, a folder or --list; see --help")
    if arguments.paths and not any(map(os.path.lexists, arguments.paths)) and not arguments.list:
        raise InputError(f"no file or folder at {', '.join(arguments.paths[:3])}")
    for option, kind in RANGES.items():
        checked(f"--{option}", getattr(arguments, option.replace("-", "_")), kind)


def _start_pool(arguments: argparse.Namespace) -> Pool:
    setup = Setup(arguments.model, arguments.device, arguments.peers_root, arguments.workers)
    options = Options(**{field.name: getattr(arguments, field.name) for field in fields(Options)})
    if not arguments.ray:
        return LocalPool(setup, options)
    from facedet_torch.archive.cluster import RayPool

    return RayPool(setup, options, arguments.ray)


def _progress(items: Iterable | None, doing: str, total: int | None = None) -> tqdm:
    return tqdm(items, doing, total, unit=" files", leave=False, disable=None, delay=1, smoothing=0.02)


def _show(row: Row) -> None:
    tqdm.write(_describe(row))
    sys.stdout.flush()


def _describe(row: Row) -> str:
    name = f"{row['path']}, page {row['page']}" if row["page"] else row["path"]
    faces = [
        f"  score {face['score']:.2f}  box {' '.join(f'{side:.0f}' for side in face['box'])}" for face in row["faces"]
    ]
    if row["error"]:
        return "\n".join([f"{name}: error: {row['error']}", *faces])
    turned = f", turned {row['turn']}° anticlockwise" if row.get("turn") else ""
    cut = ", and more past --max-faces" if row.get("truncated") else ""
    return "\n".join([f"{name} ({row['width']}×{row['height']}{turned}): {many(len(faces), 'face')}{cut}", *faces])


def _summary(totals: Totals, scanned: int, passed_over: int, seconds: float) -> str:
    text = command.describe_totals(totals)
    if totals.files > scanned:
        text += f", {totals.files - scanned:,} done earlier"
    text += f"; {seconds:.1f} s."
    if passed_over:
        text += f" {passed_over:,} passed over as sidecars or excluded."
    if totals.errors:
        text += f" {many(totals.errors, 'error')} for files or pages that could not be read."
    return text


def _job(arguments: argparse.Namespace) -> int:
    if arguments.out:
        return detect(arguments, arguments.out)
    with tempfile.TemporaryDirectory(prefix=".facedet") as scratch:
        return detect(arguments, Path(scratch, "faces.jsonl"))


def main() -> None:
    arguments = parser().parse_intermixed_args()
    command.run(lambda: _job(arguments))


if __name__ == "__main__":
    main()
