import csv
import json
import math
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from facedet_torch import Detections, InputError
from facedet_torch.data.annotations import make_sample
from facedet_torch.evaluate import compare
from facedet_torch.evaluation.drawing import MODEL_COLOURS, model_colours, results_table
from facedet_torch.evaluation.results import central_interval
from facedet_torch.evaluation.unconstrained.matching import MATCHERS, ellipse_overlaps
from facedet_torch.evaluation.unconstrained.metrics import Scored, paired_differences
from facedet_torch.evaluation.unconstrained.ranking import Ranking
from facedet_torch.evaluation.unconstrained.saved import read_detections
from facedet_torch.evaluation.unconstrained.subsets import clutter, subsets_of
from facedet_torch.structures import Dataset


def boxes(*lefts):
    return torch.tensor([[left, 0.0, left + 10, 10] for left in lefts]).view(-1, 4)


def sample(*lefts, name="a.jpg", **more):
    return make_sample(name, lambda: torch.zeros(1, 20, 200, dtype=torch.uint8), boxes(*lefts), **more)


def found(*pairs):
    return Detections(boxes(*(left for left, _ in pairs)), torch.tensor([score for _, score in pairs]))


def test_average_precision_by_hand():
    # A hit, a second on the same face, one on an ignored face, a false one, and a hit; one face is missed.
    dataset = Dataset("d", [sample(0, 20, 40, 60, ignored=torch.tensor([False, True, False, False]))])
    ranking = Ranking.of(dataset, [found((0, 0.9), (1, 0.8), (20, 0.7), (100, 0.6), (40, 0.5))])
    assert ranking.average_precision() == pytest.approx((1 + 2 / 4) / 3)
    assert [ranking.recall_at(count) for count in (0, 1, 2)] == pytest.approx([1 / 3, 1 / 3, 2 / 3])
    assert (ranking.precision(0.55), ranking.recall(0.55), ranking.f1(0.55)) == pytest.approx((1 / 3,) * 3)
    assert ranking.within(np.array([False, False, True, False])).average_precision() == pytest.approx(1 / 2)


def test_tied_scores_do_not_flatter():
    ranking = Ranking.of(Dataset("d", [sample(0)]), [found((0, 0.5), (50, 0.5))])
    assert (ranking.average_precision(), ranking.recall_at(0)) == (0.5, 0)


def test_wider_counts_both_end_pixels():
    assert MATCHERS["iou"](sample(0), boxes(3.5)).hit.tolist() == [False]  # 6.5 / 13.5
    assert MATCHERS["wider"](sample(0), boxes(3.5)).hit.tolist() == [True]  # 7.5 / 14.5


def test_fddb_overlaps_and_rematches():
    circle, bounds = torch.tensor([[100.0, 100, math.pi / 2, 100, 100]]), torch.tensor([[0.0, 0, 200, 200]])
    size = torch.tensor([300, 300])
    assert float(ellipse_overlaps(bounds, circle, bounds, size)) == pytest.approx(math.pi / 4, abs=2e-3)
    truth = make_sample("a", None, bounds, ellipses=circle, image_size=size)
    match = MATCHERS["fddb"](truth, torch.tensor([[0.0, 0, 100, 200], [0, 0, 200, 200], [0, 0, 200, 210]]))
    assert match.hit.tolist() == [False, True, False]  # the second takes the face from the first
    assert float(match.credit.sum()) == pytest.approx(math.pi / 4, abs=2e-3)


@pytest.mark.parametrize("seed", range(10))
def test_fddb_overlaps_agree_with_opencvs_masks(seed):
    """As FDDB's own program draws them, cut by the image's edge."""
    cv2 = pytest.importorskip("cv2")
    major, minor, angle, x, y = np.random.default_rng(seed).uniform([30, 20, -2, 0, 0], [60, 30, 2, 150, 100]).tolist()
    left, top, right, bottom = (round(side) for side in (x - 25, y - 35, x + 30, y + 30))
    blank = np.zeros((100, 150), np.uint8)
    ellipse = cv2.ellipse(
        blank.copy(), (round(x), round(y)), (int(major), int(minor)), math.degrees(angle), 0, 360, 1, -1
    )
    box = cv2.rectangle(blank, (left, top), (right, bottom), 1, -1)
    given = [[left, top, right, bottom]], [[major, minor, angle, x, y]], [[x - 60, y - 60, x + 60, y + 60]], [150, 100]
    overlap = float(ellipse_overlaps(*map(torch.tensor, given)))
    assert overlap == pytest.approx((ellipse & box).sum() / (ellipse | box).sum(), abs=0.006)


