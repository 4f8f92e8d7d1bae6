"""`facedet detect`, as an archive would run it."""

import csv
import json
import os
import random
import shutil
import signal
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from jobs import CASCADE, rows
from PIL import Image

import facedet_torch as fd
from facedet_torch.archive.exporters import sheet
from facedet_torch.archive.journal import Journal
from facedet_torch.boxes import iou
from facedet_torch.data import open_dataset


def box(row):
    (face,) = row["faces"]
    return torch.tensor(face["box"])


def test_every_form_gives_the_same_face(command, saved_forms, portrait, device):
    assert command("detect", next(iter(saved_forms)).parent, "--out", "faces.jsonl", "--device", device)[0] == 0
    found, expected = (
        {(row["path"], row["page"]): row for row in rows()},
        fd.load("adaboost", "cpu")(portrait, min_size=60).boxes[0],
    )
    for path, (_, page) in saved_forms.items():
        row = found.pop((str(path), page))
        assert list(row) == ["path", "page", "width", "height", "faces", "error", *["time"] * (path.suffix == ".mp4")]
        assert (row["width"], row["height"]) == portrait.size and iou(box(row), expected) > 0.65, path.name
    assert found and not any(row["faces"] for row in found.values())  # the blank first pages
    assert "Zoë 얼굴" in Path("faces.jsonl").read_text("utf-8")


def test_without_out_it_prints_a_summary(command, astronaut_path, tmp_path):
    status, printed, _ = command("detect", astronaut_path)
    assert status == 0 and "(512×512): 1 face\n  score " in printed and not list(tmp_path.iterdir())


def test_nothing_is_skipped_silently(detect, photos):
    folder = photos(2)
    (folder / "cut.jpg").write_bytes((folder / "0000.jpg").read_bytes()[:3000])
    for name in ("notes.doc", "._0000.jpg", ".DS_Store", "sidecar.XMP", "unwanted.psd"):
        (folder / name).write_text("text")
    (folder / "loop").symlink_to(folder.parent)
    (folder / "dangling.jpg").symlink_to("nowhere")
    os.mkfifo(folder / "pipe")
    Path("list.txt").write_bytes(b'\xef\xbb\xbf"photos/box 1/0001.jpg"\r\n\r\nmissing.jpg\r\n')
    status, printed, errors = detect("--list", "list.txt", "--exclude", "*.psd")
    causes = {Path(row["path"]).name: row["error"] for row in rows()}
    assert (
        status == 1
        and "2 passed over" in printed
        and "5 errors" in printed
        and "cut.jpg" in errors
        and len(rows()) == 7
    )
    assert (
        "truncated" in causes["cut.jpg"]
        and "No such file" in causes["missing.jpg"]
        and "not an image" in causes["notes.doc"]
    )


@pytest.mark.parametrize("turns", range(4))
def test_sideways_scans(command, portrait, turns):
    Image.fromarray(np.rot90(np.array(portrait), -turns)).save("scan.png")
    assert command("detect", "scan.png", "--turns", "--out", "faces.jsonl", "--crops", "crops")[0] == 0
    (row,) = rows()
    left, top, right, bottom = fd.load("adaboost", "cpu")(portrait, min_size=60).boxes[0].round().int().tolist()
    mask = np.zeros((250, 300))
    mask[top:bottom, left:right] = 1
    y, x = np.rot90(mask, -turns).nonzero()
    assert row["turn"] == 90 * turns and box(row).tolist() == pytest.approx(
        [x.min(), y.min(), x.max() + 1, y.max() + 1], abs=1
    )
    crop = fd.load("adaboost", "cpu")(next(Path("crops").rglob("*.jpg")), min_size=60)
    assert iou(crop.boxes[0], torch.tensor([27, 27, 133, 133])) > 0.65  # upright, and in the middle


@pytest.mark.parametrize("model", [["--model", "fcn"]])
def test_turns_merge_faces_one_by_one(command, portrait):
    square = np.array(portrait.crop((30, 0, 220, 190)))  # the head alone: fcn takes the turned collar for a face
    Image.fromarray(np.hstack([np.rot90(square, -turns) for turns in (0, 1, 2, 3, 1)])).save("page.png")
    assert command("detect", "page.png", "--turns", "--out", "faces.jsonl")[0] == 0
    (row,) = rows()
    faces = sorted(row["faces"], key=lambda face: face["box"][0])
    assert [face["turn"] for face in faces] == [0, 90, 180, 270, 90] and row["turn"] == 90
    first_eye, second_eye = torch.tensor(faces[2]["landmarks"][:2])
    assert (first_eye - torch.tensor([570 - 74, 190 - 91])).abs().max() < 5 and second_eye[0] < first_eye[0]


