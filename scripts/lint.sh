#!/usr/bin/env bash
# Checks format, lint and types. Needs setup.sh --dev. --fix rewrites what the formatters can.
# --full also runs clang-tidy on the tests, and checks that each source compiles on its own.
set -euo pipefail
cd "$(dirname "$0")/.."

mapfile -t sources < <(find analysis certs client common daemon ipc shim tests -name '*.cc' -o -name '*.h')
python_paths=(. tests/stand_ins/cann/tools/profiler/bin/msprof)
if [[ ${1:-} == --fix ]]; then
  clang-format -i "${sources[@]}"
  .venv/bin/ruff check -q --fix-only "${python_paths[@]}"
  .venv/bin/ruff format -q "${python_paths[@]}"
  exit
fi

clang-format --dry-run --Werror "${sources[@]}"
.venv/bin/ruff format --check "${python_paths[@]}"
.venv/bin/ruff check "${python_paths[@]}"
.venv/bin/mypy
if [[ ${1:-} == --full ]]; then
  .venv/bin/python scripts/compile_alone.py
  # tidy.py needs each source to have been built, and setup.sh leaves this target out.
  cmake --build build --target simulated_hosts >build/build.log || { cat build/build.log; exit 1; }
fi
.venv/bin/python scripts/tidy.py "$@"
