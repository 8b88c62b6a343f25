#!/usr/bin/env bash
# Runs the tests against real systems. Needs root on Debian 12.
#   test-real.sh [--OPTION...]      every suite in test/real, two at a time
#   test-real.sh SUITE [ARGS...]    one suite
# Options and arguments go to vitest.
set -euo pipefail
cd "$(dirname "$0")/.."

# One lab of a kind at a time: a second run waits its turn. -o keeps the lock from the lab's daemons.
run_suite() {
  DROVER_SUITE=$1 flock -o "${TMPDIR:-/tmp}/drover-lab-$1.lock" npx vitest run "${@:2}"
}

run_in_turn() {
  local suite failed=()
  for suite; do
    run_suite "$suite" "${options[@]}" 2>&1 | sed -u "s/^/[$suite] /" || failed+=("$suite")
  done
  ((${#failed[@]} == 0)) || { echo "failed suites: ${failed[*]}" >&2; return 1; }
}

if [[ ${1:--} != -* ]]; then
  [[ -d test/real/$1 ]] || { echo "no such suite: $1" >&2; exit 2; }
  run_suite "$@"
  exit
fi

options=("$@")

# The suites that start libvirt hosts must share a lane. The rest is divided so that both lanes take about as long.
first=(openstack package stores ssh fence images)
second=()
for folder in test/real/*/; do
  suite=$(basename "$folder")
  [[ " ${first[*]} " == *" $suite "* ]] || second+=("$suite")
done

run_in_turn "${first[@]}" &
first_lane=$!
status=0
run_in_turn "${second[@]}" || status=1
wait "$first_lane" || status=1
exit "$status"
