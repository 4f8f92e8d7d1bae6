"""The examples in the README and the docs run, and their links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_python_examples(page, astronaut_path, tmp_path, monkeypatch):
    shutil.copy(astronaut_path, tmp_path / "team.jpg")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(blocks(page, "python")), names)
    assert len(names["faces"]) == 1


def test_adding_a_classifier(tmp_path):
    package = shutil.copytree(ROOT / "facedet_torch", tmp_path / "facedet_torch")
    shutil.copytree(ROOT / "conf", package / "conf")
    (package / "classifiers/fisher.py").write_text(*blocks("docs/architecture.md", "python"))
    (package / "conf/model/fisher.yaml").write_text(*blocks("docs/architecture.md", "yaml"))
    command = [sys.executable, "-m", "facedet_torch.evaluate", "models=[fisher]", "hydra.run.dir=run"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True)
    (rate,) = re.findall(r"fisher,demo,easy,cd@1e-3,(.*)", (tmp_path / "run/results.csv").read_text())
    assert float(rate) > 0.8


def test_links():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    targets = [
        page.parent / link for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    ]
    assert targets and [target for target in targets if not target.exists()] == []
