#!/usr/bin/env bash
# Lint, check types and run the tests. Arguments go to pytest.
source "$(dirname "$0")/setup.sh"
ruff check .
ruff format --check .
mypy
exec python -m pytest -n 2 "$@"
