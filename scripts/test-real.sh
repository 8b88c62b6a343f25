#!/usr/bin/env bash
# Runs the tests against real systems. Needs root on Debian 12.
#   test-real.sh                    every suite in test/real
#   test-real.sh SUITE [ARGS...]    one suite; ARGS go to vitest
set -euo pipefail
cd "$(dirname "$0")/.."

# One lab of a kind at a time: a second run waits its turn. -o keeps the lock from the lab's daemons.
run_suite() {
  DROVER_SUITE=$1 flock -o "${TMPDIR:-/tmp}/drover-lab-$1.lock" npx vitest run "${@:2}"
}

if (($# > 0)); then
  [[ -d test/real/$1 ]] || { echo "no such suite: $1" >&2; exit 2; }
  run_suite "$@"
  exit
fi

failed=()
for folder in test/real/*/; do
  suite=$(basename "$folder")
  run_suite "$suite" || failed+=("$suite")
done
((${#failed[@]} == 0)) || { echo "failed suites: ${failed[*]}" >&2; exit 1; }
