#!/usr/bin/env bash
# Plans a pull request, and applies that plan once it is merged. Run it beside drover.yaml.
#   review.sh plan BASE    writes review/, with the plan and the permissions that were added since the commit BASE
#   review.sh apply NOTE   applies what is in review/
set -euo pipefail

drover_with_permissions() {
  local file permissions=()
  for file in review/allow/*; do permissions+=(--allow-data-loss-file "$file"); done
  npx --no drover "$@" "${permissions[@]}"
}

case ${1:-}:$# in
  plan:2)
    rm -rf review
    mkdir -p review/allow
    # With this file there is always a permission, so that a plan which loses anything else fails.
    echo '[]' >review/allow/nothing
    # The files of earlier pull requests stay in the folder as a record, and allow nothing.
    git diff -z --name-only --relative --no-renames --diff-filter=A "$2...HEAD" -- 'allow-data-loss/*.yaml' |
      while IFS= read -r -d '' file; do cp -- "$file" "review/allow/${file//\//-}"; done
    drover_with_permissions plan --out review/plan.json --markdown >review/plan.md
    ;;
  apply:2)
    drover_with_permissions apply --plan review/plan.json --yes --note "$2"
    ;;
  *)
    sed -n '2,4s/^# //p' "$0" >&2
    exit 1
    ;;
esac
