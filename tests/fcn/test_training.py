import math
import os
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torchvision.ops import distance_box_iou_loss

import facedet_torch as fd
from facedet_torch.boxes import iou
from facedet_torch.checkpoints import Checkpoint
from facedet_torch.data.annotations import make_sample
from facedet_torch.evaluation.unconstrained.validation import ap_by_height
from facedet_torch.fcn.detector import FCN
from facedet_torch.fcn.layers import BOX_UNIT
from facedet_torch.fcn.network import Network
from facedet_torch.fcn.training import render_cpu
from facedet_torch.fcn.training import trainer as loop
from facedet_torch.fcn.training.assignment import SimOTA
from facedet_torch.fcn.training.augment import draw_augmentation
from facedet_torch.fcn.training.calibration import calibrated_threshold
from facedet_torch.fcn.training.graphs import Graphed
from facedet_torch.fcn.training.loss import SHARPNESS, detection_loss, distance_iou_loss
from facedet_torch.fcn.training.mining import mine
from facedet_torch.fcn.training.mosaics import Targets, draw_mosaics, padded
from facedet_torch.fcn.training.muon import Muon, orthogonalised
from facedet_torch.fcn.training.patterns import pattern_samples
from facedet_torch.fcn.training.pool import Pool
from facedet_torch.fcn.training.render import cut_crops, render, shake
from facedet_torch.fcn.training.sampling import is_held_out_scene, validation_samples
from facedet_torch.fcn.training.teacher import Teacher
from facedet_torch.fcn.training.winograd import Winograd
from facedet_torch.settings import model_defaults
from facedet_torch.structures import Dataset

CPU = torch.device("cpu")
POINTS = torch.tensor([[[0.3, 0.35], [0.7, 0.35], [0.5, 0.55], [0.35, 0.75], [0.65, 0.75]]])


def tensors(arrays):
    return arrays._make(map(torch.from_numpy, arrays))


def square(seed):
    """A bright square that stands for a face, with a red spot at its first landmark."""
    left, top, side = np.random.default_rng(seed).integers([0, 0, 24], [50, 50, 40]).tolist()
    pixels, points = torch.zeros(3, 96, 96, dtype=torch.uint8), POINTS * side + torch.tensor([left, top])
    pixels[:, top : top + side, left : left + side] = 250
    x, y = points[0, 0].round().int().tolist()
    pixels[1:, y - 3 : y + 3, x - 3 : x + 3] = 0
    return make_sample(str(seed), lambda: pixels, torch.tensor([[left, top, left + side, top + side]]).float(), points)


@pytest.mark.parametrize("turned", [0, 1])
def test_labels_follow_the_pixels(turned):
    pool = Pool([square(seed) for seed in range(5)], [1] * 5, CPU)
    mosaics, targets = draw_mosaics(pool, 32, 128, np.random.default_rng(0), turned)
    pixels = cut_crops(pool.pixels, 128, tensors(mosaics))
    mirrored = []
    for crop, (left, top, right, bottom), points, counts in zip(*targets, strict=True):
        eyes = [(int(x), int(y)) for x, y in points[:2] if left + 1 < x < right - 1 and top + 1 < y < bottom - 1]
        if counts and len(eyes) == 2:
            greens = [float(pixels[1, int(crop), y, x]) for x, y in eyes]
            (across_x, across_y), (down_x, down_y) = points[1] - points[0], points[3] - points[0]
            assert across_x * down_y > across_y * down_x  # the first eye is on the left of the upright face
            assert (turned or across_x > 0) and min(greens) < 90 and max(greens) > 200
            mirrored.append(greens[0] > greens[1])
    assert len(mirrored) > 30 and 0.2 < np.mean(mirrored) < 0.8


def test_a_close_view_is_also_drawn_reduced(astronaut):
    photo = make_sample("photo", lambda: astronaut, torch.tensor([[180.0, 60, 272, 176]]), POINTS * 100 + 120)
    pool = Pool([photo, square(0)], [2, 1], CPU)
    assert pool.sizes.tolist() == [[512, 512], [96, 96], [128, 128]]
    assert pool.cumulative_chances.tolist() == pytest.approx([2 / 3.3, 3 / 3.3, 1])
    assert [*pool.faces.boxes[2], *pool.faces.landmarks[2, 0]] == [45, 15, 68, 44, 37.5, 38.75] and pool.faces.counted[
        2
    ]


@pytest.mark.parametrize("seed", range(3))
def test_the_kernel_renders_as_plain_torch_does(astronaut, seed):
    random = np.random.default_rng(seed)
    photo = make_sample("photo", lambda: astronaut, torch.tensor([[180.0, 60, 270, 176]]), POINTS * 100 + 120)
    pool = Pool([photo, square(seed)], [1, 1], CPU)
    plan = tensors(draw_mosaics(pool, 32, 64, random)[0]), tensors(draw_augmentation(32, 64, random))
    difference = (render_cpu.render(pool.pixels, 64, *plan).float() - render(pool.pixels, 64, *plan)).abs()
    assert difference.max() <= 4 and difference.mean() < 0.05  # the kernel's gamma comes from a table


