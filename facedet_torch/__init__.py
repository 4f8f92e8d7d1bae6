"""Face detection as batched tensor operations, on CPU or CUDA."""

import sys
from importlib import import_module
from pathlib import Path

import lazy_loader

__version__ = "0.2.0.dev0"

# The names are in `__init__.pyi`, and load on first use: the process that supervises `facedet detect` needs no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# Any other program may call `torch.load` on `Detections` first of all, and torch must know of them by then.
if Path(sys.argv[0] if sys.argv else "").stem not in ("facedet", "-m"):
    import_module("facedet_torch.structures")
