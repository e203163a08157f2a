#!/usr/bin/env bash
# Transpile the examples, run each version, and show that they agree and what each cost.
source "$(dirname "$0")/setup.sh"
exec python examples/demo.py "$@"
