"""A label lands on its own image and page, in the right place, or is an error that names it."""

import csv
import json
import math
import tempfile
import unicodedata
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from facedet_torch import InputError
from facedet_torch.archive.exporters import FORMATS
from facedet_torch.archive.exporters.base import Record
from facedet_torch.data import matching, open_dataset
from facedet_torch.evaluation.unconstrained.saved import read_detections
from facedet_torch.rows import json_line, make_row

HEADER = "image,x1,y1,x2,y2"
BOX = [10, 5, 30, 30]
YOLO_BOX = "0 0.2 0.35 0.2 0.5"


def boxes_of(folder, **options):
    return {sample.name: sample.boxes.round().tolist() for sample in open_dataset(folder, **options).samples}


def coco(size=(), **annotation):
    image = {"id": 1, "file_name": "a.jpg"} | dict(zip(("width", "height"), size, strict=False))
    annotations = [{"image_id": "1", "category_id": 1, "bbox": [10, 5, 20, 25]} | annotation]
    return json.dumps({"images": [image], "categories": [{"id": 1, "name": "face"}], "annotations": annotations})


def voc(name, declaration=""):
    box = "<bndbox><xmin>10</xmin><ymin>5</ymin><xmax>30</xmax><ymax>30</ymax></bndbox>"
    return f"{declaration}<annotation><filename>{name}</filename><object><name>face</name>{box}</object></annotation>"


def test_a_face_on_a_second_page_is_found(command, portrait):
    Image.new("RGB", (64, 64)).save("book.tif", save_all=True, append_images=[portrait])
    Path("labels.csv").write_text(f"{HEADER},page\nbook.tif,,,,,0\nbook.tif,80,52,175,170,1\n")
    command("detect", "book.tif", "--out", "faces.jsonl", "--csv", "found.csv")
    models = "models=[fcn,faces.jsonl,found.csv]"
    assert command("evaluate", "experiment=unconstrained", "datasets=labels.csv", models, "hydra.run.dir=run")[0] == 0
    with Path("run/results.csv").open() as file:
        assert [row[4] for row in csv.reader(file) if row[2:4] == ["all", "recall"]] == ["1"] * 3
    Path("labels.csv").write_text(f"{HEADER},page\nbook.tif,80,52,175,170,2\n")
    with pytest.raises(InputError, match="line 2: book.tif has no page 2"):
        open_dataset("labels.csv")


def test_labels_and_detections_at_another_pdf_resolution_are_scaled(write):
    pytest.importorskip("pypdfium2")
    folder = write({"a.csv": f"{HEADER},image_width,image_height\na.pdf,20,10,60,60,200,100"})
    Image.new("L", (100, 50)).save(folder / "a.pdf", resolution=200)
    assert boxes_of(folder) == {"a.pdf": [BOX]}
    row = make_row("a.pdf", 0, (200, 100), [{"box": [20, 10, 60, 60], "score": 1}])
    (folder / "found.jsonl").write_bytes(json_line(row))
    scored, _ = read_detections(folder / "found.jsonl", "", open_dataset(folder))
    assert scored.detections[0].boxes.round().tolist() == [BOX]


def test_labels_on_pixels_that_are_not_square_are_stretched(write):
    folder = write({"a.json": coco((100, 50))})
    Image.new("L", (100, 50)).save(folder / "a.jpg", dpi=(200, 100))
    assert boxes_of(folder) == {"a.jpg": [[10, 10, 30, 60]]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": f"{HEADER},image_width,image_height\na.jpg,1,2,9,9,50,25"}, "50×25, but upright it is 100×50"),
        ({"a.csv": "filename,width,height,xmin,ymin,xmax,ymax\na.jpg,50,25,1,2,9,9"}, "50×25, but upright"),
        ({"a.csv": f"{HEADER}\na.jpg,.1,.1,.5,.5\na.jpg,.6,.6,1.01,.9"}, "line 2 gives a face as shares"),
        ({"a.csv": f"{HEADER}\na.jpg,1,2,9,9\na.jpg,200,10,240,40"}, "line 3: the face at 200 10 240 40 lies outside"),
        ({"a.json": coco(bbox=[10, 60, 20, 20])}, "lies outside a.jpg, which is 100×50"),
        ({"a.json": coco(bbox=[30, 30, -20, -25])}, "x2 must exceed x1"),
        ({"a.json": coco(iscrowd="perhaps")}, "neither yes nor no"),
        ({"a.csv": f"{HEADER},label\na.jpg,1,2,9,9,face\na.jpg,1,2,9,9,masked face\na.jpg,1,2,9,9,Anna"}, "classes"),
        ({"a.csv": f"{HEADER},label\na.jpg,1,2,9,9,face\na.jpg,1,2,9,9,Anna"}, "Anna, face.*classes"),
        ({"a.csv": f"{HEADER},class\na.jpg,1,2,9,9,face\na.jpg,1,2,9,9,masked_face"}, "classes"),
        ({"a.csv": f"{HEADER}\na.jpg,1,2,9,9\na.png,1,2,9,9"}, "line 3: no image a.png"),
        ({"a.txt": YOLO_BOX, "b.txt": YOLO_BOX}, "b.txt: no image b"),
        ({"a.txt": "0 10 5 20 25"}, "as shares of the image"),
        ({"a.txt": "0 .5 .5 .2 .2 .45 .45 .55 .45"}, "a polygon, or a box with points"),
        ({"a.json": coco().replace('"face"}', '"0"}, {"id": 0, "name": "faces"}')}, "which of 0, faces"),
        ({"a.csv": f"{HEADER},class\na.jpg,1,2,9,9,Face\na.jpg,1,2,9,9,MaskedFace"}, "classes"),
        ({"a.csv": f"{HEADER},class\na.jpg,1,2,9,9,head\na.jpg,1,2,9,9,car"}, "classes"),
    ],
)
def test_what_cannot_be_right_is_an_error(write, files, message):
    with pytest.raises(InputError, match=message):
        open_dataset(write(files | {"a.jpg": None}))


