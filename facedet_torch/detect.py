"""`facedet detect PATH… --out faces.jsonl`: find the faces in files and folders."""

import argparse
import hashlib
import itertools
import json
import os
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict, fields
from pathlib import Path

import torch
from tqdm import tqdm

from facedet_torch.collection.exports import Exports
from facedet_torch.collection.inputs import read_list, walk
from facedet_torch.collection.journal import Journal
from facedet_torch.collection.scanner import Options, Scanner
from facedet_torch.collection.workers import on_ray, on_threads
from facedet_torch.detectors import Detector, load
from facedet_torch.detectors.base import MAX_FACES
from facedet_torch.errors import InputError, check_choice, check_range
from facedet_torch.images.documents import PDF_DPI
from facedet_torch.records import Row

EPILOG = """\
Run the same command again to resume, to take in new and changed files, and to retry those that failed.
Exit status: 0 if every file was read, 1 if some were not, 2 if the job could not run or finish.

examples:
  facedet detect team.jpg
  facedet detect scans/ --out faces.jsonl --turns --sheet review/
  facedet detect --list paths.txt --out faces.jsonl --min-size 64 --coco faces.json
"""
SHOWN_ERRORS = 10


def parser() -> argparse.ArgumentParser:
    description = "Find the faces in images, PDFs and videos, in files and in folders at any depth."
    top = argparse.ArgumentParser(
        "facedet detect", description=description, epilog=EPILOG, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = top.add_argument_group("input").add_argument
    add("paths", nargs="*", metavar="PATH", help="files and folders; hidden files in a folder are passed over")
    add("--list", metavar="FILE", help="a file of paths, one a line; - is standard input")
    add(
        "--exclude",
        action="append",
        default=[],
        metavar="GLOB",
        help="pass over names such as '*.xml'; may be repeated",
    )
    add("--every", type=int, default=1, metavar="N", help="take only every Nth page or frame")
    add(
        "--pdf-dpi",
        type=float,
        default=PDF_DPI,
        metavar="DPI",
        help="the resolution of PDF pages (default: %(default)s)",
    )
    add = top.add_argument_group("output").add_argument
    add("--out", type=Path, metavar="FILE", help="a JSON line for each image; without it, a summary is printed")
    add("--csv", type=Path, metavar="FILE", help="a row for each face")
    add("--coco", type=Path, metavar="FILE", help="COCO JSON, for a labelling tool")
    add("--voc", type=Path, metavar="DIR", help="Pascal VOC XML, a file for each image")
    add("--drawn", type=Path, metavar="DIR", help="copies with the faces marked")
    add("--crops", type=Path, metavar="DIR", help="each face, upright and aligned")
    add("--sheet", type=Path, metavar="DIR", help="an HTML contact sheet, most doubtful first; open DIR/index.html")
    add = top.add_argument_group("detection").add_argument
    add("--model", default="fcn", help="a model's name or file (default: %(default)s)")
    add(
        "--threshold",
        type=float,
        metavar="SCORE",
        help="lower finds more faces and more false ones (default: the model's)",
    )
    add(
        "--min-size",
        type=float,
        metavar="PX",
        help="the smallest face; from 64 up, JPEGs are decoded reduced, which is faster",
    )
    add("--max-size", type=float, metavar="PX", help="the largest face")
    add("--max-faces", type=int, default=MAX_FACES, metavar="N", help="in one image (default: %(default)s)")
    add("--turns", action="store_true", help="try the four quarter turns, for sideways scans; four times the work")
    add = top.add_argument_group("hardware").add_argument
    add("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps (default: %(default)s)")
    add("--workers", type=int, default=torch.get_num_threads(), metavar="N", help="threads (default: %(default)s)")
    add("--ray", metavar="ADDRESS", help="run on a Ray cluster, whose nodes see the files at the same paths")
    add("--peers-root", metavar="DIR", help="the folder with YuNet's file, for --model yunet")
    return top


def detect(arguments: argparse.Namespace, out: Path) -> int:
    _check(arguments)
    detector = load(arguments.model, "cpu" if arguments.ray else arguments.device, peers_root=arguments.peers_root)
    arguments.threshold = detector.search(
        arguments.threshold, arguments.min_size, arguments.max_size, arguments.max_faces
    ).threshold
    options = Options(*(getattr(arguments, field.name) for field in fields(Options)))
    exports = Exports(*(getattr(arguments, field.name) for field in fields(Exports)))
    scanner, start = Scanner(detector, options, arguments.workers), time.monotonic()
    with Journal(out, {"model": _fingerprint(detector)} | asdict(options)) as journal:
        exports.check(journal)
        paths = itertools.chain(arguments.paths, read_list(arguments.list) if arguments.list else ())
        inputs = itertools.filterfalse(exports.is_output, walk(paths, arguments.exclude))
        count = journal.plan(_progress(inputs, "listing"), arguments.exclude)
        if arguments.ray and count:
            finished = on_ray(scanner, journal.pending(), arguments.ray, arguments.device)
        else:
            finished = on_threads(scanner, journal)
        with closing(finished):
            for item, rows in _progress(finished, "detecting", count):
                journal.add(item, rows)
                for row in () if arguments.out else rows:
                    tqdm.write(_describe(row, len(rows) > 1))
        journal.commit()
        files, images, faces, errors = journal.totals()
        failed = journal.errors(SHOWN_ERRORS) if errors and arguments.out else []
        problems = [_describe(row, row["page"] > 0) for row in failed]
        unexported = exports.write(journal, options.pdf_dpi, arguments.workers)
    summary = f"{_many(faces, 'face')} in {_many(images, 'image')} from {_many(files, 'file')}"
    summary += f", {files - count:,} done earlier" if files > count else ""
    summary += f"; {time.monotonic() - start:.1f} s."
    summary += f" {_many(errors, 'error')} for files or pages that could not be read." if errors else ""
    summary += f" {_many(len(unexported), 'file')} could not be exported." if unexported else ""
    for problem in problems + unexported[:SHOWN_ERRORS]:
        print(problem, file=sys.stderr)
    print(summary + (f" Rows: {arguments.out}" if arguments.out else ""))
    return int(bool(errors or unexported))


def _progress(items: Iterable, doing: str, total: int | None = None) -> tqdm:
    return tqdm(items, doing, total, unit=" files", leave=False, disable=None, delay=1, smoothing=0.02)


def _check(arguments: argparse.Namespace) -> None:
    if not (arguments.paths or arguments.list):
        raise InputError("give a file, a folder or --list; see --help")
    if arguments.paths and not any(map(os.path.lexists, arguments.paths)) and not arguments.list:
        raise InputError(f"no file or folder at {', '.join(arguments.paths[:3])}")
    if arguments.out and arguments.out.suffix.lower() in (".csv", ".html", ".xml"):
        raise InputError("--out takes JSON Lines, such as faces.jsonl; for other formats add --csv, --sheet or --voc")
    if arguments.ray:
        check_choice("device with --ray", arguments.device, ["auto", "cpu", "cuda"])
    check_range("--every", arguments.every, 1, 1e9)
    check_range("--pdf-dpi", arguments.pdf_dpi, 10, 2400)
    check_range("--workers", arguments.workers, 1, 1024)


def _fingerprint(detector: Detector) -> str:
    """Of the model itself, so that a renamed file still resumes and a retrained one does not."""
    digest = hashlib.sha256(
        json.dumps(
            [
                getattr(detector, "preprocessing", None),
                getattr(getattr(detector, "classifier", None), "arguments", None),
            ]
        ).encode()
    )
    for tensor in detector.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return f"{detector.name} {digest.hexdigest()[:12]}"


def _describe(row: Row, has_pages: bool) -> str:
    name = row["path"] + (f", page {row['page']}" if has_pages else "")
    if row["error"]:
        return f"{name}: error: {row['error']}"
    turned = f", turned {row['turn']}° anticlockwise" if row.get("turn") else ""
    lines = [
        f"  score {face['score']:.2f}  box {' '.join(f'{side:.0f}' for side in face['box'])}" for face in row["faces"]
    ]
    return "\n".join([f"{name} ({row['width']}×{row['height']}{turned}): {_many(len(lines), 'face')}", *lines])


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def main() -> None:
    arguments = parser().parse_intermixed_args()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        if arguments.out:
            sys.exit(detect(arguments, arguments.out))
        with tempfile.TemporaryDirectory(prefix=".facedet") as scratch:
            sys.exit(detect(arguments, Path(scratch, "faces.jsonl")))
    except InputError as error:
        message, status = f"error: {error}", 2
    except (OSError, sqlite3.Error) as error:
        message, status = f"error: {error}; mend that, and run the same command to go on", 2
    except KeyboardInterrupt:
        message, status = "stopped; run the same command to go on", 130
    print(message, file=sys.stderr)
    sys.exit(status)


if __name__ == "__main__":
    main()
