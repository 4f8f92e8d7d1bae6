"""Every Triton kernel builds for Ampere and Hopper, with the arguments of its real launches, and no GPU."""

import inspect
from types import SimpleNamespace

import pytest
import torch

import facedet_torch as fd
from facedet_torch.windows import pyramid

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.runtime import JITFunction, driver  # noqa: E402

from facedet_torch.fcn.cuda import inference  # noqa: E402
from facedet_torch.windows import cuda  # noqa: E402


@pytest.mark.parametrize("capability", [80, 90])
def test_compiles(capability, grey, random_fcn, monkeypatch):
    built, run = [], JITFunction.run
    absent_gpu = SimpleNamespace(
        get_current_device=lambda: f"sm_{capability}",
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    monkeypatch.setattr(driver, "_active", absent_gpu)
    monkeypatch.setattr(
        JITFunction, "run", lambda *given, **options: built.append(run(*given, **options | {"warmup": True}))
    )

    corners, gradient = torch.arange(5, dtype=torch.int32), fd.load("gradient", "cpu").classifier
    (sheet,) = pyramid.sheets(grey.shape, pyramid.pyramid_levels(*grey.shape, 60), 20, 0, grey.device)
    cuda.resample(grey, *sheet.sampling, torch.zeros(sheet.shape, dtype=torch.uint8))
    cuda.project(grey, corners, 20, True, True, torch.ones(2, 20, 20))
    cuda.lookup(grey, corners[:1], 20, False, True, torch.ones(400, 16))
    cuda.direction_distance(cuda.preprocess(grey, corners, 60, True, True), gradient.cells, gradient.strokes, 3, 32.0)
    cuda.cascade(grey, corners, 24, fd.load("adaboost", "cpu").classifier.model)
    inference.predict(inference.prepare(fd.load(random_fcn, "cpu").network.folded()), grey[None, None])

    modules = filter(inspect.ismodule, [*vars(cuda).values(), inference])
    kernels = {name for module in modules for name in vars(module) if name.endswith("_kernel")}
    assert {kernel.name for kernel in built} == kernels
    assert all(f".target sm_{capability}" in kernel.asm["ptx"] and kernel.asm["cubin"] for kernel in built)
