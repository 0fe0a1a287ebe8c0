#!/usr/bin/env bash
# Runs lint, GoogleTest and pytest. --full adds the slow suites: other frameworks, the last
# release, and sanitizers.
set -euo pipefail
cd "$(dirname "$0")/.."

case "${1:-}" in
  --full | "") ;;
  *) echo "usage: scripts/test.sh [--full]" >&2; exit 2 ;;
esac

run_tests() {
  ctest --test-dir build --output-on-failure
  local workers=$(($(nproc) < 6 ? $(nproc) : 6))
  .venv/bin/python -m pytest -q -n "$workers" --dist worksteal "$@"
}

scripts/setup.sh --dev
# Lint uses the time in which tests wait. Its output follows theirs, and either can fail the run.
nice -n 19 scripts/lint.sh "$@" 2>&1 | {
  trap cat EXIT
  (run_tests "$@") </dev/null
}
if (($#)); then scripts/sanitize.sh; fi
