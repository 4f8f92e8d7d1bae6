"""Getting past a file that ends the process that reads it, by crashing a decoding library or by filling the memory.

A log names each file when its scan begins, and again when it ends. One that an earlier run named only once
is a suspect, and is scanned in a process of its own.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

from facedet_torch.collection.inputs import Input
from facedet_torch.collection.journal import Journal
from facedet_torch.collection.scanner import Scanner
from facedet_torch.records import Row, make_row


class Quarantine:
    """A context manager, whose `scan` stands in for the scanner's."""

    def __init__(self, scanner: Scanner, journal: Journal) -> None:
        self.scanner, self.code_of, self.path = scanner, journal.version_of, Path(f"{journal.state}-reading")
        self._one_process = threading.Lock()  # each costs the memory of torch

    def __enter__(self) -> "Quarantine":
        self.suspects = self._unfinished()
        self.log = self.path.open("ab", buffering=0)
        return self

    def __exit__(self, *exception: object) -> None:
        self.log.close()
        if unfinished := self._unfinished():
            self.path.write_bytes(b" ".join(unfinished))
        else:
            self.path.unlink()

    def scan(self, files: Sequence[Input]) -> list[list[Row]]:
        codes = [self.code_of(item).encode() for item in files]
        if not self.suspects.isdisjoint(codes):
            return [
                self._scan_apart(item, code) if code in self.suspects else self.scan([item])[0]
                for item, code in zip(files, codes, strict=True)
            ]
        self._note(codes)
        try:
            return self.scanner.scan(files)
        finally:
            self._note(codes)

    def _scan_apart(self, item: Input, code: bytes) -> list[Row]:
        with self._one_process:
            child = subprocess.run(
                [sys.executable, "-P", "-m", __name__],
                input=pickle.dumps((self.scanner, item)),
                capture_output=True,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                check=False,
            )
        if child.returncode:
            last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            cause = f"it crashed the process that read it, with status {child.returncode}. {last_words}"
            return [make_row(item.shown, 0, None, None, cause.strip())]
        self._note([code])
        return pickle.loads(child.stdout)

    def _note(self, codes: Iterable[bytes]) -> None:
        self.log.write(b" ".join([b"", *codes]))

    def _unfinished(self) -> set[bytes]:
        unfinished: set[bytes] = set()
        for code in self.path.read_bytes().split() if self.path.exists() else ():
            unfinished ^= {code}
        return unfinished


def _serve() -> None:
    with os.fdopen(os.dup(1), "wb") as results:
        os.dup2(2, 1)  # whatever a library prints must stay out of the results
        scanner, item = pickle.load(sys.stdin.buffer)
        pickle.dump(scanner.scan([item])[0], results)


if __name__ == "__main__":
    _serve()
