"""The back ends' tests again, for processors that are not at hand."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

BACK_ENDS = sorted(Path(__file__).parents[1].glob("*/test_backends.py"))


def run_pytest(*arguments, **environment):
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *BACK_ENDS, *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]


def test_triton_kernels_in_the_interpreter():
    pytest.importorskip("triton")
    run_pytest("-m", "cuda", TRITON_INTERPRET="1")


def test_numba_kernels_on_a_processor_with_no_avx(tmp_path):
    selection = "cpu and pixels_agree and True-True-20"
    run_pytest("-k", selection, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="", NUMBA_CACHE_DIR=str(tmp_path))
