"""Numba's cache never gives a stale kernel, and never stops a run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import facedet_torch as fd

PROBE = """
from facedet_torch.constant import VALUE
from facedet_torch.jit.compiling import kernel

@kernel
def value():
    return VALUE
"""


def test_an_emptied_file_and_an_edit_elsewhere_compile_again(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__", "weights", "demo_set")
    package = shutil.copytree(Path(fd.__file__).parent, tmp_path / "facedet_torch", ignore=ignored)
    (package / "probe.py").write_text(PROBE)
    (package / "constant.py").write_text("VALUE = 1")

    def run():
        code = "from facedet_torch.probe import value; print(value(), len(value.stats.cache_hits))"
        environment = os.environ | {"NUMBA_CACHE_DIR": tmp_path / "cache"}
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True).split()

    assert run() == ["1", "0"]
    for suffix in ("nbc", "nbi"):
        (cached,) = tmp_path.glob(f"cache/**/*.{suffix}")
        cached.write_bytes(b"")
        assert run() == ["1", "0"]
    assert run() == ["1", "1"]
    (package / "constant.py").write_text("VALUE = 22")
    assert run() == ["22", "0"]
