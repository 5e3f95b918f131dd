#!/usr/bin/env bash
# Runs a command with a CUDA toolkit and GCC 12 from conda-forge, which micromamba installs once.
#
#   build_tools/with_cuda.sh 12.9 pip install .
#
# The extension that the command builds needs glibc 2.17, and no library of the toolkit.
set -euo pipefail
[[ $# -ge 2 ]] || { echo "usage: $0 CUDA_VERSION COMMAND..." >&2; exit 2; }
version=$1
shift

export CUDA_HOME=${XDG_CACHE_HOME:-$HOME/.cache}/vapgn/cuda-$version
if [[ ! -e $CUDA_HOME/.installed ]]; then
  command -v micromamba >/dev/null || { echo "$0 needs micromamba on PATH" >&2; exit 1; }
  micromamba create --yes --prefix "$CUDA_HOME" --override-channels --channel conda-forge \
    "cuda-version=$version" cuda-nvcc-impl cuda-cudart-static gxx=12 sysroot_linux-64=2.17 >/dev/null
  touch "$CUDA_HOME/.installed"
fi

export CXX=$CUDA_HOME/bin/g++
# Debian's pyconfig.h includes a header from /usr/include, which this compiler does not search.
export CXXFLAGS="${CXXFLAGS:-} -idirafter /usr/include"
export LDFLAGS="${LDFLAGS:-} -static-libstdc++ -static-libgcc"
exec "$@"