@pytest.mark.parametrize("suffix", ["mkv", "ts"])
def test_video_rows_carry_each_frames_own_time(command, suffix):
    av = pytest.importorskip("av")
    stamps = [0, 40, 80, 400, 440, 1000]  # milliseconds, at no steady rate
    with av.open(f"clip.{suffix}", "w") as container:
        stream = container.add_stream("mpeg2video", 25, width=64, height=64)
        for stamp in stamps:
            frame = av.VideoFrame.from_ndarray(np.zeros((64, 64, 3), np.uint8))
            frame.pts = stamp // 40
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    command("detect", f"clip.{suffix}", "--out", "faces.jsonl", "--csv", "faces.csv", "--every", 1)
    assert [row["time"] for row in rows()] == pytest.approx([stamp / 1000 for stamp in stamps])
    assert Path("faces.csv").read_text().splitlines()[4].endswith(",0.4")
    assert command("export", "faces.csv", "--out", "again.jsonl")[0] == 0
    assert [row["time"] for row in rows("again.jsonl")] == [row["time"] for row in rows()]
    assert [sample.time for sample in open_dataset("faces.jsonl").samples] == [row["time"] for row in rows()]
    Path("face.csv").write_text(f"image,x1,y1,x2,y2\nclip.{suffix},10,10,40,40")
    assert command("export", "face.csv", "--xmp", "xmp")[0] == 0 and not Path("xmp").exists()


def test_reduced_jpegs_give_boxes_in_the_full_image(command, portrait):
    portrait.resize((1801, 1503)).save("large.jpg")
    Image.open("large.jpg").save("large.png", compress_level=1)
    command("detect", "large.png", "--out", "whole.jsonl", "--min-size", 50 * 1.2**10)
    command("detect", "large.jpg", "--out", "faces.jsonl", "--min-size", 50 * 1.2**10)
    assert (rows()[0]["width"], rows()[0]["height"]) == (1801, 1503) and iou(
        box(rows()[0]), box(rows("whole.jsonl")[0])
    ) > 0.85


@pytest.mark.parametrize("model", [[], CASCADE], ids=["fcn", "adaboost"])
def test_a_cut_anywhere_resumes_to_the_same_file(detect, photos, portrait):
    portrait.save(photos(3) / "0001.tif", save_all=True, append_images=[portrait] * 2)
    detect()
    whole = Path("faces.jsonl").read_bytes()
    ends = [index + 1 for index, byte in enumerate(whole) if byte == 10]
    for text in [whole[:cut] for cut in [*ends, *random.Random(0).sample(range(len(whole)), 6)]] + [
        whole + b'{"pa',
        whole[:900] + b"\0" * 4000,
    ]:
        Path("faces.jsonl").write_bytes(text)
        assert detect()[0] == 0 and Path("faces.jsonl").read_bytes() == whole


def test_changed_new_and_failed_files_are_done_again(detect, photos):
    folder = photos(3)
    (folder / "0003.jpg").write_text("still copying")
    assert detect()[0] == 1
    Image.new("L", (77, 66)).save(folder / "0001.jpg")
    for name in ("0003.jpg", "0004.jpg"):
        shutil.copy(folder / "0000.jpg", folder / name)
    status, printed, _ = detect()
    assert status == 0 and "2 done earlier" in printed
    assert sorted((row["path"][-5], row["width"]) for row in rows()) == list(
        zip("01234", [300, 77, 298, 300, 300], strict=True)
    )


def test_a_kill_while_dropping_old_rows_loses_nothing(detect, photos, monkeypatch):
    folder = photos(3)
    detect()
    (folder / "0000.jpg").touch()
    replace = Path.replace
    with monkeypatch.context() as patch:
        patch.setattr(
            Path, "replace", lambda *paths: (replace(*paths), os.kill(os.getpid(), signal.SIGINT), time.sleep(5))
        )
        assert detect()[0] == 130
    assert detect()[0] == 0 and sorted(row["path"][-5] for row in rows()) == list("012")


def test_other_spellings_and_a_moved_collection_double_nothing(detect, command, photos, monkeypatch):
    photos(2)
    detect(Path("photos").absolute(), "./photos/box 1/0000.jpg")
    Path("moved").mkdir()
    for name in ("photos", "faces.jsonl", "faces.jsonl.state"):
        Path(name).rename(Path("moved", name))
    monkeypatch.chdir("moved")
    assert "2 done earlier" in detect()[1] and len(rows()) == 2