@pytest.mark.parametrize("present", ["2019/a.jpg", "a.jpg", "2019/box/a.jpg"])
def test_a_missing_namesake_is_named(write, present):
    missing = present.replace("2019", "2020") if "/" in present else "2020/a.jpg"
    with pytest.raises(InputError, match=f"line 3: no image {missing}"):
        open_dataset(write({"a.csv": f"{HEADER}\n{present},1,2,9,9\n{missing},1,2,9,9", present: None}))


def test_a_missing_folder_is_not_taken_for_another(write):
    with pytest.raises(InputError, match="no image 2020/b.jpg"):
        labels = f"{HEADER}\n2019/a.jpg,1,2,9,9\n2020/b.jpg,1,2,9,9"
        open_dataset(write({"a.csv": labels, "2019/a.jpg": None, "2019/b.jpg": None}))


@pytest.mark.parametrize(
    ("label", "image"),
    [
        ("labels/valid/a.txt", "images/val/a.jpg"),
        ("b.jpg.txt", "b.jpg"),
        ("b.tif.txt", "b.tif.jpg"),
        ("labels/Müller.txt", unicodedata.normalize("NFD", "images/Müller.JPG")),
        ("train/labels/a.rf.1.txt", "train/images/a.rf.1.jpg"),
    ],
)
def test_yolo_labels_find_their_images(write, label, image):
    assert boxes_of(write({label: YOLO_BOX, image: None, "notes.txt": "2019 1200 scans", "meta.xml": "<dc/>"})) == {
        image: [BOX]
    }


def test_yolo_labels_of_an_unknown_split_are_an_error(write):
    with pytest.raises(InputError, match="labels/valid/a.txt: no image"):
        open_dataset(write({"labels/valid/a.txt": YOLO_BOX, "images/val/a.jpg": None, "images/train/b.jpg": None}))


@pytest.mark.parametrize(
    "line",
    [
        "0 .1 .1 .3 .1 .3 .6 .1 .6",
        "0 .1 .1 .3 .3 .2 .6",
        "0 .1 .1 .2 .1 .3 .2 .3 .5 .2 .6 .1 .6 .1 .3",
        f"{YOLO_BOX} .15 .3 .25 .3 .2 .4 .16 .5 .24 .5",
        f"{YOLO_BOX} 0.9",
    ],
)
def test_yolo_polygons_and_points_give_their_box(write, line):
    assert boxes_of(write({"a.txt": line, "a.jpg": None})) == {"a.jpg": [BOX]}


@pytest.mark.parametrize(("flag", "ignored"), [("0", False), ("false", False), (None, False), ("1", True), (1, True)])
def test_iscrowd_as_text(write, flag, ignored):
    assert open_dataset(write({"a.json": coco(iscrowd=flag), "a.jpg": None})).samples[0].ignored.tolist() == [ignored]


@pytest.mark.parametrize(("encoding", "separator"), [("cp1252", ";"), ("utf-16", "\t"), ("utf-8", ",")])
def test_excels_encodings(write, encoding, separator):
    names = ["Müller.jpg", "São João.jpg", "a+AGE-.jpg"]
    text = "\r\n".join([HEADER, *(f"{name},10,5,30,30" for name in names)]).replace(",", separator)
    assert boxes_of(write({"a.csv": text.encode(encoding)} | dict.fromkeys(names))) == dict.fromkeys(names, [BOX])


@pytest.mark.parametrize(
    "name", ["Françoise", "Niño", "Hélène", "père", "Straße", "Zoë", "Città", "Åsa", "Søren", "José", "Müller", "œuvre"]
)
def test_one_accent_in_windows_1252(write, name):
    labels = f"{HEADER}\r\n{name}.jpg,10,5,30,30\r\n".encode("cp1252")
    assert boxes_of(write({"a.csv": labels, f"{name}.jpg": None})) == {f"{name}.jpg": [BOX]}


