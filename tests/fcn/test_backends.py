"""The fused back ends against plain torch on the CPU. Under TRITON_INTERPRET=1 the CUDA cases run on CPU tensors."""

import os
from importlib import import_module

import pytest
import torch

from facedet_torch.fcn import reference
from facedet_torch.fcn.decoding import Tile
from facedet_torch.fcn.network import Network

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


@pytest.fixture
def fused(device):
    return import_module(f"facedet_torch.fcn.{device.type}")


def random_layers(place):
    model = Network([16, 48, 32, 80], [1, 1, 0, 1], [2, 1])
    for name, weight in model.named_parameters():
        weight.data = torch.randn_like(weight) * (weight[0].numel() ** -0.5 if "conv" in name else 0.5)
    return model.to(place).eval().folded()


@pytest.mark.parametrize("shape", [(1, 3, 1, 1), (2, 1, 37, 21), (1, 3, 45, 70), (3, 3, 131, 422)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_networks_agree(fused, device, place, shape, layout):
    if INTERPRETED and (shape[2] > 100 or (layout == torch.channels_last) != (shape[1] == 3)):
        pytest.skip("slow in the interpreter")
    layers = random_layers(place)
    pixels = torch.randint(0, 256, shape, dtype=torch.uint8, device=place).contiguous(memory_format=layout)
    got, expected = (fused.predict(fused.prepare(layers), pixels), reference.predict(layers, pixels))
    torch.testing.assert_close(got, expected, rtol=0, atol=2e-4 if device.type == "cpu" else 1e-2)


@pytest.mark.parametrize("shape", [(2, 1, 37, 21), (3, 3, 131, 422)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_downsampling_gives_rounded_means(fused, place, shape, layout):
    pixels = torch.randint(0, 256, shape, dtype=torch.uint8).contiguous(memory_format=layout)
    expected = ((pixels.unfold(2, 4, 4).unfold(3, 4, 4).sum((4, 5)) + 8) // 16).byte()
    assert torch.equal(fused.downsample(pixels.to(place)).cpu(), expected)
    assert torch.equal(reference.downsample(pixels), expected)


@pytest.mark.parametrize("images", [1, 3])
def test_decoding_agrees(fused, place, device, images):
    """CUDA decodes in plain torch, so it is held to the CPU's kernels, and those to plain torch."""
    other = reference if device.type == "cpu" else import_module("facedet_torch.fcn.cpu")
    predictions = torch.randn(images, 7 * 9 + 4 * 5 + 2 * 3, 16) * 0.7
    tile = Tile(50, 70, (8, 16, 32), core=(8, 0, 64, 40), origin=(32, 64), scale=4, min_logit=-0.2, min_size=10, max_size=150)
    got, expected = (
        [vars(faces.to("cpu")) for faces in backend.select(backend.candidates(given, tile), 400, 300, 0.4, 6, images)]
        for backend, given in ((fused, predictions.to(place)), (other, predictions))
    )
    assert all(len(faces["scores"]) > 2 for faces in expected)
    torch.testing.assert_close(got, expected, rtol=1e-5, atol=1e-3)
