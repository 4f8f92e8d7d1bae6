import json

import numpy as np
import pytest
import torch

from facedet_torch import InputError
from facedet_torch.classifiers.training.alignment import face_crops
from facedet_torch.data import open_dataset
from facedet_torch.data.demo import open_demo
from facedet_torch.data.staging import place_in_scenes
from facedet_torch.images import sample_pixels, to_grey


def points_file(count, chosen):
    rows = "".join("{} {}\r\n".format(*chosen.get(n, (0, 0))) for n in range(count))
    return f"version: 1\r\nn_points:  {count}\r\n{{\r\n{rows}}}\r\n"


@pytest.mark.parametrize(
    "text",
    [
        "image,x,y,width,height,tags\nZoë.jpg,1.5,2,10,20,hat\nb.png,,,,,\n",
        "\ufeffImage;X;Y;Width;Height;Tags\r\nZoë.jpg;1,5;2;10;20;Hat\r\n;;;;;\r\nb.png;;;;;\r\n",
        "Faces of box 7\n\nfile name\txmin\tymin\txmax\tymax\tHat\rZOË.JPG\t1.5\t2\t11.5\t22\tyes\rb.png\r",
        'sep=,\n"filename", "left", "top", "right", "bottom", hat\n"C:\\scans\\Zoë.tif","1,5",2,11.5,22,TRUE\nb,,,,,\n',
    ],
)
def test_tables_as_spreadsheets_save_them(write, text):
    face, empty = open_dataset(write({"faces.csv": text, "Zoë.jpg": None, "b.png": None})).samples
    assert (face.name, face.boxes.tolist(), face.tags["hat"].tolist()) == ("Zoë.jpg", [[1.5, 2, 11.5, 22]], [True])
    assert len(empty) == 0


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a.jpg;1;2;three;4", "line 2: width is 'three'"),
        ("a.jpg;1;2;3", "line 2: height is ''"),
        ("a.jpg;1;2;3;4;5", "line 2: 6 cells"),
        ("a.jpg;1;2;0;4", "line 2: the box has no area"),
        ("a.jpg;1,234;2;3;4", "line 2: x is '1,234', a fraction or thousands"),
        ("a.jpg;1.060;2;3;4", "a fraction or thousands"),
        ("gone/only.jpg;1;2;3;4", "no image gone/only.jpg"),
        ("c.jpg;1;2;3;4", "line 2: no image c.jpg"),
        ("b.jpg;1;2;3;4", "b.jpg could be"),
        ("z/only.jpg;1;2;3;4", "no image z/only.jpg"),
    ],
)
def test_a_broken_row_is_named(write, row, message):
    images = dict.fromkeys(["a.jpg", "y/b.jpg", "z/b.jpg", "y/only.jpg"])
    with pytest.raises(InputError, match=message):
        open_dataset(write({"faces.csv": f"image;x;y;width;height\n{row}\n"} | images))


def test_eyes_are_ordered_by_x_and_give_the_centre(write):
    (sample,) = open_dataset(
        write({"e.csv": "image,left_x,left_y,right_x,right_y\na.jpg,60,10,40,10", "a.jpg": None})
    ).samples
    assert (sample.eyes.tolist(), sample.centres.tolist(), sample.sizes.tolist()) == (
        [[[40, 10], [60, 10]]],
        [[50, 20]],
        [40],
    )


