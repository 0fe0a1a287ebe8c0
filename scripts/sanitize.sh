#!/usr/bin/env bash
# Runs the shim's native part under the address, undefined-behaviour and thread sanitizers: its
# unit tests, then the extension itself inside real jobs. Needs setup.sh --dev.
set -euo pipefail
cd "$(dirname "$0")/.."

for sanitizers in address,undefined thread; do
  build=build-${sanitizers%,*}
  cmake -S . -B "$build" -G Ninja --log-level=WARNING -DNPUD_SANITIZE=$sanitizers \
    -DNPUD_BUILD_TESTS=ON -DNPUD_SHIM_ONLY=ON -DPython_EXECUTABLE="$PWD/.venv/bin/python" \
    -DCMAKE_CXX_COMPILER_LAUNCHER=ccache >/dev/null
  cmake --build "$build" >"$build/build.log" || { cat "$build/build.log"; exit 1; }
  # GCC's sanitizers cannot map their shadow memory under wide address randomisation.
  setarch -R ctest --test-dir "$build" --output-on-failure
  NPUD_TEST_SANITIZED=$PWD/$build setarch -R .venv/bin/python -m pytest -q tests/sanitized_job.py
done
