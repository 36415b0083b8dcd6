#!/usr/bin/env bash
# Fills .venv with the pinned Python tools for `test` or for `lint`. Once they are in, it needs no network.
set -euo pipefail
cd "$(dirname "$0")/.."

install() {
  .venv/bin/python -m pip install --quiet --disable-pip-version-check --no-cache-dir --no-compile --retries 1 \
    --constraint tests/requirements/constraints.txt --requirement "tests/requirements/$1.txt"
}

.venv/bin/python -c 'import pip' 2>/dev/null || python3 -m venv .venv
echo "Checking the Python tools in .venv; the first time takes a few minutes" >&2
if ! install "$1"; then
  echo "error: can't install tests/requirements/$1.txt; check the network, and that Python is 3.11 or later" >&2
  exit 1
fi
if [[ $1 == test ]] && ! install transformers; then
  echo "warning: can't install torch, transformers and peft; the tests that compare with them are skipped" >&2
fi
