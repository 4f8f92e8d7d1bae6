import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from facedet_torch.data.annotations import make_sample
from facedet_torch.detectors.network import Network
from facedet_torch.evaluation.scores import precision_by_height
from facedet_torch.kernels.cpu import crops, gradients
from facedet_torch.ops.boxes import iou
from facedet_torch.ops.network import BOX_UNIT
from facedet_torch.structures import Dataset
from facedet_torch.training import fcn
from facedet_torch.training.checkpoints import Checkpoint
from facedet_torch.training.crops import Pool, cut_crops
from facedet_torch.training.looks import draw_looks, render
from facedet_torch.training.loss import SHARPNESS, Loss
from facedet_torch.training.muon import orthogonalised

CPU = torch.device("cpu")
POINTS = torch.tensor([[[0.3, 0.35], [0.7, 0.35], [0.5, 0.55], [0.35, 0.75], [0.65, 0.75]]])


def square(seed):
    """A bright square that stands for a face, with a red spot at its first landmark."""
    left, top, side = np.random.default_rng(seed).integers([0, 0, 24], [50, 50, 40]).tolist()
    pixels, points = torch.zeros(3, 96, 96, dtype=torch.uint8), POINTS * side + torch.tensor([left, top])
    pixels[:, top : top + side, left : left + side] = 250
    x, y = points[0, 0].round().int().tolist()
    pixels[1:, y - 3 : y + 3, x - 3 : x + 3] = 0
    return make_sample(str(seed), lambda: pixels, torch.tensor([[left, top, left + side, top + side]]).float(), points)


def test_labels_follow_the_pixels():
    pool = Pool([square(seed) for seed in range(5)], [1] * 5, CPU)
    layout = pool.layout(32, 128, np.random.default_rng(0))
    pixels = cut_crops(pool.pixels, torch.from_numpy(layout.tiles), torch.from_numpy(layout.to_picture), 128)
    mirrored = []
    for crop, counts, left, top, right, bottom, *points in layout.faces.tolist():
        eyes = [
            (int(x), int(y))
            for x, y in (points[:2], points[2:4])
            if left + 1 < x < right - 1 and top + 1 < y < bottom - 1
        ]
        if counts and len(eyes) == 2:
            greens = [float(pixels[1, int(crop), y, x]) for x, y in eyes]
            assert eyes[0][0] < eyes[1][0] and min(greens) < 90 and max(greens) > 200
            mirrored.append(greens[0] > greens[1])
    assert len(mirrored) > 30 and 0.2 < np.mean(mirrored) < 0.8


def test_a_close_view_is_also_drawn_reduced(astronaut):
    photo = make_sample("photo", lambda: astronaut, torch.tensor([[180.0, 60, 272, 176]]), POINTS * 100 + 120)
    pool = Pool([photo, square(0)], [2, 1], CPU)
    assert pool.sizes.tolist() == [[512, 512], [96, 96], [128, 128]]
    assert pool.chances.tolist() == pytest.approx([2 / 3.3, 3 / 3.3, 1])
    assert pool.faces[2, :7].tolist() == [1, 45, 15, 68, 44, 37.5, 38.75]


@pytest.mark.parametrize("seed", range(3))
def test_the_kernel_renders_as_plain_torch_does(astronaut, seed):
    random = np.random.default_rng(seed)
    photo = make_sample("photo", lambda: astronaut, torch.tensor([[180.0, 60, 270, 176]]), POINTS * 100 + 120)
    pool = Pool([photo, square(seed)], [1, 1], CPU)
    plan = [*map(torch.from_numpy, (*pool.layout(32, 64, random)[:3], *draw_looks(32, 64, random)))]
    difference = (crops.render(pool.pixels, 64, *plan).float() - render(pool.pixels, 64, *plan)).abs()
    assert difference.max() <= 4 and difference.mean() < 0.05  # the kernel's gamma comes from a table


