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


def test_the_recipes_for_adding_things(tmp_path, portrait):
    package = shutil.copytree(ROOT / "facedet_torch", tmp_path / "facedet_torch")
    shutil.copytree(ROOT / "conf", package / "conf")
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    for name, code in re.findall(r"`(?:facedet_torch/)?([\w/]+\.\w+)`[^\n]*:\n\n```\w+\n(.*?)```", page, re.S):
        (package / name).write_text(code)
    for table, added in {
        "archive/exporters": 'from . import yolo\nFORMATS["yolo"] = yolo.FORMAT\n',
        "data": 'from .formats import lst\nLAYOUTS["lst"] = Layout(lst.load, ("faces.lst",))\n',
    }.items():
        with (package / table / "__init__.py").open("a") as file:
            file.write(added)
    (tmp_path / "set").mkdir()
    portrait.save(tmp_path / "set/a.jpg")

    def facedet(arguments):
        command = [sys.executable, "-m", "facedet_torch", *arguments.split()]
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True)

    facedet("evaluate models=[fisher] hydra.run.dir=run")
    (rate,) = re.findall(r"fisher,demo,easy,cd@1e-3,(.*)", (tmp_path / "run/results.csv").read_text())
    assert float(rate) > 0.8
    facedet("detect set --yolo labels --out faces.jsonl")
    (labels,) = tmp_path.glob("labels/set/a-*.txt")
    assert list(map(float, labels.read_text().split())) == pytest.approx([0, 0.42, 0.44, 0.32, 0.48], abs=0.03)
    (tmp_path / "set/faces.lst").write_text("a.jpg 80 52 175 170\n")
    facedet("evaluate experiment=unconstrained datasets=[set] models=[faces.jsonl] hydra.run.dir=run")
    assert "faces,set,all,recall,1\n" in (tmp_path / "run/results.csv").read_text()


def test_links():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    targets = [
        page.parent / link for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    ]
    assert targets and [target for target in targets if not target.exists()] == []
