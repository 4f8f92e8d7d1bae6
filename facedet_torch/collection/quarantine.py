"""Scanning in a process of its own, which a file that crashes a decoding library can end without ending the job."""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence

from facedet_torch.collection.inputs import Input
from facedet_torch.collection.scanner import Scanner
from facedet_torch.collection.workers import Finished
from facedet_torch.records import CRASHED, make_row

NOT_CRASHES = (0, 1, -2, -9, -15)  # exit statuses: Python's own, and those of being told to stop


def in_quarantine(scanner: Scanner, files: Sequence[Input]) -> Finished:
    """One file at a time, so that a crash names its cause."""
    while files:
        command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment) as child:
            assert child.stdin and child.stdout
            pickle.dump((scanner, files), child.stdin)
            child.stdin.close()
            while files and child.stdout.peek():  # type: ignore[attr-defined]
                yield files[0], pickle.load(child.stdout)
                files = files[1:]
        if files:
            if child.returncode in NOT_CRASHES:
                raise OSError(f"the process that read {files[0].shown} ended with status {child.returncode}")
            yield files[0], [make_row(files[0].shown, 0, None, None, CRASHED)]
            files = files[1:]


def _serve() -> None:
    with os.fdopen(os.dup(1), "wb") as results:
        os.dup2(2, 1)  # whatever a library prints must stay out of the results
        scanner, files = pickle.load(sys.stdin.buffer)
        for item in files:
            pickle.dump(scanner.scan([item])[0], results)
            results.flush()


if __name__ == "__main__":
    _serve()
