#!/usr/bin/env bash
# Builds a manylinux wheel for NVIDIA driver 525 and later, for the Python version of $PYTHON.
#
#   build_tools/wheel.sh [OUTPUT_DIRECTORY]     # the default is dist
set -euo pipefail
project_directory=$(cd "$(dirname "$0")/.." && pwd)
output_directory=${1:-$project_directory/dist}
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT

"${PYTHON:-python3}" -m venv "$temporary_directory/venv"
export PATH=$temporary_directory/venv/bin:$PATH
pip install --quiet auditwheel build patchelf wheel

# Every driver from 525 runs CUDA 12's machine code, and 12.9 supports both Volta and Blackwell.
# The wheel is built from an sdist, so it holds no stale file of an earlier build.
VAPGN_CUDA=1 "$project_directory/build_tools/with_cuda.sh" 12.9 \
  pyproject-build --outdir "$temporary_directory/built" "$project_directory"

# conda-forge's compiler adds its own library directory as an RPATH.
wheel unpack --dest "$temporary_directory/unpacked" "$temporary_directory"/built/*.whl
patchelf --remove-rpath "$temporary_directory"/unpacked/*/vapgn_ops/_C.*.so
wheel pack --dest-dir "$temporary_directory/built" "$temporary_directory"/unpacked/*

auditwheel repair --plat manylinux_2_17_x86_64 --wheel-dir "$output_directory" \
  "$temporary_directory"/built/*.whl
