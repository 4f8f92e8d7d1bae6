"""Other tests again, for processors and cards that are not at hand."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
BACK_ENDS = sorted(TESTS.glob("*/test_backends.py"))
WAITS = TESTS / "test_gpu.py"


def run_pytest(*arguments, **environment):
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]


def test_triton_kernels_in_the_interpreter():
    pytest.importorskip("triton")
    run_pytest(*BACK_ENDS, WAITS, "-m", "cuda or pretend", TRITON_INTERPRET="1", PRETEND_GPU="cuda:1")


@pytest.mark.parametrize("device", ["cuda:1", "mps:0"])
def test_plain_torch_on_a_pretend_gpu(device):
    run_pytest(TESTS, *(f"--ignore={path}" for path in BACK_ENDS), "-m", "cuda or pretend", PRETEND_GPU=device)


def test_numba_kernels_on_a_processor_with_no_avx(tmp_path):
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    run_pytest(*BACK_ENDS, "-k", "cpu and pixels_agree and True-True-20", **generic)
