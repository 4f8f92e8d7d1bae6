#!/usr/bin/env bash
# From a checkout on any CUDA machine. Where that has no network, run benchmarks/pack.sh elsewhere first.
#   benchmarks/gpu.sh [PYTEST OPTIONS]    the CUDA tests, then the CUDA benchmarks
#   benchmarks/gpu.sh train [SETTINGS]    training on the packed data, such as model=fcn-large model.stage=4 out=FILE
# A large card needs more at a time: model.training.batch=64 model.training.crop=512
# DEVICE=cpu rehearses either with no card: the tests then run on a pretend one.
set -uo pipefail
cd "$(dirname "$0")/.."
device=${DEVICE:-cuda}
if [ -d packed ]; then python -m pip install -q --no-index --no-deps packed/*.whl; fi
python -c "import facedet_torch.conf" 2>/dev/null || python -m pip install -q --no-index --no-deps --no-build-isolation --ignore-requires-python -e .
python -c "from facedet_torch.devices import *; print(describe(choose_device('$device')))" || exit

if [ "${1:-}" = train ]; then
  mkdir -p packed/data
  cat packed/data.tgz.* | tar -xz -C packed/data || exit
  exec python -m facedet_torch.train data_root=packed/data device="$device" "${@:2}"
fi

tests=(-m cuda tests)
if [ "$device" = cpu ]; then tests=(tests/jit/test_other_targets.py -k "interpreter or pretend"); fi
python -m pytest -q --tb=short "${tests[@]}"
status=$?
python -m pytest -q benchmarks/test_{scan,detectors,pictures}.py --device "$device" --tb=short \
  --benchmark-max-time=0.3 --benchmark-columns=median --benchmark-quiet --benchmark-json=benchmarks.json "$@" || status=$?
exit $status
