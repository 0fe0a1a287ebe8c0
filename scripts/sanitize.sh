#!/usr/bin/env bash
# Runs the C++ tests under the address, undefined-behaviour and thread sanitizers, and the shim's
# extension inside real jobs. Under the first two it also drives npud and npuctl. Needs setup.sh --dev.
set -euo pipefail
cd "$(dirname "$0")/.."
# The system's Protobuf is not instrumented, so its containers carry no annotations.
export ASAN_OPTIONS=detect_container_overflow=0 CCACHE_BASEDIR=$PWD

for sanitizers in address,undefined thread; do
  build=build-${sanitizers%,*}
  targets=(unit_tests npushim_native)
  [[ $sanitizers == thread ]] || targets+=(npud npuctl)
  cmake -S . -B "$build" -G Ninja --log-level=WARNING -DNPUD_SANITIZE=$sanitizers -DNPUD_SHIM_ONLY=OFF \
    -DNPUD_BUILD_TESTS=ON -DPython_EXECUTABLE="$PWD/.venv/bin/python" \
    -DCMAKE_CXX_COMPILER_LAUNCHER=ccache >/dev/null
  cmake --build "$build" -j "$(nproc)" --target "${targets[@]}" >"$build/build.log" ||
    { cat "$build/build.log"; exit 1; }
  # GCC's sanitizers cannot map their shadow memory under wide address randomisation.
  setarch -R ctest --test-dir "$build" --output-on-failure
  NPUD_TEST_SANITIZED=$PWD/$build setarch -R .venv/bin/python -m pytest -q tests/stress/sanitized_job.py
done
NPUD_TEST_BIN=$PWD/build-address/bin setarch -R .venv/bin/python -m pytest -q -n 2 \
  tests/*/test_{certificates,dyno,faults,limits,many_hosts,rules}.py
