#!/usr/bin/env bash
# Fuzzes the parsers under sanitizers: fuzz.sh [SECONDS [TARGET...]]. By default each gets ten minutes on a core.
set -euo pipefail
cd "$(dirname "$0")/.."

export seconds=${1:-600}
targets=("${@:2}")
((${#targets[@]} > 0)) || mapfile -t targets < <(ls tests/fuzz/inputs)

tools/setup.sh build test fuzz
cmake --preset fuzz --log-level=NOTICE
cmake --build --preset fuzz

# The corpus grows from one run to the next.
fuzz() {
  local folder=build-fuzz/runs/$1
  mkdir -p "$folder/corpus"
  # These name every filter and method, which the fuzzer would hardly guess.
  if [[ $1 == jinja ]]; then split -l 1 tests/python/text/jinja_snippets.txt "$folder/corpus/snippet-"; fi
  if RUDDLE_FUZZ_TARGET=$1 build-fuzz/ruddle-fuzz "-max_total_time=$seconds" -max_len=6000 -timeout=120 \
    -rss_limit_mb=4096 "-artifact_prefix=$folder/" "$folder/corpus" "tests/fuzz/inputs/$1" 2>"$folder/log"; then
    echo "$1: $(tail -n 1 "$folder/log")"
  else
    echo "$1: failed; see $folder/log"
    return 1
  fi
}
export -f fuzz
# shellcheck disable=SC2016
printf '%s\n' "${targets[@]}" | xargs -P "$(nproc)" -n 1 bash -c 'fuzz "$0"'
