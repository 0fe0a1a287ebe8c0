#!/usr/bin/env bash
# Usage: scripts/package.sh [x86_64|aarch64]
# Leaves an RPM and a self-contained tarball of npud and npuctl in dist/. For this machine's own
# architecture, it adds a Debian package. On x86-64 Debian 12, it can cross-build for aarch64.
set -euo pipefail
cd "$(dirname "$0")/.."
machine=${1:-$(uname -m)}
version=$(<VERSION)

make_sysroot() {
  [[ -e $NPUD_SYSROOT/ready ]] && return
  rm -rf "$NPUD_SYSROOT" && mkdir -p .cache
  mmdebstrap --quiet --variant=extract --architectures=arm64 bookworm "$NPUD_SYSROOT" \
    --include="libgmock-dev,libgtest-dev,libstdc++-12-dev,python3.11,$(paste -sd, packaging/libraries.txt)"
  # An absolute link would lead out of the sysroot.
  find "$NPUD_SYSROOT" -lname '/*' -exec sh -c 'ln -sfnr "$1$(readlink "$2")" "$2"' - "$NPUD_SYSROOT" {} \;
  touch "$NPUD_SYSROOT/ready"
}

build_target() {
  cmake --build "$build" -j "$(nproc)" --target "$1" >"$build/package.log" ||
    { cat "$build/package.log"; exit 1; }
}

if [[ $machine != "$(uname -m)" && $machine != aarch64 ]]; then
  echo "usage: scripts/package.sh [$(uname -m)|aarch64]" >&2
  exit 2
fi
scripts/setup.sh
scripts/apt_install.sh rpm
mkdir -p dist
export CCACHE_BASEDIR=$PWD
if [[ $machine == "$(uname -m)" ]]; then
  build=build
  build_target package
  cp -v $build/npud_"$version"_*.deb dist/
else
  scripts/apt_install.sh g++-aarch64-linux-gnu mmdebstrap qemu-user
  export NPUD_SYSROOT=$PWD/.cache/sysroot-arm64
  make_sysroot
  build=build-aarch64
  cmake -S . -B $build -G Ninja --log-level=WARNING --toolchain cmake/aarch64.cmake \
    -DCMAKE_CXX_COMPILER_LAUNCHER=ccache >/dev/null
fi
build_target rpm
cp -v "$build/npud-$version-linux-$machine.tar.gz" "$build/npud-$version-1.$machine.rpm" dist/