def test_what_is_not_ours_is_refused(detect, command, photos):
    photo = photos(2) / "0000.jpg"
    detect()
    before = Path("faces.jsonl").read_bytes(), photo.read_bytes()
    assert "was made with threshold" in detect("--threshold", 0.9)[2]
    assert "was made with model" in detect("--model", "cnn")[2]
    assert "exists" in command("detect", "photos", "--out", photo)[2] and "exists" in detect("--csv", photo)[2]
    assert (
        "two outputs" in detect("--csv", "a", "--coco", "A")[2] and "two outputs" in detect("--coco", "faces.jsonl")[2]
    )
    with Journal(Path("busy.jsonl"), {}):
        assert "in use by another run" in command("detect", "photos", "--out", "busy.jsonl")[2]
    assert before == (Path("faces.jsonl").read_bytes(), photo.read_bytes())
    for edited in (
        before[0].replace(b"0000", b"0009"),
        before[0].splitlines(True)[1],
        before[0] * 2,
        before[0][:-3] + b"}\n",
    ):
        Path("faces.jsonl").write_bytes(edited)
        assert "edited" in detect()[2] and Path("faces.jsonl").read_bytes() == edited


def test_exports_keep_awkward_names_apart_and_as_text(command, portrait, monkeypatch):
    names = [
        "a.jpg",
        "a.png",
        "A.jpg",
        "=1+1.png",
        '<img src=x>&".png',
        "x" * 240 + ".png",
        os.fsdecode(b"\xe9\x01.png"),
    ]
    for name in names:
        portrait.save(name)
    Path("broken.jpg").touch()
    monkeypatch.setattr(sheet, "PER_PAGE", 5)
    outputs = "--out faces.jsonl --csv f.csv --coco f.json --voc out --drawn out --crops out --sheet out".split()  # noqa: SIM905
    for inputs in ([*names, "broken.jpg"], ["."]):  # the second run must not take our outputs for inputs
        assert command("detect", *inputs, *outputs)[0] == 1 and len(rows()) == 8
    assert [len(list(Path("out").rglob(pattern))) for pattern in ("*.xml", "*-drawn.jpg", "*-face1.jpg", "*.jpg")] == [
        7,
        7,
        7,
        28,
    ]
    assert "'=1+1.png" in [line[0] for line in csv.reader(Path("f.csv").read_text("utf-8").splitlines())]
    assert names[4] in {ElementTree.parse(path).findtext("filename") for path in Path("out").rglob("*.xml")}
    pages = Path("out/index.html").read_text("utf-8") + Path("out/page-2.html").read_text("utf-8")
    assert (
        "<img src=x>" not in pages and pages.count("<figure>") == 8 and pages.index("broken.jpg") < pages.index("a.png")
    )


def test_exports_read_back_and_corrections_are_kept(detect, photos, portrait):
    folder = photos(2)
    Image.new("RGB", (64, 64)).save(folder / "pages.tif", save_all=True, append_images=[portrait.copy()])
    outputs = "--csv", "f.csv", "--coco", "f.json", "--voc", "voc"
    assert detect(*outputs)[0] == 0
    expected = torch.stack([box(row) for row in rows() if row["faces"]])
    for source in ("f.csv", "f.json", "voc"):
        samples = open_dataset(source).samples
        assert len(samples) == 4 and any(sample.name.endswith("pages.tif#page=1") and len(sample) for sample in samples)
        torch.testing.assert_close(torch.cat([sample.boxes for sample in samples]), expected, rtol=0, atol=0.51)
    Image.new("L", (9, 9)).save(folder / "0000.jpg")
    assert detect(*outputs)[0] == 0 and len(list(Path("voc").rglob("*.xml"))) == 4
    Path("f.json").write_text("corrected")
    assert "edited" in detect(*outputs)[2] and Path("f.json").read_text() == "corrected"


