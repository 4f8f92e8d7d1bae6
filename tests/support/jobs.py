"""What the tests of `facedet detect` share."""

import json
import sys
from collections import deque
from pathlib import Path

from facedet_torch.archive.scanner import Scanner

CASCADE = ["--model", "adaboost", "--min-size", "60"]
DETECT = [sys.executable, "-m", "facedet_torch.detect", "--device", "cpu"]


class Killed(BaseException):
    """Stands for the end of the process."""


class InlinePool:
    """Scans in the caller's own thread, which spares each test the start of a worker. Two files take turns."""

    batch = 1
    capacity = 2
    shares_process = True
    most_strikes = 2
    life = None  # the number of messages after which it is killed

    def __init__(self, setup, options):
        self.scanner = Scanner.prepare(setup, options)
        self.ready = self.scanner.ready
        self.scans = deque()

    def submit(self, tasks):
        self.scans.append(self.scanner.scan(tasks, busy=lambda: self.scanner.cores))

    def receive(self, seconds):
        if self.life is not None:
            self.life -= 1
            if self.life < 0:
                raise Killed
        scan = self.scans.popleft()
        if (events := next(scan, None)) is not None:
            self.scans.append(scan)
        return events or []

    def close(self):
        self.scans.clear()


def rows(path="faces.jsonl"):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def line_count(path):
    return Path(path).read_bytes().count(b"\n") if Path(path).exists() else 0


def snapshot(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
