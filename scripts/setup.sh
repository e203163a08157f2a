# Sourced by the other scripts. Makes .venv with both frameworks, unless it is up to date.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

stamp=$(cat pyproject.toml constraints.txt | cksum)
if [ "$(cat .venv/stamp 2>/dev/null)" != "$stamp" ]; then
  python=${PYTHON:-python3}
  if ! "$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 12))'; then
    echo "error: the pinned packages need Python 3.11 or 3.12" >&2
    echo "  help: name one, as in PYTHON=python3.11 bash $0" >&2
    exit 2
  fi
  echo "Installing MindSpore and TensorFlow into .venv (4 GB, a few minutes) ..." >&2
  "$python" -m venv .venv
  .venv/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt \
    -e ".[mindspore,tensorflow-cpu,bench,dev]"
  echo "$stamp" > .venv/stamp
fi
export PATH="$PWD/.venv/bin:$PATH"
