#!/usr/bin/env bash
# Fills packed/ for benchmarks/gpu.sh on a machine with no network, which has torch, Numba and the usual scientific stack.
# With a data root it packs the training sets too, in parts of 50 MB.
# Usage: benchmarks/pack.sh THAT_MACHINES_PYTHON_VERSION [DATA_ROOT]
set -euo pipefail
data=${2:+$(realpath "$2")}
cd "$(dirname "$0")/.."
mkdir -p packed
python -m pip list --format freeze --exclude-editable >packed/versions.txt  # these are known to fit together
python -m pip download -q --no-deps -c packed/versions.txt -d packed --only-binary :all: --python-version "$1" \
  --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 \
  msgspec chardet simplejpeg imagecodecs kornia kornia-rs hydra-core omegaconf
if [ -n "$data" ]; then
  tar -chz -C "$data" wider/WIDER_train wider/wider_face_split cuhk_points negatives/train colour_negatives/train |
    split -d -b 50MB - packed/data.tgz.
fi
