"""What `fcn` must do with any weights."""

import math

import pytest
import torch

import facedet_torch as fd
from facedet_torch.boxes import centres, iou, sides
from facedet_torch.detector import Search
from facedet_torch.devices import GPU_BUDGET
from facedet_torch.fcn import detector as fcn
from facedet_torch.fcn.backend import choose_backend
from facedet_torch.fcn.decoding import Candidates, anchors
from facedet_torch.fcn.gathering import Pass, Slot
from facedet_torch.fcn.layers import BOX_UNIT, Grid
from facedet_torch.fcn.pyramid import Tile, tiles
from facedet_torch.fcn.reference import downsample, predict


@pytest.fixture
def detector(random_fcn, device):
    return fd.load(random_fcn, device)


def assert_same(first, second, pixels=0.01):
    """In any order, since scores may lie closer together than the tolerance."""
    first, second = first.to("cpu"), second.to("cpu")
    assert len(first) == len(second)
    if len(first):
        second = second[iou(first.boxes[:, None], second.boxes).argmax(1)]
    torch.testing.assert_close((first.boxes, first.landmarks), (second.boxes, second.landmarks), rtol=0, atol=pixels)
    torch.testing.assert_close(first.scores, second.scores, rtol=0, atol=pixels / 50)


def test_results_are_sorted_and_inside_the_image(detector, astronaut):
    faces = detector(astronaut[:, :401], threshold=-math.inf, max_faces=900)
    assert faces.boxes.device == detector.device and faces.boxes.dtype == torch.float32
    assert faces.landmarks.shape == (900, 5, 2) and faces.scores.diff().max() <= 0
    assert faces.boxes.min() == 0 and faces.boxes[:, 2:].amax(0).tolist() == [512, 401]


def candidates(*listed):
    """Each from its score, its box's left, top and side. Every landmark is at the box's centre."""
    scores, left, top, side = torch.tensor(listed).T.contiguous()
    boxes = torch.stack([left, top, left + side, top + side], 1)
    return Candidates(boxes, scores, centres(boxes)[:, None].repeat(1, 5, 1))


def gathered(backend, by_scale, shape):
    """The faces, where a level's cells predict just these candidates."""
    passes = []
    for scale, found in by_scale.items():
        cells, grid = torch.arange(found.count), Grid(32, 999, (32,))
        places = anchors(cells, grid).centres
        offsets = (centres(found.boxes) / scale - places) / 32
        log_sizes = (sides(found.boxes) / scale / 32 / BOX_UNIT).log()
        predictions = torch.cat([found.scores.logit()[:, None], offsets, log_sizes, offsets.repeat(1, 6)[:, :11]], 1)
        tile = Tile((0, 0, math.inf, math.inf), (0, 0), scale, 0, math.inf)
        passes.append(Pass([Slot(0, tile)], [0], grid, cells, predictions))
    return choose_backend(backend, torch.device("cpu")).gather(passes, [shape], Search(0.5, None, math.inf, 9)).faces


@pytest.mark.parametrize("backend", ["torch", "fused"])
def test_overlapping_candidates_are_merged(backend):
    # The best; a voter below the threshold; one too weak to vote; and another face.
    found = candidates(*((*own, 0, 100) for own in [(0.9, 0), (0.3, 25), (0.1, 5), (0.6, 50)]))
    faces = gathered(backend, {1: found}, (100, 400))
    say = (0.3 - 0.1) * (75 / 125 - 0.45)
    expected = candidates(
        (0.9, 25 * say / (say + 0.8 * 0.55 + 0.01), 0, 100), (0.6, 50 - 25 * say / (say + 0.5 * 0.55 + 0.01), 0, 100)
    )
    torch.testing.assert_close(vars(faces), vars(expected))


def test_a_threshold_only_filters(detector, astronaut):
    many = detector(astronaut, threshold=0.02)
    assert_same(many[many.scores > detector.threshold], detector(astronaut))


