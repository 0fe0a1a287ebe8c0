#!/usr/bin/env bash
# Usage: scripts/wheel.sh [x86_64|aarch64]
# Leaves npushim's sdist, and a wheel that is built from it for glibc 2.17, in dist/.
# Needs setup.sh, and micromamba, mamba or conda for conda-forge's compiler.
set -euo pipefail
cd "$(dirname "$0")/.."
machine=${1:-$(uname -m)}
case $machine in
  x86_64) platform=64 ;;
  aarch64) platform=aarch64 ;;
  *) echo "usage: scripts/wheel.sh [x86_64|aarch64]" >&2; exit 2 ;;
esac

tools=$PWD/.cache/wheel-$machine
if [[ ! -e $tools/ready ]]; then
  conda=$(command -v micromamba mamba conda | head -n 1 || true)
  [[ -n $conda ]] || { echo "wheel.sh: install micromamba, for a compiler with an old glibc" >&2; exit 1; }
  rm -rf "$tools"
  "$conda" create -q -y -p "$tools" --override-channels -c conda-forge \
    "gxx_impl_linux-$platform=14" "sysroot_linux-$platform=2.17" python=3.12 pip >/dev/null
  "$tools/bin/python" -m pip install --quiet --root-user-action=ignore auditwheel build patchelf
  touch "$tools/ready"
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PATH=$tools/bin:$PATH
CXX=$machine-conda-linux-gnu-g++ _PYTHON_HOST_PLATFORM=linux-$machine \
  python -m build --outdir "$scratch" . >"$scratch/log" 2>&1 || { cat "$scratch/log"; exit 1; }
# It gives the wheel the oldest tag whose promises the extension keeps.
auditwheel repair --wheel-dir "$scratch/tagged" "$scratch"/*.whl 2>"$scratch/log" ||
  { cat "$scratch/log"; exit 1; }
mkdir -p dist
cp "$scratch"/tagged/*"manylinux_2_17_$machine"*.whl dist/
cp "$scratch"/*.tar.gz dist/
ls dist/npushim-*
