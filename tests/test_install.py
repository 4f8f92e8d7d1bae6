"""The built wheel, outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_the_wheel_works_where_no_cache_can_be_written(tmp_path, astronaut_path):
    pytest.importorskip("setuptools", "77")
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "outputs", "multirun", "build"))
    options = (
        "--quiet",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--no-compile",
        "--disable-pip-version-check",
    )
    subprocess.run([sys.executable, "-m", "pip", "install", *options, "--target", site, source], check=True)
    assert (site / "facedet_torch/conf/model/snow.yaml").exists() and (
        site / "facedet_torch/evaluation/page.html"
    ).exists()
    # A file in place of each cache folder stops even root, whom permissions would not.
    caches = [site / "facedet_torch" / folder / "__pycache__" for folder in ("jit", "fcn/cpu", "windows/cpu")]
    for blocked in (*caches, home := tmp_path / "home"):
        blocked.touch()
    changes = {"PYTHONPATH": site, "HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": home}

    def facedet(*arguments):
        command, environment = [sys.executable, "-m", "facedet_torch", *arguments], os.environ | changes
        return subprocess.run(
            command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    assert "1 face in 1 image" in facedet("detect", astronaut_path)
    assert "CD on scarf" in facedet("evaluate", "models=[pca]")
