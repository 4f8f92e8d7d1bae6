"""Face detection as batched tensor operations, on CPU or CUDA."""

import lazy_loader

# The names are in `__init__.pyi`, and load on first use: the process that supervises `facedet detect` needs no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
