"""The fused back ends against plain torch."""

import math
import os
from functools import partial
from importlib import import_module

import pytest
import torch

from facedet_torch.fcn import cpu, reference, sheets
from facedet_torch.fcn.backend import choose_backend
from facedet_torch.fcn.layers import Grid
from facedet_torch.fcn.network import Network
from facedet_torch.fcn.pyramid import Tile

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
STRIDES = 4, 8, 16, 32


@pytest.fixture
def fused(device):
    return import_module(f"facedet_torch.fcn.{device.type}")


def random_layers(device):
    model = Network([16, 48, 32, 80], [1, 1, 0, 1], [1, 2, 1])
    for name, weight in model.named_parameters():
        weight.data = torch.randn_like(weight) * (weight[0].numel() ** -0.5 if "conv" in name else 0.5)
    return model.to(device).eval().folded()


@pytest.mark.parametrize("shape", [(1, 3, 1, 1), (2, 1, 37, 21), (1, 3, 45, 70), (3, 3, 131, 422)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_networks_agree(fused, device, shape, layout):
    if INTERPRETED and (shape[2] > 100 or (layout == torch.channels_last) != (shape[1] == 3)):
        pytest.skip("slow in the interpreter")
    layers = random_layers(device)
    pixels = torch.randint(0, 256, shape, dtype=torch.uint8, device=device).contiguous(memory_format=layout)
    got, expected = (fused.predict(fused.prepare(layers), pixels), reference.predict(layers, pixels))
    torch.testing.assert_close(got, expected, rtol=0, atol=2e-4 if device.type == "cpu" else 1e-2)


@pytest.mark.parametrize("factor", [1.5, 2.5, 4, 7])
@pytest.mark.parametrize("shape", [(2, 1, 37, 21), (2, 3, 31, 122)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_downsampling_gives_rounded_means(fused, device, shape, layout, factor):
    pixels = torch.randint(0, 256, shape, dtype=torch.uint8).contiguous(memory_format=layout)
    side = math.ceil(factor)
    rows, columns = ([int(n * factor) for n in range(int(length / factor))] for length in shape[2:])
    sums = pixels.unfold(2, side, 1).unfold(3, side, 1).sum((4, 5))[:, :, rows][..., columns]
    expected = ((sums + side * side // 2) // side**2).byte()
    assert torch.equal(fused.downsample(pixels.to(device), factor).cpu(), expected)
    assert torch.equal(reference.downsample(pixels.to(device), factor).cpu(), expected)


@pytest.mark.cuda
@pytest.mark.parametrize("module", ["reference", "cuda"])
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_tile_on_a_sheet_gives_what_it_would_alone(module, device):
    backend, layers = import_module(f"facedet_torch.fcn.{module}"), random_layers(device)
    predict = partial(backend.predict, backend.prepare(layers))
    shapes = (1, 3, 32, 13), (2, 1, 5, 34), (1, 3, 21, 20)
    stacks = [
        sheets.Stack([sheets.Slot(n, None)] * shape[0], torch.randint(256, shape, dtype=torch.uint8, device=device))
        for n, shape in enumerate(shapes)
    ]
    together = list(sheets.scan(stacks, predict, STRIDES, -1e9, 2**20))
    alone = [(own, Grid(*stack.pixels.shape[2:], STRIDES)) for stack in stacks for own in predict(stack.pixels).cpu()]
    for (_, got), (predictions, grid) in zip(together, alone, strict=True):
        torch.testing.assert_close(got, reference.hits(predictions, grid, -1e9), rtol=0, atol=1e-4)


def test_decoding_agrees():
    grid = Grid(50, 70, STRIDES)
    predictions = torch.randn(grid.cells, 16) * 0.7
    tile = Tile(core=(8, 0, 64, 40), origin=(32, 64), scale=4, min_size=10, max_size=150)
    got, expected = (
        vars(backend.select(backend.candidates(backend.hits(predictions, grid, -0.2), tile), 400, 300, 0.4, 6))
        for backend in (cpu, reference)
    )
    assert len(expected["scores"]) == 6
    torch.testing.assert_close(got, expected, rtol=1e-5, atol=1e-3)


def test_auto_takes_the_fused_back_end(fused, device):
    """So the other tests' "auto" means that one, wherever these pass."""
    assert choose_backend("auto", device) is fused
