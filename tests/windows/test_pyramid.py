import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from facedet_torch.windows import Windows, pyramid
from facedet_torch.windows.pyramid import pyramid_levels, sheets

CPU = torch.device("cpu")


def scanned(image, *level_arguments, size=20, halo=0, **options):
    """Every window's box and crop."""
    all_sheets = list(sheets(pyramid_levels(*image.shape, *level_arguments, **options), size, halo, CPU))
    boxes = torch.cat([sheet.boxes(torch.arange(len(sheet.corners))) for sheet in all_sheets])
    return boxes, torch.cat([Windows.from_sheet(image, sheet, "none", "torch").crops() for sheet in all_sheets])


def test_levels_by_hand():
    # 30 × 45 px: windows of 20, 24 and 28.8 px see images of 30 × 45, 25 × 37 and 20 × 31
    assert [(level.rows, level.columns) for level in pyramid_levels(30, 45, 20)] == [(11, 26), (6, 18), (1, 12)]
    assert len(pyramid_levels(30, 45, 20, max_size=24)) == 2
    assert pyramid_levels(19, 500, 20) == ()


def test_the_finest_level_is_the_image(grey):
    boxes, crops = scanned(grey, 20, 20)
    assert torch.equal(crops, grey.unfold(0, 20, 1).unfold(1, 20, 1).flatten(0, 1))
    assert boxes[-1].tolist() == [169, 151, 189, 171]


def test_small_windows_are_the_threefold_reduction_of_large_ones(grey):
    (small_boxes, small), (large_boxes, large) = scanned(grey, 60), scanned(grey, 60, size=60)
    assert torch.equal(small_boxes, large_boxes)
    assert (F.avg_pool2d(large.float(), 3) - small).abs().max() <= 1


def test_nine_phases_step_by_one_pixel(grey):
    boxes, crops = scanned(grey[:70, :75].contiguous(), 60, 60, size=60, phases=3)
    assert sorted(map(tuple, boxes[:, :2].tolist())) == [(x, y) for x in range(16) for y in range(11)]
    for (x, y, _, _), crop in zip(boxes.int().tolist(), crops, strict=True):
        assert torch.equal(crop, grey[y : y + 60, x : x + 60])


@pytest.mark.parametrize("seed", range(4))
def test_each_packed_window_is_the_area_mean_of_its_box(seed):
    draw = random.Random(seed)
    image = torch.randint(0, 256, (draw.randint(50, 120), draw.randint(50, 120)), dtype=torch.uint8)
    boxes, crops = scanned(image, draw.uniform(20, 40))
    assert (boxes >= 0).all() and (boxes[:, 2:] <= torch.tensor(image.shape[::-1]) + 1e-3).all()
    for index in [0, len(boxes) - 1, *draw.sample(range(len(boxes)), 30)]:
        left, top, right, bottom = boxes[index].tolist()
        shares = []
        for start, end, length in ((top, bottom, image.shape[0]), (left, right, image.shape[1])):
            covered = np.clip(np.linspace(start, end, 21)[:, None] - np.arange(length), 0, 1)
            shares.append(np.diff(covered, axis=0) * 20 / (end - start))
        assert np.abs(shares[0] @ image.numpy() @ shares[1].T - crops[index].numpy()).max() < 1.6


def test_a_halo_repeats_the_border(grey):
    _, crops = scanned(grey, 20, 20, halo=2)
    assert torch.equal(crops[-1], F.pad(grey[None], (2, 2, 2, 2), "replicate")[0, -24:, -24:])


def test_sheets_stay_within_the_budget_and_cover_each_window_once(grey, monkeypatch):
    whole = scanned(grey, 30)
    monkeypatch.setattr(pyramid, "SHEET_PIXELS", 3000)
    small = list(sheets(pyramid_levels(*grey.shape, 30), 20, 0, CPU))
    assert len(small) > 5 and all(sheet.shape[0] * sheet.shape[1] <= 3000 for sheet in small)
    by_box = [
        {tuple(box): crop.numpy().tobytes() for box, crop in zip(boxes.tolist(), crops, strict=True)}
        for boxes, crops in (whole, scanned(grey, 30))
    ]
    assert by_box[0] == by_box[1] and len(by_box[0]) == sum(len(sheet.corners) for sheet in small)


def test_centred_on_agrees_with_the_boxes(grey):
    (sheet,) = sheets(pyramid_levels(*grey.shape, 45, phases=3), 20, 0, CPU)
    boxes = sheet.boxes(torch.arange(len(sheet.corners)))
    offset = ((boxes[:, :2] + boxes[:, 2:]) / 2 - torch.tensor([91.37, 60.21])).abs().amax(1)
    assert torch.equal(sheet.centred_on(91.37, 60.21), offset <= (boxes[:, 2] - boxes[:, 0]) / 4)
