"""The fused back ends against plain torch."""

import math
import os
from functools import partial
from importlib import import_module

import pytest
import torch

from facedet_torch.detector import Search
from facedet_torch.fcn import cpu, decoding, gathering, reference, sheets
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
    (sheet,) = sheets.scan(
        stacks, lambda pixels, widths, room: backend.shortlist(predict(pixels, widths), -1e9, room), STRIDES, 2**20
    )
    together = gathering.by_slot(sheet)
    alone = [(own, Grid(*stack.pixels.shape[2:], STRIDES)) for stack in stacks for own in predict(stack.pixels).cpu()]
    for (_, got), (predictions, grid) in zip(together, alone, strict=True):
        torch.testing.assert_close(got, decoding.hits(predictions, grid, -1e9), rtol=0, atol=1e-4)


@pytest.mark.parametrize("room", [7, 2000])
def test_a_shortlist_counts_every_hit_and_keeps_what_fits(fused, device, room):
    predictions = torch.randn(3, 301, 16)
    expected = (predictions[..., 0].flatten() > 0.5).nonzero()[:, 0].tolist()
    for backend in (fused, reference):
        cells, chosen, total = (part.cpu() for part in backend.shortlist(predictions.to(device), 0.5, room))
        kept = cells[: min(room, total)]
        assert total == len(expected) and len(set(kept.tolist()) & set(expected)) == min(room, total)
        assert torch.equal(chosen[: len(kept)], predictions.flatten(0, 1)[kept])


@pytest.mark.parametrize("seed", range(4))
def test_gathering_agrees(seed):
    """A batch of two images, then a sheet with a coarser level of each; a third image has no tile."""
    torch.manual_seed(seed)
    fine = Tile(core=(8, 0, 64, 40), origin=(32, 64), scale=1.5, min_size=10, max_size=150)
    coarse = Tile(core=(0, 0, math.inf, math.inf), origin=(0, 0), scale=6, min_size=45, max_size=math.inf)
    passes = []
    for tile, tops, grid in (fine, [0], Grid(50, 70, STRIDES)), (coarse, [0, 64], Grid(128, 32, STRIDES)):
        predictions = torch.randn(2 // len(tops) * grid.cells, 16) * 0.7
        cells = torch.randperm(len(predictions))[:300]
        slots = [gathering.Slot(image, tile) for image in (2, 0)]
        passes.append(gathering.Pass(slots, tops, grid, cells, predictions[cells]))
    given = passes, [(400, 300), (0, 0), (150, 420)], Search(0.4, None, math.inf, 6 if seed else 999)
    got, expected = cpu.gather(*given), reference.gather(*given)
    assert got.counts == expected.counts and min(got.counts[::2]) >= 6
    torch.testing.assert_close(vars(got.faces), vars(expected.faces), rtol=1e-5, atol=1e-3)


def test_auto_takes_the_fused_back_end(fused, device):
    """So the other tests' "auto" means that one, wherever these pass."""
    assert choose_backend("auto", device) is fused