def test_back_ends_and_devices_agree(detector, random_fcn, astronaut, device):
    expected = fd.load(random_fcn, "cpu", backend="torch")(astronaut)
    assert len(expected) == 31
    assert_same(fd.load(random_fcn, device, backend="torch")(astronaut), expected)
    assert_same(detector(astronaut)[:1], expected[:1], 0.01 if device.type == "cpu" else 0.25)
    if device.type == "cpu":
        assert_same(detector(astronaut), expected)


def test_folding_keeps_what_the_network_computes(random_fcn, astronaut):
    network = fd.load(random_fcn, "cpu").network
    torch.testing.assert_close(predict(network.folded(), astronaut[None]), network(astronaut[None]), rtol=0, atol=1e-4)


def test_a_result_does_not_depend_on_its_batch(detector, astronaut):
    tiny, empty = torch.zeros(3, 1, 7, dtype=torch.uint8), torch.zeros(3, 0, 0, dtype=torch.uint8)
    images = [astronaut, tiny, astronaut[:1, :301, :333], astronaut.flip(2), empty]
    together = detector(images)
    assert len(together[0]) > 20 and together[4].landmarks.shape == (0, 5, 2) and detector([]) == []
    for image, faces in zip(images, together, strict=True):
        assert_same(faces, detector(image))
    assert_same(detector(torch.stack([astronaut.flip(2), astronaut]) / 255)[1], together[0])


def test_tiles_give_the_whole_result(detector, astronaut, monkeypatch):
    image = astronaut.repeat(1, 3, 3)[:, 50:, :1501]
    whole = detector(image)
    monkeypatch.setattr(detector, "bytes_a_pixel", (fcn.PASS_BYTES if whole.boxes.is_cpu else GPU_BUDGET) // 900**2)
    assert len(whole) > 100
    assert_same(detector(image), whole)


def test_sizes_and_thresholds_filter(detector, astronaut):
    sizes = (lambda boxes: (boxes[:, 2:] - boxes[:, :2]).amax(1))(detector(astronaut, 0, 40, 60).boxes)
    assert sizes.max() <= 60 and sizes.median() >= 40 and len(detector(astronaut, threshold=1)) == 0
    with pytest.raises(fd.InputError, match="max_size"):
        detector(astronaut, min_size=50, max_size=20)


@pytest.mark.parametrize("backend", ["torch", "fused"])
def test_parts_of_a_huge_face_are_dropped(backend):
    # A weak and a sure face inside the huge one, and a weak one outside.
    fine = candidates((0.55, 100, 100, 50), (0.8, 200, 200, 50), (0.55, 700, 0, 50))
    faces = gathered(backend, {1: fine, 4: candidates((0.9, 0, 0, 600))}, (999, 999))
    assert faces.boxes[:, 0].tolist() == pytest.approx([0, 200, 700], abs=1e-3)


@pytest.mark.parametrize(("min_size", "scale"), [(28, 1), (29, 1.5), (48, 2.5), (100, 5), (10**4, 25)])
def test_the_first_level_shrinks_with_the_smallest_face(min_size, scale):
    search = Search(0.5, min_size, math.inf, 9)
    tile, pixels = next(tiles(torch.zeros(1, 1, 3000, 4000, dtype=torch.uint8), search, downsample, 32, 2**30))
    assert tile.scale == scale and pixels.shape[2:] == (int(3000 / scale), int(4000 / scale))


def test_changed_weights_take_effect(detector, astronaut):
    assert len(detector(astronaut)) > 0
    state = {name: torch.zeros_like(t) - 9 * name.endswith("conv.bias") for name, t in detector.state_dict().items()}
    detector.load_state_dict(state)
    assert len(detector(astronaut)) == 0


def test_loading_and_calling_in_inference_mode(detector, random_fcn, astronaut, device):
    expected = detector(astronaut)
    with torch.inference_mode(), torch.autocast(device.type):
        assert_same(fd.load(random_fcn, device)(astronaut), expected)
