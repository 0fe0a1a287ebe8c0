#!/usr/bin/env bash
# Builds for aarch64 on Debian 12, tests that build under qemu-user, and leaves its tarball in dist/.
# Needs root, and what wheel.sh needs.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh --dev
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
  g++-aarch64-linux-gnu mmdebstrap qemu-user >/dev/null

export NPUD_SYSROOT=$PWD/.cache/sysroot-arm64 CCACHE_BASEDIR=$PWD
if [[ ! -e $NPUD_SYSROOT/ready || ! -e $NPUD_SYSROOT/usr/bin/python3.11 ]]; then
  rm -rf "$NPUD_SYSROOT" && mkdir -p .cache
  mmdebstrap --quiet --variant=extract --architectures=arm64 bookworm "$NPUD_SYSROOT" \
    --include="libgmock-dev,libgtest-dev,libstdc++-12-dev,python3.11,$(paste -sd, packaging/libraries.txt)"
  # An absolute link would lead out of the sysroot.
  find "$NPUD_SYSROOT" -lname '/*' -exec sh -c 'ln -sfnr "$1$(readlink "$2")" "$2"' - "$NPUD_SYSROOT" {} \;
  touch "$NPUD_SYSROOT/ready"
fi

build=build-aarch64
cmake -S . -B $build -G Ninja --log-level=WARNING --toolchain cmake/aarch64.cmake \
  -DNPUD_BUILD_TESTS=ON -DCMAKE_CXX_COMPILER_LAUNCHER=ccache >/dev/null
cmake --build $build -j "$(nproc)" --target all tarball >$build/build.log || { cat $build/build.log; exit 1; }
ctest --test-dir $build --output-on-failure

# The programs that are tested are the tarball's. The jobs that they profile are this machine's.
mkdir -p $build/emulated dist
private=$(echo "$PWD"/$build/tarball/*/lib/npud)
for program in npud npuctl; do
  printf '#!/bin/sh\nexec "%s" "%s" --library-path "%s" "%s" "$@"\n' \
    "$(command -v qemu-aarch64)" "$private/loader/$program" "$private" "$private/$program" \
    >$build/emulated/$program
  chmod +x $build/emulated/$program
done
# One test is left out: under qemu-user, posix_spawn cannot say that a program is missing.
NPUD_TEST_BIN=$PWD/$build/emulated .venv/bin/python -m pytest -q -n 2 \
  -k "not an_engine_that_fails" tests/*/test_{main_job,tls,certificates,dyno,analyze,advisor}.py

# The recorder reads an aarch64 Python's frames, from the wheel.
scripts/wheel.sh aarch64
rm -rf $build/wheel && .venv/bin/python -m zipfile -e dist/npushim-"$(<VERSION)"-*aarch64*.whl $build/wheel
NPUD_TEST_WHEEL=$PWD/$build/wheel .venv/bin/python -m pytest -q tests/why/emulated_job.py
cp $build/npud-*.tar.gz dist/
