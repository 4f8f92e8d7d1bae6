"""The fused back ends against plain torch."""

import os
from importlib import import_module

import pytest
import torch

from facedet_torch import classifiers
from facedet_torch.classifiers.adaboost import haar_features
from facedet_torch.windows import Windows, cpu, pyramid, reference
from facedet_torch.windows.cascade import Cascade

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
STEPS = [(False, False), (True, False), (False, True), (True, True)]


@pytest.fixture
def fused(device):
    return import_module(f"facedet_torch.windows.{device.type}")


def windows_of(grey, size, device):
    """The image beside noise, with the corner windows and a random lot of the others."""
    canvas = torch.cat([grey, torch.randint(0, 256, grey.shape, dtype=torch.uint8)], 1)
    grid = torch.arange(canvas.numel(), dtype=torch.int32).view_as(canvas)[: 1 - size, : 1 - size]
    extremes = grid[[0, 0, -1, -1, -1], [0, -1, 0, -1, grey.shape[1] - 31 - size // 2]]
    lot = grid.flatten()[torch.randperm(grid.numel())[: 4 if INTERPRETED else 1_200_000 // size**2]]
    neighbours = grid[-9, 100 : 102 if INTERPRETED else None]
    return canvas.to(device), torch.cat([extremes, lot, neighbours, neighbours[::3]]).to(device), size


@pytest.mark.parametrize("size", [20, 60])
@pytest.mark.parametrize(("plane", "equalize"), STEPS)
def test_preprocessed_pixels_agree_bit_for_bit(grey, fused, device, size, plane, equalize):
    canvas, corners, _ = windows = windows_of(grey, size, device)
    expected = reference.preprocess(canvas.cpu(), corners.cpu(), size, plane, equalize)
    assert torch.equal(fused.preprocess(*windows, plane, equalize).cpu(), expected)
    assert torch.equal(reference.preprocess(*windows, plane, equalize).cpu(), expected)


@pytest.mark.parametrize(("size", "plane", "count"), [(20, False, 1), (20, True, 2), (20, True, 3), (60, True, 1)])
def test_projections_agree(grey, fused, device, size, plane, count):
    canvas, corners, _ = windows = windows_of(grey, size, device)
    weights = torch.randn(count, size, size, device=device) / size
    if fused.fuses_projection(size, count):
        got = fused.project(*windows, plane, True, weights)
    else:
        dots, mean, spread = Windows(canvas, corners, size, 0, "both", "fused").project(weights)
        got = torch.cat([mean[None], spread[None], dots])
    torch.testing.assert_close(got, reference.project(*windows, plane, True, weights), rtol=1e-5, atol=1e-2)


@pytest.mark.parametrize(("plane", "equalize"), STEPS)
@pytest.mark.parametrize("levels", [13, 256])
def test_lookups_agree(grey, fused, device, plane, equalize, levels):
    arguments = *windows_of(grey, 20, device), plane, equalize, torch.randn(400, levels, device=device)
    torch.testing.assert_close(fused.lookup(*arguments), reference.lookup(*arguments), rtol=0, atol=2e-4)


def test_no_windows_give_empty_results(grey, fused, device):
    canvas, corners, size = windows_of(grey, 20, device)
    assert fused.preprocess(canvas, corners[:0], size, True, True).shape == (0, 20, 20)
    assert fused.lookup(canvas, corners[:0], size, True, True, torch.ones(400, 256, device=device)).shape == (0,)


@pytest.mark.parametrize(("blocks", "kind"), [(2, torch.uint8), (3, torch.float32), (5, torch.uint8), (7, torch.uint8)])
def test_direction_distances_agree(grey, fused, device, blocks, kind):
    windows = reference.preprocess(*windows_of(grey, 60, device), True, True).to(kind)
    cells = torch.cat([torch.randint(1, 19, (35, 2)), torch.tensor([[1, 1], [18, 18]])]).to(device)
    angles = torch.rand(37, device=device) * 7
    strokes = torch.stack([angles.cos(), angles.sin(), torch.full_like(angles, 1 / 37)], 1)
    arguments = windows, cells, strokes, blocks, 12.0
    torch.testing.assert_close(
        fused.direction_distance(*arguments), reference.direction_distance(*arguments), rtol=0, atol=1e-3
    )


@pytest.mark.parametrize(("min_size", "size", "halo"), [(13.7, 20, 0), (20, 20, 2), (41, 60, 6)])
def test_pyramids_agree_bit_for_bit(grey, fused, device, min_size, size, halo):
    image = (grey[60:103, 70:115] if INTERPRETED else grey).contiguous()
    levels = pyramid.pyramid_levels(*image.shape, min_size, phases=1 if INTERPRETED else 3)[:: 3 if INTERPRETED else 1]
    for sheet in pyramid.sheets(levels, size, halo, device):
        got, expected = (torch.zeros(sheet.shape, dtype=torch.uint8, device=device) for _ in range(2))
        fused.resample(image.to(device), *sheet.sampling, got)
        reference.resample(image.to(device), *sheet.sampling, expected)
        assert expected.any() and torch.equal(got, expected)


def test_cascades_agree(grey, fused, device):
    canvas, corners, side = windows_of(grey, 24, device)
    count = 14 if INTERPRETED else 300
    votes = (torch.randn(count, 32) * 1024).round() / 1024
    floors = -1 - torch.arange(count) ** 0.5
    parts = (haar_features(count), torch.rand(count) * 200, torch.randint(10, 20, (count,)).int(), votes, floors)
    model = Cascade(*(part.to(device) for part in parts))
    expected = reference.cascade(canvas.cpu(), corners.cpu(), side, Cascade(*parts))
    assert INTERPRETED or 0 < (expected > -999).sum() < len(expected)
    torch.testing.assert_close(fused.cascade(canvas, corners, side, model).cpu(), expected, rtol=1e-7, atol=0)


@pytest.mark.parametrize("limit", [5, 10_000])
def test_suppression_agrees_with_torchvision(limit):
    """It runs on the host, whatever the device."""
    from torchvision.ops import nms

    corners = torch.rand(9000, 2) * 300
    boxes = torch.cat([corners, corners + 10 + torch.rand_like(corners) * 40], 1)
    expected = nms(boxes, -torch.arange(9000.0), 0.3)[:limit]
    assert torch.equal(cpu.nms(boxes, 0.3, limit), expected)


def large_windows(grey, halo):
    """A sheet's windows, some of them in any order, and crops. The noise has the steepest gradients that there are."""
    image = torch.cat([grey, torch.randint(2, (40, grey.shape[1]), dtype=torch.uint8) * 255])
    (sheet,) = pyramid.sheets(pyramid.pyramid_levels(*image.shape, 55), 60, halo, image.device)
    windows = Windows.from_sheet(image, sheet, "none")
    some = windows[torch.randperm(len(windows))[:50]]
    return windows, some, Windows.from_crops(some.crops(), 60, "none")


@pytest.mark.parametrize("wavelength", [2, 2.2, 5])
def test_gabor_jets_agree(grey, wavelength):
    gabor = classifiers.build("gabor", {"wavelength": wavelength})
    for windows in large_windows(grey, gabor.halo):
        arguments = windows.canvas, windows.corners, gabor.halo, gabor.bank, torch.clone
        torch.testing.assert_close(cpu.jets(*arguments), reference.jets(*arguments), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("width", [186, 189])
def test_hog_products_agree(grey, width):
    weights = torch.randn(10, 10, 18)
    for windows in large_windows(grey[:, :width], 9):
        arguments = windows.canvas, windows.corners, weights
        torch.testing.assert_close(cpu.hog_dots(*arguments), reference.hog_dots(*arguments), rtol=0, atol=1e-3)
