"""`evaluate` and `train`, as their users run them."""

import csv
import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest
import torch
from PIL import ImageFilter

import facedet_torch as fd
from facedet_torch import classifiers
from facedet_torch.checkpoints import Checkpoint
from facedet_torch.data.demo import ROOT
from facedet_torch.settings import FCN_NAMES

pytest.importorskip("hydra")


def results(folder):
    with Path(folder, "results.csv").open(encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["model", "dataset", "subset", "metric", "value"]
    return {tuple(row[:4]): float(row[4]) for row in rows}


@pytest.fixture
def own_data(tmp_path):
    """A dozen portraits and two scenes, in a folder whose name Hydra's grammar would refuse."""
    root = tmp_path / "Fotos (ü), 1920.10"
    (root / "faces").mkdir(parents=True)
    (root / "scenes").mkdir()
    header, *rows = (ROOT / "faces" / "eyes.csv").read_text().splitlines()
    for row in rows[::32]:
        shutil.copy(ROOT / "faces" / row.split(",")[0], root / "faces" / f"<b>{row.split(',')[0]}")
    (root / "faces" / "eyes.csv").write_text("\n".join([header, *(f"<b>{row}" for row in rows[::32])]))
    for name in ("clock.jpg", "text.jpg"):
        shutil.copy(ROOT / "scenes" / name, root / "scenes")
    sets = (
        "train.faces=faces train.scenes=scenes test.easy=faces test.scenes=scenes test.scarf=null test.sunglasses=null"
    )
    return [f"data_root={root}", *sets.split()]


def test_the_demo(command):
    status, printed, _ = command("evaluate", "hydra.run.dir=run", "device=cpu")
    rates = {key: value for key, value in results("run").items() if key[3] == "cd@1e-3"}
    assert status == 0 and "CD on scarf" in printed and len(rates) == 18
    assert max(value for key, value in rates.items() if key[2] == "easy") >= 0.8
    page = Path("run/report.html").read_text()
    assert "drawn" in page and Path("run/roc.png").exists() and not re.search('src="(?!data:)', page)


def test_a_seed_repeats_and_multirun_sweeps(command, own_data):
    arguments = "evaluate", *own_data, "models=[snow,pca]", "snow.training.rounds=1", "device=cpu"
    assert command(*arguments, "-m", "pca.components=1,3", "hydra.sweep.dir=sweep")[0] == 0
    assert command(*arguments, "hydra.run.dir=again")[0] == 0
    assert Path("sweep/0/curves.csv").read_bytes() == Path("again/curves.csv").read_bytes()
    assert results("sweep/0") == results("again") and "eigenface 3" in Path("sweep/1/report.html").read_text()
    assert "&lt;b&gt;" in Path("again/report.html").read_text() and "<b>" not in Path("again/report.html").read_text()


@pytest.mark.parametrize(
    ("overrides", "count"),
    [
        (["experiment=preprocessing", "models=[euclidean,pca]"], 16 + 4),
        (["experiment=training_size", "models=[pca]", "face_counts=[4,100,200]"], 2 * 2),
        (["experiment=classifiers", "models=[pca]", "protocol.step=1", "protocol.search=80"], 1),
    ],
)
def test_the_other_experiments(command, own_data, overrides, count):
    assert command("evaluate", *overrides, *own_data, "hydra.run.dir=run")[0] == 0
    assert len([key for key in results("run") if key[3] == "cd@1e-3"]) == count


def test_every_classifier_has_a_yaml_that_builds():
    from facedet_torch.classifiers.training.bootstrap import Bootstrap
    from facedet_torch.config import model_settings

    models = [model for name, model in model_settings().items() if name not in FCN_NAMES]
    assert [Bootstrap.of(model, torch.device("cpu"), 0).classifier.name for model in models] == classifiers.names()


def test_training_resumes_to_the_same_model(command, own_data, monkeypatch):
    arguments = "train", "model=perceptron", own_data[0], "faces=faces", "scenes=scenes", "device=cpu"
    assert command(*arguments, "out=whole.safetensors")[0] == 0
    save = Checkpoint.save
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", lambda *given: (save(*given), (_ for _ in ()).throw(KeyboardInterrupt)))
        command(*arguments, "out=broken.safetensors")
    changed = *arguments, "out=broken.safetensors", "seed=1", "model.training.rounds=7", "faces=[faces]"
    overrides = shlex.split(re.search("other settings; give (.*), or delete it", command(*changed)[2])[1])
    assert len(overrides) == 3 and {"seed=0", "faces=faces"} < set(overrides)
    assert command(*changed, *overrides)[0] == 0 and not Path("broken.safetensors.resume").exists()
    whole, resumed = (fd.load(f"{name}.safetensors", "cpu") for name in ("whole", "broken"))
    assert torch.equal(whole.classifier.weights, resumed.classifier.weights) and whole.history == resumed.history


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate experiment=classifiers data_root=1920.10", "no folder at 1920.10"),
        ("evaluate experiment=classifiers", "set data_root"),
        ("evaluate experiment=unconstrained", "set data_root"),
        ("evaluate experiment=clasifiers", "choose from classifiers"),
        ("evaluate models=[snwo]", "'snwo'; choose from"),
        ("evaluate models=[notes.txt]", "not a whole safetensors file"),
        ("evaluate modles=[snow]", "modles"),
        ("evaluate models=[a(b]", "quote"),
        ("evaluate test.easy=faces.csv", "faces.csv, line 2"),
        ("evaluate device=cuda:99", "needs a CUDA GPU"),
        ("evaluate unconstrained", "key=value"),
        ("train -m model=pca,snow out=m.safetensors", "overwrite"),
        ("train model=snwo", "'snwo'; choose from"),
        ("train model=pca out=notes.txt", "not a model file"),
        ("train model=fcn", "set data_root"),
        ("train model=snow model.levels=1", "levels cannot be 1; expected int >= 2"),
        ("train model=pca model.training.tilt=steep", "tilt cannot be 'steep'; expected float"),
        ("train model=fcn faces=x model.training.crop=100", "multiple of 64"),
        ("evaluate protocol.step=2", "choose from 1, 3"),
    ],
)
def test_a_mistake_gets_one_line(command, arguments, message):
    Path("notes.txt").write_text("mine")
    Path("faces.csv").write_text("image,x,y,width,height\na.jpg,1,2,3,x")
    status, _, errors = command(*arguments.split())
    assert status == 2 and errors.count("\n") == 1 and message in errors