def test_coco_voc_and_yolo_agree(write):
    categories = [{"id": 1, "name": "car"}, {"id": 2, "name": "Face"}]
    annotations = [
        {"image_id": 7, "category_id": c, "bbox": [10, 5, 20, 25], "attributes": {"occluded": True}} for c in (1, 2)
    ]
    coco = {"images": [{"id": 7, "file_name": "a.jpg"}], "categories": categories, "annotations": annotations}
    box = "<bndbox><xmin>10</xmin><ymin>5</ymin><xmax>30</xmax><ymax>30</ymax></bndbox><occluded>1</occluded>"
    objects = "".join(f"<object><name>{name}</name>{box}</object>" for name in ("car", "face"))
    root = write(
        {"coco/annotations/instances.json": json.dumps(coco), "coco/images/default/a.jpg": None}
        | {
            "voc/Annotations/a.xml": f"<annotation><filename>a.jpg</filename>{objects}</annotation>",
            "voc/JPEGImages/a.jpg": None,
        }
        | {
            "yolo/labels/val/a.txt": "0 .5 .5 1 1\n1 0.2 0.35 0.2 0.5\n",
            "yolo/data.yaml": "names: [car, face]",
            "yolo/images/val/a.jpg": None,
        }
    )
    for name in ("coco", "coco/annotations/instances.json", "voc", "yolo"):
        (sample,) = open_dataset(root / name).samples
        torch.testing.assert_close(sample.boxes, torch.tensor([[10.0, 5, 30, 30]]))
        assert name == "yolo" or sample.tags["occluded"].tolist() == [True]
    (root / "yolo/data.yaml").unlink()
    with pytest.raises(InputError, match="classes"):
        open_dataset(root / "yolo")
    assert len(open_dataset(root / "yolo", classes=[1]).samples[0]) == 1


def test_xm2vts(write):
    cootes, ibug = points_file(68, {31: (30, 20), 36: (60, 21)}), points_file(68, {n: (n, 9) for n in range(36, 48)})
    root = write(
        {
            "c/cd1/000/000_1_1.ppm": None,
            "c/marks/000_1_1.pts": cootes,
            "c/001_2_1.ppm": None,
            "c/001_2_1.pos": "61 20 31 22",
        }
    )
    assert sorted(s.eyes[0].tolist() for s in open_dataset(root / "c").samples) == [
        [[30, 20], [60, 21]],
        [[31, 22], [61, 20]],
    ]
    write({"i/000_1_1.ppm": None, "i/000_1_1.pts": ibug})
    assert open_dataset(root / "i", scheme="ibug").samples[0].eyes.tolist() == [[[38.5, 9], [44.5, 9]]]


def test_ar(write):
    raw = np.repeat(np.uint8([10, 20, 30]), 768 * 576).tobytes()
    files = {"M-001-01.raw": raw, "marks/m-1-1.pts": points_file(22, {0: (300, 200), 1: (400, 200)})}
    files |= dict.fromkeys(["w-002-21.bmp", "w-002-26.png", "w-002-4.png"])
    dataset = open_dataset(write(files | {"centres.csv": "image,centre_x,centre_y\nW-2-21,50,25\nw-002-26.raw,40,20"}))
    assert [[tag for tag, on in s.tags.items() if on] for s in dataset.samples] == [["easy"], ["sunglasses"], ["scarf"]]
    assert [s.centres.tolist() for s in dataset.samples] == [[[350, 250]], [[50, 25]], [[40, 20]]]
    assert sample_pixels(dataset.samples[0])[:, 575, 767].tolist() == [10, 20, 30]
    assert "1 of 4" in dataset.caveat


def test_celeba(write):
    names = ["000001.jpg", "000002.jpg", "101283.jpg"]

    def listing(header, rows):
        return f"3\r\n{header}\r\n" + "".join(f"{name}   {row}\r\n" for name, row in zip(names, rows, strict=True))

    files = {
        "Anno/list_bbox_celeba.txt": listing("image_id x_1 y_1 width height", ["95 71 226 313"] * 2 + ["320 828 0 0"]),
        "Anno/list_landmarks_celeba.txt": listing(
            "lefteye_x lefteye_y", ["165 184 244 176 196 249 194 271 266 260"] * 3
        ),
        "Anno/list_attr_celeba.txt": listing("Blurry Eyeglasses Narrow_Eyes", ["-1 1 1"] * 3),
        "Eval/list_eval_partition.txt": "000001.jpg 0\n000002.jpg 2\n101283.jpg 2\n",
    }
    files |= {f"Img/{folder}/{name}": None for folder in ("img_align_celeba", "img_celeba") for name in names}
    dataset = open_dataset(write(files))
    (sample,) = dataset.samples
    assert sample.image.parts[-2:] == ("img_celeba", "000002.jpg") and not dataset.complete
    assert (sample.boxes.tolist(), sorted(sample.tags)) == ([[95, 71, 321, 384]], ["expression", "occlusion"])


