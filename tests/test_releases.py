"""What users stored with an earlier release opens whole."""

import json
import os
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
import torch
from jobs import rows, snapshot

import facedet_torch as fd

JOB = "detect", "scans", "--out", "faces.jsonl"
EXPORTS = "--csv", "faces.csv", "--crops", "crops", "--sheet", "sheet"
SMALL_FCN = (
    "model=fcn init=null faces=labels.csv model.widths=[16,16,16,16] model.depths=[0,0,0,0] model.heads=[1,1] "
    "model.training.steps=4 model.training.batch=2 model.training.crop=64"
)


@pytest.fixture(autouse=True)
def release(command):
    with tarfile.open(Path(__file__).parent / "releases" / "0.1.0.tar.xz") as archive:
        archive.extractall(filter="data")
        for member in archive:  # to the nanosecond, as moving a folder keeps them
            if "mtime" in member.pax_headers:
                seconds, _, fraction = member.pax_headers["mtime"].partition(".")
                os.utime(member.name, ns=(int(seconds + fraction.ljust(9, "0")),) * 2)


def test_a_finished_job_keeps_its_rows_and_exports(command):
    before, pictures = rows(), snapshot("crops") | snapshot("sheet/thumbnails")
    status, printed, _ = command(*JOB, *EXPORTS)
    assert status == 0 and "5 done earlier" in printed
    assert rows() == [row for row in before if not row["path"].endswith(".xmp")]
    after = snapshot("crops") | snapshot("sheet/thumbnails")
    assert {name for name in pictures if pictures[name] != after.get(name)} <= {Path(".facedet")}
    assert all(name.stem.endswith(("-weakest", "-view")) for name in after.keys() - pictures.keys())
    os.utime("scans/0.jpg", (1, 1))
    assert command(*JOB, *EXPORTS)[0] == 0
    again = snapshot("crops") | snapshot("sheet/thumbnails")
    assert len(after.keys() - again.keys()) == 4 and len(again) == len(after) - 1  # with the sheet's former thumbnail


def test_an_edited_job_of_format_1_is_exported(command):
    Path("faces.jsonl").write_text("".join(Path("faces.jsonl").read_text().splitlines(True)[:3]))  # with an error
    state = Path("faces.jsonl.state").read_bytes()
    assert command("export", "faces.jsonl", "--crops", "new")[0] == 0 and len(list(Path("new").rglob("*.jpg"))) == 2
    assert Path("faces.jsonl.state").read_bytes() == state


@pytest.mark.parametrize("kept", [0.3, 0.9])
def test_a_killed_job_resumes_in_a_renamed_folder(command, kept):
    os.truncate("faces.jsonl", int(kept * Path("faces.jsonl").stat().st_size))
    Path("scans").rename("boxes")
    assert command("detect", "boxes", "--out", "faces.jsonl")[0] == 0
    expected = [(f"boxes/{n}.jpg", 0, 1) for n in range(4)] + [("boxes/book.tif", page, 1) for page in (0, 1)]
    assert sorted((row["path"], row["page"], len(row["faces"])) for row in rows()) == expected


def test_an_edited_job_is_refused_and_stays_in_its_format(command):
    Path("faces.jsonl").write_text(edited := Path("faces.jsonl").read_text().replace('"width": 99', '"width": 98'))
    assert "edited" in command(*JOB)[2] and Path("faces.jsonl").read_text() == edited
    with closing(sqlite3.connect("faces.jsonl.state")) as state:
        assert state.execute("PRAGMA user_version").fetchone() == (1,)


def test_a_model_file_gives_the_same_faces():
    found = fd.load("fcn.safetensors", "cpu")("scans/0.jpg", threshold=0, max_faces=3)
    expected = json.loads(Path("fcn.json").read_text())
    torch.testing.assert_close(found.boxes, torch.tensor(expected["boxes"]), rtol=0, atol=0.01)
    torch.testing.assert_close(found.scores, torch.tensor(expected["scores"]), rtol=1e-3, atol=0)


@pytest.mark.parametrize(
    "settings",
    [
        f"{SMALL_FCN} out=unfinished.safetensors",
        "model=perceptron model.training.faces=8 model.training.variants=2 out=perceptron.safetensors",
    ],
)
def test_a_training_run_resumes(command, settings, monkeypatch):
    from facedet_torch.checkpoints import Checkpoint

    loaded, load = [], Checkpoint.load
    monkeypatch.setattr(Checkpoint, "load", lambda checkpoint: loaded.append(load(checkpoint)) or loaded[-1])
    assert command("train", *settings.split(), "device=cpu")[0] == 0 and all(loaded) and loaded
    out = settings.rpartition("=")[2]
    assert fd.load(out, "cpu").training_data and not Path(f"{out}.resume").exists()


def test_a_training_run_without_out_resumes(command):
    Path("outputs").mkdir()
    state = Path("perceptron.safetensors.resume").rename("outputs/perceptron-0123abcd.resume")
    assert command("train", "model=perceptron", "model.training.faces=8", "model.training.variants=2")[0] == 0
    assert not state.exists()


@pytest.mark.parametrize("whole_project", [False, True])
def test_an_upgraded_job_survives_a_copy(command, monkeypatch, tmp_path, tmp_path_factory, whole_project):
    command(*JOB)
    if whole_project:
        monkeypatch.chdir(shutil.copytree(tmp_path, tmp_path_factory.mktemp("copy") / "job", copy_function=shutil.copy))
    else:
        shutil.copytree("scans", "boxes", copy_function=shutil.copy)
        shutil.rmtree("scans")
    assert command("detect", "scans" if whole_project else "boxes", "--out", "faces.jsonl")[0] == 0 and len(rows()) == 6
