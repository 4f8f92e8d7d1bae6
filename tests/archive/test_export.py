"""`facedet export`, the sidecars, and the way through labelling tools."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from jobs import rows, snapshot
from PIL import Image, ImageOps

import facedet_torch as fd
from facedet_torch.data import open_dataset

FALSE_FACE = {"box": [5, 5, 45, 45], "score": 0.4, "landmarks": None}
MISSED_FACE = {"box": [220, 150, 280, 230]}
AREA = "{http://ns.adobe.com/xmp/sType/Area#}"


@pytest.fixture
def model():
    return []


def save_rows(edited, path="faces.jsonl", **how):
    Path(path).write_text("".join(f"{json.dumps(row)}\n" for row in edited), **how)


def crops(folder="crops"):
    return sorted(Path(folder).rglob("*.jpg"))


def boxes_of(dataset):
    return {Path(sample.name).name: sample.boxes.round().tolist() for sample in dataset.samples}


def test_export_makes_what_detect_does(detect, command, photos):
    (photos(2) / "0000.jpg").rename("photos/0000.jpg")

    def outputs(folder):
        Path(folder).mkdir()
        names = "csv", "coco", "label-studio", "voc", "drawn", "crops", "sheet", "xmp"
        return [word for name in names for word in (f"--{name}", f"{folder}/{name}")]

    assert detect(*outputs("first"))[0] == command("export", "faces.jsonl", *outputs("second"))[0] == 0
    assert snapshot("first") == snapshot("second") and len(snapshot("first")) > 15
    (face,) = rows()[0]["faces"]
    expected = fd.align(rows()[0]["path"], fd.Detections.from_dicts([face]), 160)[0]
    assert (fd.read_image(crops("first/crops")[0]).float() - expected).abs().mean() < 3


@pytest.mark.parametrize("has_state", [True, False])
def test_corrections_replace_earlier_exports(detect, command, photos, has_state):
    photos(3)
    export = "export", "faces.jsonl", "--crops", "crops", "--csv", "faces.csv"
    detect(*export[2:] * has_state)
    if not has_state:
        Path("faces.jsonl.state").unlink()
        command(*export)
    *_, untouched = crops()
    (notes := untouched.with_name("notes.jpg")).write_text("mine")
    made = untouched.stat().st_mtime_ns

    first, second, third = rows()
    copied = second["faces"][0] | MISSED_FACE  # with the other's landmarks
    save_rows([first | {"faces": []}, second | {"faces": [*second["faces"], copied, FALSE_FACE, MISSED_FACE]}, third])
    edited = Path("faces.jsonl").read_bytes()
    assert not has_state or "facedet export" in detect()[2]
    status, printed, _ = command(*export, "--threshold", 0.5)
    assert status == 0 and "4 faces in 3 images" in printed and Path("faces.jsonl").read_bytes() == edited
    assert [path.name[:4] for path in crops()] == ["0001"] * 3 + [
        "0002",
        "note",
    ] and untouched.stat().st_mtime_ns == made
    assert crops()[1].read_bytes() == crops()[2].read_bytes() and len(Path("faces.csv").read_text().splitlines()) == 6

    assert command(*export, "--threshold", 0.5, "--crop-size", 112)[0] == 0 and notes.read_text() == "mine"
    assert {Image.open(path).size for path in crops()[:4]} == {(112, 112)}


def test_rows_as_people_save_them(detect, command, photos, monkeypatch):
    photos(2)
    detect()
    clean = rows()
    sparse = [{"faces": row["faces"], "path": row["path"]} for row in clean]
    save_rows(sparse, "edited.jsonl", encoding="utf-16", newline="\r\n")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert command("export", "../edited.jsonl", "--out", "faces.jsonl", "--crops", "crops")[0] == 0
    assert rows() == clean and len(crops()) == 2
    Path("../photos").rename("../moved")
    status, _, errors = command("export", "../faces.jsonl", "--crops", "later")
    assert status == 1 and "cannot export photos/box 1/0000.jpg: No such file" in errors
    assert command("export", "../faces.jsonl", "--crops", "later", "--images", "../moved")[0] == 0
    assert len(crops("later")) == 2 and boxes_of(open_dataset("../edited.jsonl")).keys() == {"0000.jpg", "0001.jpg"}


@pytest.mark.parametrize(
    ("face", "message"),
    [
        ('{"box": [1, 2, 3]}', "line 2: expected"),
        ('{"box": [1, 2, 30, NaN]}', "line 2: expected"),
        ('{"box": [100, 100, 40, 40]}', "ends before it starts"),
        ('{"box": [10, 10, 10, 10]}', "line 2: the box [10, 10, 10, 10] has no area"),
        ('{"box": [0.1, 0.1, 0.5, 0.6]}', "give it in pixels"),
        ('{"box": [1, 2, 30, 40], "turn": "90"}', "line 2: expected"),
        ('{"box": [900, 0, 950, 50]}', "outside the picture"),
        ('{"box": [1, 2, 30, 40]},', "line 2: expected"),
    ],
)
def test_a_bad_edit_is_named_and_nothing_is_written(command, photos, face, message):
    photos(2)
    lines = [f'{{"path": "photos/box 1/000{n}.jpg", "faces": [{own}]}}' for n, own in enumerate(["", face])]
    Path("faces.jsonl").write_text("\n".join(lines))
    status, _, error = command("export", "faces.jsonl", "--crops", "crops")
    assert status == 2 and message in error and not Path("crops").exists()


def test_what_export_refuses(detect, command, photos):
    photo = photos(1) / "0000.jpg"
    detect("--coco", "found.json", "--crops", "crops")
    before = snapshot(".")
    for arguments, message in {
        "faces.jsonl --out faces.jsonl": "two outputs",
        "found.json --coco found.json": "two outputs",
        "found.json --crops crops": "another job",
        "faces.jsonl --threshold 0.05 --csv f.csv": "detect again",
        "faces.jsonl": "name an output",
        "faces.jsonl --crops c --crop-size 3": "--crop-size",
        "none.jsonl --crops c": "no file",
    }.items():
        status, _, error = command("export", *arguments.split())
        assert status == 2 and message in error
    assert "exists" in command("export", "faces.jsonl", "--csv", photo)[2]
    assert {name: data for name, data in snapshot(".").items() if name.suffix != ".state"}.items() <= before.items()
    Image.open(photo).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(photo)
    assert "has changed" in command("export", "faces.jsonl", "--crops", "other")[2]


@pytest.mark.parametrize("source", ["f.csv", "f.json", "voc"])
def test_labels_keep_their_scores(detect, command, photos, source):
    photos(1)
    detect()
    (row,) = rows()
    save_rows([row | {"faces": [*row["faces"], FALSE_FACE, MISSED_FACE]}])
    command("export", "faces.jsonl", "--csv", "f.csv", "--coco", "f.json", "--voc", "voc")
    assert command("export", source, "--threshold", 0.5, "--out", "kept.jsonl", "--crops", "crops")[0] == 0
    assert [face["score"] for face in rows("kept.jsonl")[0]["faces"]] == [pytest.approx(row["faces"][0]["score"]), 1]
    assert len(crops()) == 2


def test_a_pdf_at_another_resolution_needs_no_state(command, portrait):
    pytest.importorskip("pypdfium2")
    portrait.save("book.pdf", resolution=100)
    command("detect", "book.pdf", "--out", "faces.jsonl", "--pdf-dpi", 150, "--crops", "first")
    Path("faces.jsonl.state").unlink()
    assert command("export", "faces.jsonl", "--crops", "crops", "--xmp", "xmp")[0] == 0 and not Path("xmp").exists()
    assert crops()[0].read_bytes() == crops("first")[0].read_bytes()


def test_the_sheet_shows_the_weakest_face_and_opens_its_picture(command):
    page = Image.new("RGB", (3000, 2000), "white")
    page.paste("blue", (2980, 5, 3000, 25))
    page.save("scan.jpg", quality=98)
    save_rows([{"path": "scan.jpg", "faces": [MISSED_FACE, {"box": [2980, 5, 3000, 25], "score": 0.3}]}])
    assert command("export", "faces.jsonl", "--sheet", "sheet")[0] == 0
    html = Path("sheet/index.html").read_text("utf-8")
    view, tile = (
        Image.open(f"sheet/{name}") for name in re.search(r'<a href="([^"]+)"><img [^>]*src="([^"]+)"', html).groups()
    )
    assert "0.30 · face 2 of 2" in html and tile.size == (240, 240) and view.size == (1280, 853)
    red, _, blue = np.array(tile)[72:168, 72:168].transpose(2, 0, 1)
    assert red.max() < 60 and blue.min() > 200
    assert view.getpixel((round(220 * 1280 / 3000), 80))[0] < 120  # a green box


def regions_by_exiftool(sidecar):
    if not shutil.which("exiftool"):
        pytest.skip("needs exiftool")
    info = json.loads(subprocess.check_output(["exiftool", "-j", "-n", "-struct", sidecar]))[0]["RegionInfo"]
    assert all((region["Type"], region["Area"]["Unit"]) == ("Face", "normalized") for region in info["RegionList"])
    areas = [[region["Area"][key] for key in "XYWH"] for region in info["RegionList"] if region["Name"]]
    return (info["AppliedToDimensions"]["W"], info["AppliedToDimensions"]["H"]), areas


def regions_by_xml(sidecar):
    elements = list(ElementTree.parse(sidecar).iter())
    (size,) = (
        tuple(map(int, [*own.attrib.values()][:2])) for own in elements if own.tag.endswith("AppliedToDimensions")
    )
    return size, [[float(own.get(AREA + key)) for key in "xywh"] for own in elements if own.tag.endswith("}Area")]


@pytest.mark.parametrize("read", [regions_by_xml, regions_by_exiftool])
@pytest.mark.parametrize("suffix", ["jpg", "tif", "png", "webp"])
def test_regions_lie_on_the_stored_picture_in_all_orientations(command, read, suffix):
    """A white patch stands for the face, and Pillow says where it shows."""
    stored = Image.new("L", (200, 120))
    stored.paste(255, (30, 10, 70, 70))
    listed = []
    for tag in range(1, 9):
        (exif := Image.Exif())[274] = tag
        stored.save(f"{tag}.{suffix}", exif=exif)
        (tagged := stored.copy()).info["exif"] = exif.tobytes()
        listed.append({"path": f"{tag}.{suffix}", "faces": [{"box": ImageOps.exif_transpose(tagged).getbbox()}]})
    save_rows(listed)
    assert command("export", "faces.jsonl", "--xmp", ".")[0] == 0
    for tag in range(1, 9):
        assert read(f"{tag}.{suffix}.xmp") == ((200, 120), [pytest.approx([0.25, 1 / 3, 0.2, 0.5], abs=1e-5)]), tag


def test_only_our_own_unchanged_sidecars_are_touched(detect, command, photos):
    folder = photos(5)
    (folder / "0000.jpg.xmp").write_text("digiKam's")
    (folder / "0004.jpg.xmp").symlink_to("0004.jpg")
    before = snapshot("photos")
    status, printed, errors = detect("--xmp", "photos")
    assert status == 0 and "2 sidecars of other programs" in printed and "0000.jpg.xmp" in errors
    assert snapshot("photos").items() > before.items() and len(snapshot("photos")) == len(before) + 3

    named = folder / "0001.jpg.xmp"
    named.write_text(named.read_text().replace("Unknown", "Eileen"))
    before = snapshot("photos")
    edited = [row | {"faces": [] if number in (1, 2) else [MISSED_FACE]} for number, row in enumerate(rows())]
    save_rows(edited, "other.jsonl")
    assert command("export", "other.jsonl", "--xmp", "photos")[0] == 0
    after = snapshot("photos")
    assert {name.name for name in before if before[name] != after.get(name)} == {"0002.jpg.xmp", "0003.jpg.xmp"}
    assert regions_by_xml(folder / "0002.jpg.xmp")[1] == [] and not list(Path().glob("other.jsonl?*"))
    status, _, errors = detect("--xmp", "photos")
    assert status == 0 and errors.count("it holds corrections") == 2 and snapshot("photos") == after
    assert detect("--xmp", "apart")[0] == 0 and Path("apart/box 1/0004.jpg.xmp").is_file()
    assert command("export", "faces.jsonl", "--xmp", "apart", "--threshold", 0.99)[0] == 0
    assert not sidecars_in("apart")


def test_rows_edited_in_place_are_corrections_too(detect, command, photos):
    sidecar = photos(1) / "0000.jpg.xmp"
    detect("--xmp", "photos")
    detected, (row,) = sidecar.read_bytes(), rows()
    save_rows([row | {"faces": [MISSED_FACE]}])
    command("export", "faces.jsonl", "--xmp", "photos")
    command("detect", "photos", "--xmp", "photos")
    assert regions_by_xml(sidecar)[1][0][0] == pytest.approx(250 / 300, abs=1e-5)
    save_rows([row])
    assert command("export", "faces.jsonl", "--xmp", "photos")[0] == 0 and sidecar.read_bytes() == detected


@pytest.fixture
def namesakes(command, portrait):
    """Their rows."""
    for year in ("2020", "2021"):
        Path("photos", year).mkdir(parents=True)
        portrait.save(f"photos/{year}/a.jpg")
    portrait.save("photos/2020/b.jpg")
    return [{"path": f"photos/{name}.jpg", "faces": [MISSED_FACE]} for name in ("2020/a", "2020/b", "2021/a")]


def sidecars_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*.xmp"))


def test_parts_of_the_rows_keep_their_places_among_the_sidecars(command, namesakes):
    for folder, parts in {"whole first": [namesakes, namesakes[2:]], "apart": [namesakes[:2], namesakes[2:]]}.items():
        for part in parts:
            save_rows(part)
            assert command("export", "faces.jsonl", "--xmp", folder)[0] == 0
    assert sidecars_in("whole first") == ["2020/a.jpg.xmp", "2020/b.jpg.xmp", "2021/a.jpg.xmp"]
    assert len(sidecars_in("apart")) == 3


@pytest.mark.parametrize("spelling", ["{}", "/gone/{}", "D:/scans/{}"])
def test_a_missing_pictures_faces_land_on_no_namesake(command, namesakes, spelling):
    slash = "\\" if ":" in spelling else "/"
    size = {"width": 300, "height": 250}
    save_rows([row | size | {"path": spelling.format(row["path"]).replace("/", slash)} for row in namesakes])
    Path("photos").rename("moved")
    Path("moved/2021/a.jpg").rename("moved/a.jpg")
    status, _, errors = command("export", "faces.jsonl", "--images", "moved", "--xmp", "moved", "--out", "new.jsonl")
    assert status == 1 and "moved/2021/a.jpg" in errors and sidecars_in("moved") == ["2020/a.jpg.xmp", "2020/b.jpg.xmp"]
    assert rows("new.jsonl")[0]["path"] == "moved/2020/a.jpg"


def test_pictures_beside_the_rows_come_first(command, namesakes):
    shutil.copytree("photos", "copy/photos")
    save_rows(namesakes, "copy/faces.jsonl")
    assert command("export", "copy/faces.jsonl", "--xmp", ".")[0] == 0
    assert len(sidecars_in("copy")) == 3 and not sidecars_in("photos")


def test_crops_stay_while_new_ones_cannot_be_made(detect, command, photos):
    folder = photos(2)
    detect("--crops", "crops")
    first, second = crops()
    save_rows([row | {"faces": [MISSED_FACE]} for row in rows()])
    (folder / "0000.jpg").rename("away.jpg")
    assert command("export", "faces.jsonl", "--crops", "crops")[0] == 1 and first.exists() and not second.exists()
    Path("away.jpg").rename(folder / "0000.jpg")
    assert command("export", "faces.jsonl", "--crops", "crops")[0] == 0 and not first.exists() and len(crops()) == 2


def test_landmarks_outside_a_moved_box_are_dropped(command, photos):
    photos(1)
    points = [[104, 91], [147, 94], [125, 115], [105, 135], [143, 138]]
    boxes = [80, 50, 170, 166], [140, 50, 230, 166], [0, 50, 120, 166]
    save_rows([{"path": "photos/box 1/0000.jpg", "faces": [{"box": box, "landmarks": points} for box in boxes]}])
    command("export", "faces.jsonl", "--out", "new.jsonl")
    assert [face["landmarks"] for face in rows("new.jsonl")[0]["faces"]] == [points, None, points]


def test_yolo_labels(command, portrait):
    for name in ("images", "labels"):
        Path("set", name).mkdir(parents=True)
    portrait.save("set/images/a.jpg")
    Path("set/labels/a.txt").write_text("0 0.4 0.4 0.3 0.4 0.9\n0 0.8 0.8 0.1 0.1 0.2\n")
    for _ in range(2):
        printed = command("export", "set", "--threshold", 0.5, "--crops", "set/crops", "--drawn", "set/drawn")[1]
        assert "1 face in 1 image" in printed
    assert "2 faces in 1 image" in command("export", "set/labels", "--images", "set/images", "--csv", "a.csv")[1]


@pytest.fixture
def sample(tmp_path, portrait, command):
    """With a name that Label Studio changes, an orientation tag, and a TIFF's second page."""
    Path("sample").mkdir()
    portrait.save("sample/Zoë (1920) a.jpg")
    (exif := Image.Exif())[274] = 6
    portrait.crop((0, 0, 280, 250)).rotate(90, expand=True).save("sample/b.jpg", exif=exif)
    Image.new("RGB", (64, 64)).save("sample/c.tif", save_all=True, append_images=[portrait.copy()])
    command("detect", "sample", "--out", "faces.jsonl", "--label-studio", "tasks.json", "--coco", "sample/found.json")
    return boxes_of(open_dataset("faces.jsonl"))


