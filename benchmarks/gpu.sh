#!/usr/bin/env bash
# The CUDA tests, then the CUDA benchmarks, from a checkout on any CUDA machine. Neither needs Hydra.
# Usage: benchmarks/gpu.sh [more pytest options, such as --fcn FILE]
set -uo pipefail
cd "$(dirname "$0")/.."
python -c "import torch; assert torch.cuda.is_available(), 'torch finds no CUDA GPU'" || exit
python -m pytest -q -m cuda --tb=short tests
status=$?
python -m pytest -q benchmarks/test_scan.py benchmarks/test_detectors.py --device cuda --tb=short \
  --benchmark-max-time=0.3 --benchmark-columns=median --benchmark-quiet --benchmark-json=benchmarks.json "$@" || status=$?
exit $status
