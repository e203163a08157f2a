#!/usr/bin/env bash
# Run a quick part of the tests on other releases: `bash scripts/versions.sh [NAME...]`.
# Each gets an environment of its own under .venvs. With no name, all of them run.
set -euo pipefail
cd "$(dirname "$0")/.."

declare -A packages=(
  [oldest]="mindspore==2.7.1 tensorflow-cpu==2.18.1 tf-keras==2.18.0 numpy==1.26.4"
  [mindspore-2.8]="mindspore==2.8.0 numpy==1.26.4"
  [mindspore-2.9]="mindspore==2.9.0 numpy==1.26.4"
  [tensorflow-2.19]="tensorflow-cpu==2.19.1 tf-keras==2.19.0"
  [tensorflow-2.20]="tensorflow-cpu==2.20.0"
  [tensorflow-2.22]="tensorflow-cpu==2.22.1"
  [python]="numpy"
)
quick=(tests/test_{versions,regions,growth,sharing,released}.py)
names=("$@")
[ $# -gt 0 ] || names=(oldest mindspore-2.{8,9} tensorflow-2.{19,20,22} python)

for name in "${names[@]}"; do
  if [ -z "${packages[$name]:-}" ]; then
    echo "error: no release is named \`$name\`" >&2
    echo "  help: use one of ${!packages[*]}" >&2
    exit 2
  fi
  folder=.venvs/$name
  "${PYTHON:-python3}" -m venv "$folder"
  # shellcheck disable=SC2086
  "$folder/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
    ${packages[$name]} pytest pytest-xdist scipy -e .
  case $name in
    oldest) chosen=("${quick[@]}") ;;
    mindspore-*) chosen=("${quick[@]}" -k mindspore) ;;
    tensorflow-*) chosen=("${quick[@]}" -k "not mindspore") ;;
    python) chosen=(tests/test_{versions,check,cli}.py -k "not (mindspore or tensorflow)") ;;
  esac
  echo "$name:"
  "$folder/bin/python" -m pytest -q -n 2 "${chosen[@]}"
done
