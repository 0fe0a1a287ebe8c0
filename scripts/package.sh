#!/usr/bin/env bash
# Leaves a Debian package and a self-contained tarball of npud and npuctl in dist/.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh
for target in package tarball; do
  cmake --build build --target $target >build/package.log || { cat build/package.log; exit 1; }
done
mkdir -p dist
cp build/npud_*.deb build/npud-*.tar.gz dist/
ls dist/npud[-_]*
