import math
from fractions import Fraction

import numpy as np
import pytest
import torch

from facedet_torch.windows import Windows
from facedet_torch.windows.preprocessing import PREPROCESSINGS, equalize, subtract_plane, window_moments, without_plane
from facedet_torch.windows.pyramid import pyramid_levels, sheets


def test_equalize_by_hand():
    # c = 1, 3, 3 and 4 of N = 4
    assert equalize(torch.tensor([[[5, 9], [9, 200]]], dtype=torch.uint8)).flatten().tolist() == [64, 191, 191, 255]


def test_a_blank_window_equalizes_to_white():
    assert (equalize(torch.full((1, 20, 20), 90, dtype=torch.uint8)) == 255).all()


def test_a_ramp_becomes_mid_grey():
    ramp = (3 * torch.arange(20) + 5 * torch.arange(20)[:, None] + 7).to(torch.uint8)
    assert (subtract_plane(ramp[None]) == 128).all()


@pytest.mark.parametrize(("size", "norm"), [(20, 53_200), (60, 4_318_800)])
def test_plane_subtraction_matches_exact_fractions(grey, size, norm):
    halves = torch.zeros(size, size, dtype=torch.uint8)  # its mean is ½, a tie for rounding
    halves[size // 4 : -size // 4] = 1
    for window in (grey[50 : 50 + size, 70 : 70 + size], grey[-size:, -31 - size // 2 :][:, :size], halves):
        pixels, u = window.tolist(), range(1 - size, size, 2)
        across = Fraction(sum(a * value for row in pixels for a, value in zip(u, row, strict=True)), norm)
        down = Fraction(sum(b * sum(row) for b, row in zip(u, pixels, strict=True)), norm)
        offset = Fraction(257, 2) - Fraction(sum(map(sum, pixels)), size * size)
        expected = [
            [
                min(max(math.floor(value - across * a - down * b + offset), 0), 255)
                for a, value in zip(u, row, strict=True)
            ]
            for b, row in zip(u, pixels, strict=True)
        ]
        assert subtract_plane(window[None])[0].tolist() == expected


@pytest.mark.parametrize("size", [20, 60])
def test_fixed_point_planes_match_whole_division(size):
    random = torch.Generator().manual_seed(0)
    count, u = size * size, torch.arange(1 - size, size, 2)
    slopes = torch.randn(3, 300, 1, 1, generator=random)
    steepest = (slopes[0] * u + slopes[1] * u[:, None] > slopes[2] * size / 2) * 255
    windows = torch.cat([steepest, torch.randint(256, (2**21 // count, size, size), generator=random)])
    level, across, down = ((windows * factor).sum((1, 2), keepdim=True) for factor in (1, u, u[:, None]))
    planes = (count - 1) * level + 3 * across * u + 3 * down * u[:, None]
    divisor = count * (count - 1)
    expected = (windows + (divisor * 257 // 2 - planes) // divisor).clamp(0, 255)
    assert (subtract_plane(windows.byte()) == expected).all()


def test_the_linear_plane_is_the_least_squares_one():
    window = torch.rand(20, 20, dtype=torch.float64)
    design = np.array([[1, x, y] for y in range(20) for x in range(20)], float)
    fitted = design @ np.linalg.lstsq(design, window.flatten().numpy())[0]
    np.testing.assert_allclose(without_plane(window).flatten(), window.flatten().numpy() - fitted, atol=1e-12)


@pytest.mark.parametrize("plane", [False, True])
def test_window_moments(grey, plane):
    windows = grey.unfold(0, 20, 1).unfold(1, 20, 1).double()
    windows = without_plane(windows) + 128 if plane else windows
    mean, spread = window_moments(grey, 20, plane)
    torch.testing.assert_close(mean.double(), windows.mean((2, 3)), rtol=1e-6, atol=1e-6)
    torch.testing.assert_close(spread.double(), windows.var((2, 3), correction=0) * 400, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("backend", ["torch", "auto"])
@pytest.mark.parametrize("count", [1, 11])
@pytest.mark.parametrize("preprocessing", PREPROCESSINGS)
def test_every_route_of_project_gives_the_dot_products(grey, device, preprocessing, count, backend):
    (sheet,) = sheets(pyramid_levels(*grey.shape, 33), 20, 0, device)
    windows = Windows.from_sheet(grey.to(device), sheet, preprocessing, backend)
    weights = torch.randn(count, 20, 20, device=device) / 20
    for some in (windows, windows[::97]):
        pixels = some.pixels().flatten(1).cpu().double()  # MPS has no float64
        projection = some.project(weights)
        dots, mean, spread = (part.cpu().double() for part in (projection.dots, projection.mean, projection.spread))
        torch.testing.assert_close(dots.T, (pixels - 128) @ weights.flatten(1).cpu().double().T, rtol=0, atol=1e-2)
        torch.testing.assert_close(mean, pixels.mean(1), rtol=0, atol=1e-3)
        torch.testing.assert_close(spread, pixels.var(1, correction=0) * 400, rtol=1e-5, atol=1e-2)