def test_cmu_and_centre_rules():
    eyes = torch.tensor([[[40.0, 40], [60, 40]]])
    truth = make_sample("a", None, points=eyes, mouth=torch.tensor([[50.0, 62]]))
    tried = torch.tensor([[30.0, 30, 70, 60], [0, 0, 101, 100], [30, 30, 70, 70]])
    assert MATCHERS["cmu"](truth, tried).face.tolist() == [-1, -1, 0]
    assert MATCHERS["centre"](truth, tried).face.tolist() == [0, -1, 0]


def test_landmark_errors_and_no_precision_on_partial_labels():
    points = torch.tensor([[[2.0, 2], [8, 2], [5, 5], [3, 8], [7, 8]]])
    moved = points.clone()
    moved[0, 1, 1] += 3
    dataset = Dataset("d", [sample(0, points=points, tags=[{"hat"}])], complete=False)
    scored = Scored("m", dataset, [Detections(boxes(0), torch.ones(1), moved)], 0.5)
    values = {(r.subset, r.metric): r.value for r in scored.results(subsets_of(dataset))}
    assert (values["hat", "eye_error"], values["all", "landmark_error"]) == pytest.approx((0.5, 0.1))
    assert not {"precision", "ap", "f1"} & {metric for _, metric in values}


def test_intervals_are_near_the_binomial_ones():
    dataset = Dataset("d", [sample(0)] * 400)
    ranking = Ranking.of(dataset, [found((0, 0.9)), found()] * 200)
    assert central_interval(ranking.resampled(lambda r: r.recall(0.5))) == pytest.approx((0.451, 0.549), abs=0.015)


def test_clutter_counts_edges_outside_faces():
    noise, face = (
        torch.randint(256, (256, 256), dtype=torch.uint8),
        make_sample("a", None, torch.tensor([[32.0, 32, 96, 96]])),
    )
    only_the_face = torch.zeros_like(noise)
    only_the_face[10:120, 10:120] = noise[10:120, 10:120]
    assert clutter(face, noise) > 0.9 and clutter(face, only_the_face) == 0


def test_another_tools_output_is_read(tmp_path):
    dataset = Dataset("d", [sample(0, name="x/a.jpg"), sample(0, name="y/a.jpg"), sample(0, name="b.jpg")])
    (tmp_path / "t.jsonl").write_text(
        json.dumps({"path": "C:\\set\\y\\a.png", "faces": [{"box": [0, 0, 9, 9], "score": 3}]})
    )
    (tmp_path / "t.csv").write_text("image;x;y;w;h;score\ny/a.jpg;0;0;9;9;3\n")
    for name in ("t.jsonl", "t.csv"):
        scored, missing = read_detections(tmp_path / name, "t", dataset)
        assert missing == 2 and [one.boxes.tolist() for one in scored.detections] == [[], [[0, 0, 9, 9]], []]
    for text, message in [
        ('{"path": "a.jpg", "faces": []}', "several"),
        ("{", "line 1"),
        ('{"path": "z", "faces": []}', "no image"),
    ]:
        (tmp_path / "t.jsonl").write_text(text)
        with pytest.raises(InputError, match=message):
            read_detections(tmp_path / "t.jsonl", "t", dataset)


def test_rows_of_namesakes_in_other_folders_are_not_taken(tmp_path):
    dataset = Dataset("d", [sample(0, name="box1/1.jpg"), sample(0, name="box1/2.jpg")])
    rows = [
        {"path": f"s/{name}", "faces": [{"box": [0, 0, 9, 9], "score": n}]}
        for n, name in enumerate(["box2/1.jpg", "box1/1.jpg", "box2/2.jpg"])
    ]
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert [found.scores.tolist() for found in read_detections(tmp_path / "t.jsonl", "t", dataset)[0].detections] == [
        [1],
        [],
    ]


