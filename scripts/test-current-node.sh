#!/usr/bin/env bash
# Runs the tests on the newest Node that conda-forge has.
set -euo pipefail
cd "$(dirname "$0")/.."

prefix=${TMPDIR:-/tmp}/drover-nodejs
[[ -x $prefix/bin/node ]] ||
  micromamba create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge 'nodejs>=24'
export PATH=$prefix/bin:$PATH
node --version
exec node node_modules/vitest/vitest.mjs run "$@"
