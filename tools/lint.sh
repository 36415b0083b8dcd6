#!/usr/bin/env bash
# Checks format, lint and types, and reports every failure before it exits. Run it through `make lint`.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

status=0
check() {
  echo "== $1" >&2
  "${@:2}" || status=1
}

# The project's files that pass these tests of find's.
sources() {
  find . \( -path './.*' -o -path './build*' -o -path ./dist \) -prune -o -type f \( "$@" \) -print0
}

check clang-format xargs -0 clang-format-22 --dry-run --Werror < <(sources -name '*.cpp' -o -name '*.h')
check "ruff format" .venv/bin/ruff format --check
check "ruff check" .venv/bin/ruff check
check mypy xargs -0 --no-run-if-empty .venv/bin/mypy < <(sources -name '*.py' -not -path './tests/*')
# GPU code is compiled with flags that compile_commands.json doesn't hold.
check clang-tidy xargs -0 -n 1 -P "$(nproc)" clang-tidy-22 -p build --quiet \
  < <(sources -name '*.cpp' -not -path './src/backends/gpu/kernels/*' -not -path './tests/unit/hipsim/kernels/*')
check "clang-tidy on kernels" cmake --build --preset release --target tidy-kernels tidy-hipsim-kernels
exit $status