def scored(name, hits):
    """One face in each image, which the model finds or not."""
    dataset = Dataset("d", [sample(0)] * len(hits), complete=False)
    run = Scored(name, dataset, [found((0, 0.9)) if hit else found() for hit in hits], 0.5)
    return run, list(run.results({"all": np.ones(len(hits), bool)}))


def test_pairing_shows_a_difference_that_two_intervals_hide():
    """Of 200 faces, b finds 100, and a finds those and 12 more. The gap's interval is that of a rate of 12 / 200."""
    (a, a_rows), (b, b_rows), (c, _) = map(
        scored, "abc", [np.arange(200) < 112, np.arange(200) < 100, np.arange(200) >= 90]
    )
    values = {(row.model, row.metric): row.value for row in a_rows + b_rows}
    assert values["a", "recall_low"] < values["b", "recall_high"]
    pairs = {(pair.model, pair.other): pair for pair in paired_differences([b, a, c])}
    assert pairs["a", "b"][5:] == (
        pytest.approx(0.06),
        pytest.approx(0.03, abs=0.01),
        pytest.approx(0.095, abs=0.01),
        "better",
    )
    assert pairs["a", "c"].verdict == "no clear difference"


def test_a_subset_too_small_to_judge_says_so():
    (a, a_rows), (b, b_rows) = scored("a", [True]), scored("b", [False])
    table = results_table("t", a_rows + b_rows, {"recall": ("all", "recall")})
    assert "too few to judge" in str(table) and not any(cell.best or cell.aside for row in table.rows for cell in row)
    assert [pair.verdict for pair in paired_differences([a, b])] == ["too few to judge"]
    perfect = {row.metric: row.value for row in scored("a", [True] * 20)[1]}
    assert (perfect["recall_low"], perfect["recall_high"]) == pytest.approx((20 / (20 + 1.96**2), 1), abs=1e-3)


def test_a_model_keeps_its_colour_in_any_company():
    few, many = model_colours(["snow", "mine"]), model_colours(["mine", *MODEL_COLOURS])
    assert few.items() <= many.items() and len(set(many.values())) == len(many)


OWN_MODELS = """
import numpy as np

class Fixed:
    def __init__(self, left=0):
        self.left = left

    def __call__(self, image):
        assert image.shape == (3, 40, 60)
        return {"boxes": [[self.left, 0, self.left + 20, 20], [30, 20, 50, 40]], "scores": [0.9, 0.3]}

def arrays(image):
    return np.array([[0, 0, 20, 20]]), np.array([0.8])

def wrong(image):
    return "x" * 10**5
"""


def test_anyones_model_joins_the_benchmark(command, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    Path("own_models.py").write_text(OWN_MODELS)
    Image.new("L", (60, 40)).save("a.png")
    Path("labels.csv").write_text("image,x,y,width,height\na.png,0,0,20,20\n")
    faces = [{"box": [0, 0, 20, 20], "score": 0.9}, {"box": [30, 20, 50, 40], "score": 0.3}]
    Path("saved.jsonl").write_text(json.dumps({"path": "a.png", "faces": faces}))
    models = (
        "{_target_:own_models.Fixed,left:40,name:off},{_target_:own_models.Fixed,threshold:0.5},own_models:arrays,"
        "{_target_:own_models.arrays,_partial_:true},saved.jsonl,{path:saved.jsonl,threshold:0.5,name:strict}"
    )
    experiment = "evaluate", "experiment=unconstrained", "datasets=labels.csv", "hydra.run.dir=run"
    status, _, error = command(*experiment, f"models=[{models}]")
    assert status == 0, error
    with Path("run/results.csv").open() as file:
        precisions = {
            r["model"]: float(r["value"])
            for r in csv.DictReader(file)
            if (r["subset"], r["metric"]) == ("all", "precision")
        }
    assert precisions == {"off": 0, "Fixed": 1, "own_models.arrays": 1, "arrays": 1, "saved": 0.5, "strict": 1}
    for model, message in {
        "own_models:wrong": "must return",
        "{_target_:own_models.arrays}": "_partial_",
        "own_models:no": "cannot make",
    }.items():
        status, _, error = command(*experiment, f"models=[{model}]")
        assert status == 2 and message in error.splitlines()[-1] and len(error) < 500
    results = compare({"mine": lambda _: faces}, ["labels.csv"], "from_python")
    assert ("mine", "labels", "all", "ap", 1) in results and Path("from_python/report.html").exists()