def test_the_labelling_loop(detect, command, photos, random_fcn):
    """Detect, export, correct, evaluate by tag, fine-tune, and detect with the result."""
    photos(6)
    detect("--coco", "found.json")
    coco = json.loads(Path("found.json").read_text())
    for annotation in coco["annotations"]:  # as CVAT returns them
        annotation["attributes"] = {"occluded": False, "faded": annotation["id"] <= 2}
    coco["annotations"][0]["bbox"] = [0, 150, 60, 60]
    Path("corrected.json").write_text(json.dumps(coco))
    arguments = (
        "experiment=unconstrained",
        "datasets=corrected.json",
        "models=[adaboost,faces.jsonl]",
        "min_size=60",
        "hydra.run.dir=run",
    )
    assert command("evaluate", *arguments)[0] == 0
    with Path("run/results.csv").open() as file:
        values = {(row["model"], row["subset"], row["metric"]): float(row["value"]) for row in csv.DictReader(file)}
    assert values["adaboost", "faded", "recall"] == values["faces", "faded", "recall"] == 0.5
    arguments = (
        "model=fcn",
        f"init={random_fcn}",
        "faces=corrected.json",
        "model.training.steps=3",
        "out=own.safetensors",
        "hydra.run.dir=run",
    )
    assert command("train", *arguments)[0] == 0 and Path("run/loss.png").exists()
    assert "fine-tuned" in fd.load("own.safetensors").training_data
    assert command("detect", "photos", "--model", "own.safetensors", "--out", "own.jsonl", "--threshold", 0)[0] == 0
    assert len(rows("own.jsonl")[0]["faces"][0]["landmarks"]) == 5


def test_exports_follow_the_settings(detect, command, photos):
    photos(2)
    detect("--threshold=-inf", "--max-faces", 5, "--crops", "photos/crops")
    assert "another job" in command("detect", "photos", "--crops", "photos/crops")[2]
    Path("faces.jsonl").unlink()
    assert detect("--crops", "photos/crops")[0] == 0 and len(list(Path("photos/crops").rglob("*.jpg"))) == 2
    assert "from 2 files" in command("detect", "photos", "--crops", "photos/crops")[1]


def test_errors_that_no_longer_apply_go_and_good_pages_stay(detect, command, photos, portrait):
    (photos(1) / "notes.doc").write_text("text")
    portrait.save("book.tif", save_all=True, append_images=[portrait])
    os.truncate("book.tif", Path("book.tif").stat().st_size - 9000)
    assert "3 errors" in detect("book.tif", "late")[1]
    Path("late").mkdir()
    Path("book.tif").unlink()
    detect("book.tif", "late", "--exclude", "*.doc")
    assert [(row["path"][-8:], row["page"], len(row["faces"])) for row in rows()] == [
        ("0000.jpg", 0, 1),
        ("book.tif", 0, 1),
        ("book.tif", 1, 1),  # in what was left of it
    ]


def test_namesakes_seen_from_other_folders_keep_their_rows(command, portrait, monkeypatch, tmp_path):
    for number in (1, 2):
        (folder := tmp_path / f"box{number}").mkdir()
        portrait.crop((0, 0, 300 - number, 250)).save(folder / "1.jpg")
        monkeypatch.chdir(folder)
        command("detect", ".", "--out", "../faces.jsonl")
        (folder / "1.jpg").unlink()
    assert [row["width"] for row in rows("../faces.jsonl")] == [299, 298]


def test_no_limit_drops_faces_silently(command, portrait):
    face = np.array(portrait.crop((60, 30, 196, 190)).resize((27, 32)))
    Image.fromarray(np.tile(face, (75, 80, 1))).save("crowd.bmp")
    crowd = "detect", "crowd.bmp", "--model", "fcn", "--min-size", 8
    assert "6,000 faces" in command(*crowd, "--out", "faces.jsonl")[1] and "truncated" not in rows()[0]
    command(*crowd, "--out", "cut.jsonl", "--max-faces", 5000)
    assert [(len(row["faces"]), row["truncated"]) for row in rows("cut.jsonl")] == [(5000, True)]
    assert len(fd.load()("crowd.bmp")) == 6000


@pytest.mark.parametrize("model", [[]])
def test_the_shared_cases(command, shared):
    for module in ("rawpy", "av", "pillow_heif"):
        pytest.importorskip(module)
    command("detect", shared / "cases" / "files", "--out", "faces.jsonl")
    by_file = {}
    for row in rows():
        by_file.setdefault(Path(row["path"]).name, []).append(row)
    (ended,), (*frames, end) = by_file.pop("cut_then_ended.jpg"), by_file.pop("cut.mkv")
    assert "truncated" in ended["error"] and "truncated" in end["error"] and len(frames) == 12
    expected = torch.tensor([face["box"] for face in by_file["clean.png"][0]["faces"]])
    for (row,) in [*by_file.values(), *zip(frames)]:
        assert (row["width"], row["height"], row["error"], len(row["faces"])) == (384, 256, None, 2), row["path"]
        assert iou(torch.tensor([face["box"] for face in row["faces"]]), expected).min() > 0.7, row["path"]