def test_wider_skips_placeholders_and_ignores_invalid_boxes(write):
    faces = (
        "e/a.jpg\n0\n0 0 0 0 0 0 0 0 0 0\ne/b.jpg\n3\n1 2 3 4 2 0 0 0 0 0\n1 2 0 4 0 0 0 0 0 0\n1 2 3 4 0 0 0 1 0 0\n"
    )
    root = write({"split/wider_face_train_bbx_gt.txt": faces, "WIDER_train/images/e/b.png": None})
    (sample,) = open_dataset(root, split="train").samples
    assert (sample.ignored.tolist(), sample.tags["blur"].tolist()) == ([False, True, True], [True, False, False])


@pytest.mark.parametrize(
    ("folder", "images", "faces", "rule"),
    [
        ("wider", 269, 4279, "wider"),
        ("wflw", 206, 206, "iou"),
        ("fddb", 103, 189, "fddb"),
        ("cmu_mit", 42, 169, "cmu"),
        ("bioid", 380, 380, "centre"),
        ("cuhk_points", 5000, 5000, "centre"),
        ("covered_mouth", 267, 267, "iou"),
    ],
)
def test_the_research_sets(shared, folder, images, faces, rule):
    dataset = open_dataset(shared / "data" / folder)
    assert (len(dataset.samples), sum(map(len, dataset.samples)), dataset.rule) == (images, faces, rule)


def test_the_demo_is_split_by_person_and_scene():
    train, test = ({sample.name[:3] for sample in open_demo(part).samples} for part in ("train", "easy"))
    assert (len(train), len(test), train & test) == (30, 10, set())
    assert not {s.name for s in open_demo("train_scenes").samples} & {s.name for s in open_demo("test_scenes").samples}


def test_a_placed_portrait_keeps_its_label():
    faces = open_demo("easy")
    placed = place_in_scenes(faces, open_demo("test_scenes"), 300, 200, seed=1).samples[:5]
    assert (face_crops(placed, 20, 0).float() - face_crops(faces.samples[:5], 20, 0)).abs().mean() < 4


def test_alignment_puts_the_eyes_at_the_quarters(write, astronaut_path, astronaut):
    table = "image,left_x,left_y,right_x,right_y\na.jpg,215,115,245,115"
    samples = open_dataset(write({"a.jpg": astronaut_path.read_bytes(), "a.csv": table})).samples
    assert torch.equal(face_crops(samples, 60, 3)[0, 0], to_grey(astronaut)[97:163, 197:263])


def test_columns_of_other_tools(write):
    header = "filename,class,xmin,ymin,xmax,ymax,ignore,hat,page,error"
    rows = "a.jpg,face,1,2,3,4,1.0,n/a,7,no\na.jpg,car,1,2,3,4,0,0,7,no\na.jpg,face,5,6,7,8,0.0,WAHR,7,no"
    (sample,) = open_dataset(write({"a.csv": f"{header}\n{rows}", "a.jpg": None})).samples
    assert (sample.name, sample.ignored.tolist(), sample.tags["hat"].tolist()) == (
        "a.jpg",
        [True, False],
        [False, True],
    )
    with pytest.raises(InputError, match="in pixels"):
        open_dataset(write({"a.csv": "image,x,y,w,h\na.jpg,.1,.1,.5,.5"}))


def test_labels_for_another_size_are_refused(write):
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 50, "height": 100}],
        "categories": [],
        "annotations": [],
    }
    with pytest.raises(InputError, match="50×100, but upright it is 100×50"):
        open_dataset(write({"a.json": json.dumps(coco), "a.jpg": None}))
