#!/usr/bin/env bash
# Runs lint, GoogleTest and pytest. --full adds the slow suites: other frameworks, the last
# release, and sanitizers.
set -euo pipefail
cd "$(dirname "$0")/.."

case "${1:-}" in
  --full | "") ;;
  *) echo "usage: scripts/test.sh [--full]" >&2; exit 2 ;;
esac

scripts/setup.sh --dev
# Not beside the tests: vendor parsers run at the lowest priority, and would starve.
scripts/lint.sh "$@"
ctest --test-dir build --output-on-failure
workers=$(($(nproc) < 6 ? $(nproc) : 6))
.venv/bin/python -m pytest -q -n "$workers" --dist worksteal "$@"
if (($#)); then scripts/sanitize.sh; fi