def test_a_copied_voc_set_uses_its_own_images(write, tmp_path):
    labels = voc("a.jpg").replace("<object>", f"<path>{tmp_path}/first/a.jpg</path><object>")
    write({"first/a.jpg": None, "copy/JPEGImages/a.jpg": None, "copy/Annotations/a.xml": labels})
    assert boxes_of(tmp_path / "copy") == {"JPEGImages/a.jpg": [BOX]}


def test_voc_in_its_declared_encoding(write):
    text = voc("人脸.jpg", '<?xml version="1.0" encoding="gb2312"?>')
    assert boxes_of(write({"1.xml": text.encode("gb2312"), "人脸.jpg": None})) == {"人脸.jpg": [BOX]}


@pytest.mark.parametrize(("labels", "images"), [("", ""), ("Annotations/", "JPEGImages/")])
def test_voc_namesakes_each_take_their_own_image(write, labels, images):
    files = {f"{labels}{box}/1.xml": voc("1.jpg") for box in "ab"} | {f"{images}{box}/1.jpg": None for box in "ab"}
    assert boxes_of(write(files)) == {f"{images}{box}/1.jpg": [BOX] for box in "ab"}


def test_namesakes_are_matched_in_linear_time(monkeypatch):
    """Counted, not timed: each image is sorted into its folder once."""
    groups = []
    start = matching.Namesakes.__init__
    monkeypatch.setattr(matching.Namesakes, "__init__", lambda group, *more: groups.append(start(group, *more)))
    index = matching.ImageIndex({f"box{n}/0001.jpg": None for n in range(20_000)}, Path())
    matched = index.match(f"C:\\Scans\\BOX{n}\\0001.tif" for n in range(20_000))
    assert list(matched.values()) == [f"box{n}/0001.jpg" for n in range(20_000)] and len(groups) == 20_001


@st.composite
def faces(draw):
    """At any quarter turn."""
    left, top, side = (draw(st.integers(low, 2400)) / 100 for low in (0, 0, 400))
    centre, turn = complex(left + side / 2, top + side / 2), 1j ** draw(st.integers(0, 3))
    points = [centre + side * turn * point for point in (-0.2 - 0.2j, 0.2 - 0.2j, 0, -0.2 + 0.3j, 0.2 + 0.3j)]
    landmarks = [[round(point.real, 2), round(point.imag, 2)] for point in points]
    return {"box": [left, top, round(left + side, 2), round(top + side, 2)], "score": 0.5, "landmarks": landmarks}


names = (
    st.text("aA1 ,;\"'=+-&<>.éß얼\\", max_size=5).map(lambda stem: f"{stem}x.tif").filter(lambda n: n[0] not in ". ")
)
books = st.dictionaries(
    st.tuples(st.sampled_from(["", "a/", "b/a/"]), names).map("".join),
    st.lists(st.lists(faces(), max_size=3), min_size=1, max_size=3),
    min_size=1,
    max_size=4,
)


def export(format, records, root):
    """By our own exporter. Nothing here writes YOLO, so this does."""
    if format in ("csv", "coco"):
        FORMATS[format].write(lambda: iter(records), root / f"labels.{'json' if format == 'coco' else format}")
    for number, record in enumerate(records):
        if format == "voc":
            (root / f"{number}.xml").write_bytes(next(FORMATS["voc"].page(record)).content)
        if format == "yolo":
            shares = torch.tensor([face["box"] for face in record.row["faces"]]).view(-1, 2, 2) / torch.tensor([64, 48])
            boxes = torch.cat([shares.mean(1), shares[:, 1] - shares[:, 0]], 1).tolist()
            record.source.with_suffix(".txt").write_text("".join("0 {} {} {} {}\n".format(*box) for box in boxes))


@pytest.mark.parametrize("format", ["csv", "coco", "voc", "yolo"])
@given(books=books)
def test_labels_survive_an_export_and_an_import(format, books):
    if format == "yolo":  # it knows no pages, and no set without a label
        books = {name: [[*pages[0], {"box": BOX}]] for name, pages in books.items()}
    with tempfile.TemporaryDirectory() as scratch:
        root, records = Path(scratch), []
        for name, pages in books.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            first, *others = (Image.new("L", (64, 48)) for _ in pages)
            first.save(root / name, save_all=True, append_images=others)
            records += [Record(make_row(name, n, (64, 48), found), root / name, "") for n, found in enumerate(pages)]
        export(format, records, root)
        samples = {(sample.image, sample.page): sample for sample in open_dataset(root, format).samples}
    assert len(samples) == len(records)
    for row, source, _ in records:
        sample = samples[source, row["page"]]
        expected = torch.tensor([face["box"] for face in row["faces"]], dtype=torch.float32).view(-1, 4)
        torch.testing.assert_close(sample.boxes, expected, rtol=0, atol=0.5 if format == "voc" else 1e-4)
        points = [face["landmarks"] if format in ("csv", "coco") else [[math.nan] * 2] * 5 for face in row["faces"]]
        torch.testing.assert_close(sample.landmarks, torch.tensor(points).view(-1, 5, 2).float(), equal_nan=True)