def submitted(tasks):
    """As Label Studio exports tasks whose predictions were accepted."""
    return [
        {
            "id": number,
            "data": task["data"],
            "annotations": [{"id": number, "completed_by": 1, **task["predictions"][0]}],
        }
        for number, task in enumerate(tasks, 1)
    ]


def tool(script, *arguments):
    """The labelling tools' libraries pin other versions of ours, so they have a Python of their own."""
    if not (python := Path(__file__).parents[2] / ".venv/labelling/bin/python").exists():
        pytest.skip("needs `make .venv/labelling`")
    subprocess.run(
        [python, Path(__file__).parents[1] / "support" / "labelling_tools.py", script, *arguments], check=True
    )


def test_label_studio_tasks_come_back(sample, command):
    tasks = submitted(json.loads(Path("tasks.json").read_text("utf-8")))
    assert [task["data"]["image"][:24] for task in tasks] == ["/data/local-files/?d=sam"] * 2 + [
        "data:image/jpeg;base64,/"
    ] * 2
    Path("corrected.json").write_text(json.dumps(tasks))
    assert boxes_of(open_dataset("corrected.json")) == sample and len(sample) == 4

    # An upload, with a box that is turned a quarter about its first corner; a skipped task; and one never opened.
    box = {"x": 50, "y": 20, "width": 10, "height": 24, "rotation": 90, "rectanglelabels": ["face"]}
    parts = [
        {"id": "a", "original_width": 300, "original_height": 250, "value": box},
        {"id": "a", "value": {"choices": ["Faded"]}},
    ]
    tasks[0] |= {"data": {"image": "/data/upload/3/cb0618f6-Zoë_1920_a.jpg"}, "annotations": [{"result": parts}]}
    tasks[1]["annotations"][0]["was_cancelled"] = True
    tasks[2]["annotations"] = tasks[3]["annotations"] = []
    Path("corrected.json").write_text(json.dumps(tasks))
    (only,) = open_dataset("corrected.json").samples
    assert only.name == "sample/Zoë (1920) a.jpg" and only.tags["faded"].all()
    torch.testing.assert_close(only.boxes, torch.tensor([[90.0, 50, 150, 80]]))
    assert command("export", "corrected.json", "--crops", "crops")[0] == 0 and len(crops()) == 1