@pytest.mark.parametrize("shape", [(3, 16, 16, 1, 1), (2, 32, 48, 7, 13), (1, 48, 16, 30, 22)])
def test_winograd_has_the_gradients_of_a_convolution(shape):
    count, inputs, channels, *sides = shape
    torch.manual_seed(0)
    given = torch.randn(count, inputs, *sides).requires_grad_(), torch.randn(channels, inputs, 3, 3).requires_grad_()
    ours, theirs = Winograd.apply(*given), torch.nn.functional.conv2d(*given, padding=1)
    above = torch.randn_like(theirs)
    results = [(out, *torch.autograd.grad(out, given, above)) for out in (ours, theirs)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=2e-3)


def test_a_perfect_prediction_costs_nothing_and_an_ignored_face_is_free():
    assigner, points = SimOTA(64, (8, 16, 32), CPU), POINTS * 16 + 20
    face = Targets(torch.tensor([0]), torch.tensor([[20.0, 22, 36, 42]]), points, torch.tensor([True]))
    place, stride = assigner.anchors
    inside = ((place - torch.tensor([28, 32])).abs() <= torch.tensor([8, 10])).all(1, True) & (stride == 8)
    parts = [
        40 * inside - 20,
        (torch.tensor([28, 32]) - place) / stride,
        (torch.tensor([16, 20]) / stride / BOX_UNIT).log(),
    ]
    predictions = torch.cat([*parts, (points.flatten() - place.repeat(1, 5)) / stride, stride * 0], 1)[None]
    assert detection_loss(predictions, face, assigner).abs().max() < 1e-4
    assert detection_loss(predictions, face._replace(counted=~face.counted), assigner).abs().max() < 1e-4
    unlabelled = detection_loss(predictions, Targets(*(column[:0] for column in face)), assigner)
    assert unlabelled.tolist() == pytest.approx([60 / SHARPNESS * int(inside.sum()), 0, 0], rel=1e-3)


def test_muon_steps_as_torchs_own_does():
    """That one takes only matrices, and works in bfloat16."""
    start = [torch.randn(shape) for shape in ((16, 3, 4, 4), (32, 16, 3, 3), (48, 16, 1, 1))]
    ours, theirs = [weight.clone() for weight in start], [weight.flatten(1).clone() for weight in start]
    optimizers = Muon(ours, 0.02, 0.1), torch.optim.Muon(theirs, 0.02, 0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.flatten(1).clone()
        for optimizer in optimizers:
            optimizer.step()
    for first, own, other in zip(start, ours, theirs, strict=True):
        assert (own.flatten(1) - other).norm() < 0.02 * (other - first.flatten(1)).norm()


def test_muon_is_near_the_polar_factor():
    matrices = torch.randn(3, 16, 144)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalised(matrices) - left @ right, 2).max() < 0.35


def trainer(device=CPU, checkpoint=None, **changes):
    torch.manual_seed(0)
    small = {"batch": 8, "crop": 64, "learning_rate": 0.02, "held_out": 0.2, "compile": False, "patterns": 4}
    settings = loop.TrainingSettings(**model_defaults("fcn")["from_scratch"] | small | changes)
    return loop.Trainer(
        Network([16] * 4, [0, 1, 0, 0], [1, 1]), settings, device, checkpoint=checkpoint or Checkpoint()
    )


def test_it_learns(device):
    if os.environ.get("PRETEND_GPU"):
        pytest.skip("slow on the pretend GPU, whose own test trains for a few steps")
    squares, learner = [Dataset("squares", [square(seed) for seed in range(40)])], trainer(device, steps=400)
    learner.train(squares, None)
    assert ap_by_height(FCN(learner.network), validation_samples(squares, 0.2))["all"] > 0.9
    assert iou(FCN(learner.network)(square(99).image(), 0.02).boxes[0].cpu(), square(99).boxes[0]) > 0.6


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch, optimizer):
    for name, value in {"SAVE_SECONDS": 0, "LOG_STEPS": 4, "TURN_STEPS": 4}.items():
        monkeypatch.setattr(loop, name, value)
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


def scoring(*scores, threshold=0.5):
    """A detector that gives these scores for one scene after another, and then none."""
    remaining = iter(scores)

    def detector(*_):
        return SimpleNamespace(scores=torch.tensor(next(remaining, [])))

    detector.threshold = threshold
    return detector


def held_out_scenes(count):
    return Dataset("scenes", [next(filter(is_held_out_scene, map(square, range(99))))] * count)


def test_one_cluttered_scene_does_not_set_the_threshold():
    detector = scoring([0.9] * 30, [0.7, 0.6], [0.5])
    assert calibrated_threshold(detector, held_out_scenes(49)) is None
    assert calibrated_threshold(detector, held_out_scenes(50)) == pytest.approx(0.7)


