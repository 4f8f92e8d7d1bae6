#!/usr/bin/env bash
# The CUDA tests, then the CUDA benchmarks, from a checkout on any CUDA machine. Neither needs Hydra.
# Where that machine has only torch, Numba and pytest and no network, first fill wheels/ elsewhere, for its Python:
#   pip download --no-deps -d wheels lazy-loader msgspec pyyaml chardet simplejpeg tifffile imagecodecs
# Usage: benchmarks/gpu.sh [more pytest options, such as --fcn FILE]
set -uo pipefail
cd "$(dirname "$0")/.."
python -c "import torch; assert torch.cuda.is_available(), 'torch finds no CUDA GPU'" || exit
if [ -d wheels ]; then python -m pip install -q --no-index --no-deps wheels/*.whl; fi
python -c "import facedet_torch.conf" 2>/dev/null || python -m pip install -q --no-index --no-deps --no-build-isolation -e .
python -m pytest -q -m cuda --tb=short tests
status=$?
python -m pytest -q benchmarks/test_scan.py benchmarks/test_detectors.py --device cuda --tb=short \
  --benchmark-max-time=0.3 --benchmark-columns=median --benchmark-quiet --benchmark-json=benchmarks.json "$@" || status=$?
exit $status