def test_yunet_scores_as_published_for_this_part(command, shared):
    pytest.importorskip("cv2")
    arguments = "evaluate", "experiment=unconstrained", f"data_root={shared / 'data'}", "datasets=[wider]"
    assert command(*arguments, f"peers_root={shared / 'peers'}", "models=[yunet]", "hydra.run.dir=run")[0] == 0
    measured = [results("run")["yunet", "wider", subset, "ap"] for subset in ("easy", "medium", "hard")]
    assert measured == pytest.approx([0.874, 0.867, 0.760], abs=0.005)
    assert command(*arguments, "models=[run/detections/yunet]", "hydra.run.dir=again")[0] == 0
    assert results("again") == results("run")


def test_a_run_in_a_read_only_folder_reports_elsewhere(command, own_data, monkeypatch, tmp_path_factory):
    access, spare = os.access, tmp_path_factory.mktemp("spare")
    monkeypatch.setattr(
        os, "access", lambda path, mode, **more: path != "." and access(path, mode, **more)
    )  # for root too
    monkeypatch.setattr(tempfile, "tempdir", str(spare))
    status, printed, _ = command("evaluate", *own_data, "models=[euclidean]")
    (report,) = spare.glob("facedet-*/report.html")
    assert status == 0 and str(report) in printed and not Path("outputs").exists()


def test_training_that_ruins_the_model_writes_no_file(command, portrait):
    for number in range(4):
        portrait.save(f"{number}.jpg")
    Path("a.csv").write_text("image,x1,y1,x2,y2\n" + "".join(f"{n}.jpg,80,52,175,170\n" for n in range(4)))
    settings = "model=fcn faces=a.csv out=own.safetensors model.training.steps=20 model.training.learning_rate=0.5"
    status, _, errors = command("train", *settings.split())
    assert status == 2 and "learning_rate" in errors and not list(Path().glob("own.*"))


def test_a_teacher_adds_to_the_losses(command, portrait):
    portrait.save("a.png")
    Path("a.csv").write_text("image,x1,y1,x2,y2\na.png,80,52,175,170\n")
    train = "train", "model=fcn", "faces=a.csv", "model.training.steps=1", "model.training.crop=128"
    losses = []
    for teacher in ("null", "fcn-large"):
        assert command(*train, f"model.training.teacher={teacher}", f"hydra.run.dir=run-{teacher}")[0] == 0
        losses.append([float(value) for value in Path(f"run-{teacher}/loss.csv").read_text().split()[1].split(",")[1:]])
    assert all(taught > alone for alone, taught in zip(*losses, strict=True))
    assert "teacher=pca is a pca model" in command(*train, "model.training.teacher=pca")[2]


def test_fine_tuning_learns_line_drawings_and_keeps_the_rest(command, astronaut, portrait):
    drawing = portrait.filter(ImageFilter.FIND_EDGES)
    drawing.save("a.png")
    Path("a.csv").write_text("image,x1,y1,x2,y2\na.png,80,52,175,170\n")
    status, printed, _ = command("train", "model=fcn", "faces=a.csv", "out=own.safetensors", "model.training.steps=120")
    start, tuned = fd.load(), fd.load("own.safetensors")
    assert status == 0 and "Held out: 0 images" in printed and "unchecked" in printed
    assert tuned(drawing, 0.02).scores[0] > max(start(drawing, 0.02).scores.tolist(), default=0) + 0.2
    before, after = start(astronaut), tuned(astronaut)
    assert len(after) == 1 and (after.landmarks - before.landmarks).abs().max() < 2.5


def test_a_worse_model_is_not_handed_over(command, portrait, monkeypatch):
    portrait.save("a.png")
    Path("a.csv").write_text("image,x1,y1,x2,y2\na.png,80,52,175,170\n")
    aps = iter([{"all": 0.7}, {"all": 0.8}])  # after, and before
    monkeypatch.setattr("facedet_torch.fitting.ap_by_height", lambda *_: next(aps))
    status, printed, _ = command("train", "model=fcn", "faces=a.csv", "out=own.safetensors", "model.training.steps=2")
    assert status == 0 and "worse" in printed
    torch.testing.assert_close(fd.load("own.safetensors").state_dict(), fd.load().state_dict(), rtol=0, atol=0)