@pytest.mark.parametrize(("fooled", "expected"), [(0, 0.8), (3, 0.6), (50, 0.1)])
def test_a_tuned_model_is_as_lenient_as_its_start(fooled, expected):
    start = scoring(*[[0.4]] * fooled, [0.25], threshold=0.3)
    tuned = scoring([0.9], [0.8], [0.7], [0.6], [0.5])
    assert calibrated_threshold(tuned, held_out_scenes(50), start) == pytest.approx(expected)


def test_the_box_loss_is_torchvisions():
    corners = torch.rand(2, 50, 2) * 30
    boxes, truth = torch.cat([corners, corners + 1 + torch.rand(2, 50, 2) * 30], 2)
    torch.testing.assert_close(distance_iou_loss(boxes, truth), distance_box_iou_loss(boxes, truth))


def test_shaking_smears_a_point_along_its_vector():
    pixels = torch.zeros(1, 3, 64, 64, dtype=torch.uint8)
    pixels[..., 30:33, 30:33] = 255
    plan = SimpleNamespace(screen_waves=[], shakes=torch.tensor([[15.0, 0]]))
    rows, columns = (shake(pixels, plan)[0, 0] > 25).nonzero().T
    assert rows.unique().tolist() == [30, 31, 32] and (columns.min(), columns.max()) == (24, 38)
    assert pixels[0, 0, 31, 31] == pytest.approx(255 * 3 / 15, abs=3)


def test_mining_finds_what_passes_for_a_face_only_where_none_is_labelled(astronaut):
    head = torch.tensor([[180.0, 60, 270, 176]])
    photos = [make_sample("labelled", lambda: astronaut, head), make_sample("unlabelled", lambda: astronaut[:, :250])]
    decoys = mine(fd.load(device="cpu").network, Pool(photos, [1, 1], CPU), np.random.default_rng(0))
    assert set(decoys.pictures) == {1} and iou(torch.from_numpy(decoys.boxes[0]), head[0]) > 0.7


def test_patterns_follow_their_seed_and_hold_no_face():
    first, again, other = ([sample.image() for sample in pattern_samples(12, seed)] for seed in (0, 0, 1))
    assert all(map(torch.equal, first, again)) and not any(map(torch.equal, first, other))
    assert all(image.float().std() > 0 for image in first) and not any(map(len, pattern_samples(12, 0)))


def test_one_compiled_render_serves_every_part_of_the_pool():
    graphs = []
    learner = trainer(steps=1)
    learner.is_compiled = True
    learner.render = torch.compile(render, dynamic=False, backend=lambda graph, _: graphs.append(graph) or graph)
    for count in (3, 5):
        pool = learner._pool(([square(seed) for seed in range(count)], [1] * count))
        learner._render(pool, learner._draw_from(pool, 8, np.random.default_rng(0)))
    assert len(graphs) == 1


def test_padding_changes_no_loss():
    pool, assigner = Pool([square(seed) for seed in range(5)], [1] * 5, CPU), SimOTA(64, (4, 8, 16, 32), CPU)
    _, targets = draw_mosaics(pool, 6, 64, np.random.default_rng(0))
    longer, predictions = padded(targets, 6), torch.randn(6, 340, 16)
    assert len(targets.crops) < len(longer.crops) and len(longer.crops).bit_count() == 1
    torch.testing.assert_close(*(detection_loss(predictions, tensors(own), assigner) for own in (targets, longer)))


@pytest.mark.parametrize(("heads", "taught_cells"), [([1, 1, 1], 256 + 64 + 16 + 4), ([1, 1], 16 + 4)])
def test_a_teacher_pulls_only_the_maps_that_match_its_own(heads, taught_cells):
    pixels = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
    large, pupil = Network([16] * 4, [0] * 4, [1, 1, 1]), Network([16] * 4, [0] * 4, heads)
    teacher, predictions = Teacher(large, pupil.strides, CPU), pupil(pixels).detach().add(3).requires_grad_()
    teacher(pixels, predictions, None).sum().backward()
    is_pulled = predictions.grad[0, :, 0] > 0
    assert is_pulled.sum() == taught_cells and is_pulled[-taught_cells:].all()
    assert teacher(pixels, large(pixels), None).abs().max() == 0


@pytest.mark.cuda
@pytest.mark.skipif(bool(os.environ.get("PRETEND_GPU")), reason="the pretend GPU records no graphs")
def test_graphs_give_the_gradients_of_plain_steps():
    learner = trainer(torch.device("cuda"))
    pool = learner._pool(([square(seed) for seed in range(9)], [1] * 9))
    plain, graphed = (Graphed(partial(learner._gradients, pool), learner.device, records) for records in (False, True))
    learner.is_compiled = True  # which pads the batches
    for step in range(6):
        expected, got = (
            (work(learner._draw(pool, step)), learner.network.units[1].conv.weight.grad.clone())
            for work in (plain, graphed)
        )
        torch.testing.assert_close(got, expected, rtol=0.02, atol=0.01)
    assert graphed.recordings and not plain.recordings