@pytest.mark.parametrize("shape", [(3, 16, 16, 1, 1), (2, 32, 48, 7, 13), (1, 48, 16, 30, 22)])
def test_winograd_has_the_gradients_of_a_convolution(shape):
    count, inputs, channels, *sides = shape
    torch.manual_seed(0)
    given = torch.randn(count, inputs, *sides).requires_grad_(), torch.randn(channels, inputs, 3, 3).requires_grad_()
    ours, theirs = gradients.Winograd.apply(*given), torch.nn.functional.conv2d(*given, padding=1)
    above = torch.randn_like(theirs)
    results = [(out, *torch.autograd.grad(out, given, above)) for out in (ours, theirs)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=2e-3)


def test_a_perfect_prediction_costs_nothing_and_an_ignored_face_is_free():
    loss, box = Loss(64), [20.0, 22, 36, 42]
    face = torch.tensor([[0, 1, *box, *(POINTS * 16 + 20).flatten()]])
    place, stride = loss.anchor[:, :2], loss.anchor[:, 2:]
    inside = ((place - torch.tensor([28, 32])).abs() <= torch.tensor([8, 10])).all(1, True) & (stride == 8)
    parts = [
        40 * inside - 20,
        (torch.tensor([28, 32]) - place) / stride,
        (torch.tensor([16, 20]) / stride / BOX_UNIT).log(),
    ]
    predictions = torch.cat([*parts, (face[:, 6:] - place.repeat(1, 5)) / stride, stride * 0], 1)[None]
    assert loss(predictions, face).abs().max() < 1e-4
    assert loss(predictions, face * (torch.arange(16) != 1)).abs().max() < 1e-4
    assert loss(predictions, face[:0]).tolist() == pytest.approx([60 / SHARPNESS * int(inside.sum()), 0, 0], rel=1e-3)


def test_muon_is_near_the_polar_factor():
    matrices = torch.randn(3, 16, 144)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalised(matrices) - left @ right, 2).max() < 0.35


def trainer(device=CPU, checkpoint=None, **recipe):
    torch.manual_seed(0)
    recipe = fcn.Recipe(batch=8, crop=64, learning_rate=0.02, held_out=0.2, compile=False, **recipe)
    return fcn.Trainer(Network([16] * 4, [0, 1, 0, 0], [1, 1]), recipe, device, checkpoint=checkpoint or Checkpoint())


def test_it_learns(device):
    squares, learner = [Dataset("squares", [square(seed) for seed in range(40)])], trainer(device, steps=400)
    learner.train(squares, None)
    assert precision_by_height(fcn.FCN(learner.network), learner.held_out(squares))["all"] > 0.9
    assert iou(fcn.FCN(learner.network)(square(99).image(), 0.02).boxes[0].cpu(), square(99).boxes[0]) > 0.6


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch, optimizer):
    for name, value in {"SAVE_SECONDS": 0, "LOG_STEPS": 4, "POOL_STEPS": 3}.items():
        monkeypatch.setattr(fcn, name, value)
    squares, checkpoint = [Dataset("squares", [square(seed) for seed in range(40)])], Checkpoint(tmp_path / "state")
    whole, broken, resumed = (
        trainer(CPU, c, steps=10, optimizer=optimizer, memory_gb=1e-3) for c in (None, checkpoint, checkpoint)
    )
    whole.train(squares, None)
    learn = broken._learn
    broken._learn = lambda *plan: learn(*plan) if broken.step < 6 else math.sqrt(-1)
    with pytest.raises(ValueError):
        broken.train(squares, None)
    assert checkpoint.load()[1]["step"] == 4
    resumed.train(squares, None)
    torch.testing.assert_close(resumed.network.state_dict(), whole.network.state_dict(), rtol=0, atol=1e-6)


def test_one_cluttered_scene_does_not_set_the_threshold(monkeypatch):
    scores = iter([[0.9] * 30, [0.7, 0.6], [0.5], *[[]] * 47])
    monkeypatch.setattr(fcn, "HELD_OUT_NEGATIVES", 1)
    monkeypatch.setattr(fcn.FCN, "forward", lambda *_, **__: SimpleNamespace(scores=torch.tensor(next(scores))))
    assert trainer().calibrate(Dataset("few", [square(0)] * 49)) is None
    assert trainer().calibrate(Dataset("scenes", [square(0)] * 50)) == 0.5