def test_label_studios_own_library(sample):
    """It accepts the tasks under the documented interface, and its COCO export of the plain photos comes back."""
    page = (Path(__file__).parents[2] / "docs" / "corrections.md").read_text("utf-8")
    Path("interface.xml").write_text(re.search(r"```xml\n(.*?)```", page, re.S)[1])
    tasks = submitted(json.loads(Path("tasks.json").read_text("utf-8")))[:2]
    tasks[0]["data"] = {"image": "/data/upload/3/cb0618f6-Zoë_1920_a.jpg"}
    Path("exported.json").write_text(json.dumps(tasks))
    tool("label_studio", "interface.xml", "tasks.json", "exported.json", "coco")
    assert boxes_of(open_dataset("coco/result.json", images="sample")) == {
        n: b for n, b in sample.items() if ".jpg" in n
    }


def test_cvats_own_library(sample, command):
    """Its items are named as the uploaded files are, and its export comes back."""
    Path("sample/c.tif").unlink()
    Path("sample/found.json").unlink()
    command("detect", "sample", "--coco", "sample/found.json")
    tool("cvat", "sample/found.json", "task", "Zoë (1920) a.jpg", "b.jpg")
    corrected = "task/annotations/instances_default.json"
    assert boxes_of(open_dataset(corrected, images="sample")) == {n: b for n, b in sample.items() if ".jpg" in n}
    assert command("export", corrected, "--images", "sample", "--xmp", "sample", "--crops", "crops")[0] == 0
    assert len(crops()) == len(list(Path("sample").glob("*.xmp"))) == 2
