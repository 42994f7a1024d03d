# shellcheck shell=bash
# Sourced by this folder's scripts. It makes the virtual environment, and sets $here, $target and $python.
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
target=$(realpath -m "${CARGO_TARGET_DIR:-$here/../../target}")
python=$target/python-venv/bin/python

if ! cmp -s "$here/tests/requirements.txt" "$target/python-venv/requirements.txt"; then
    python3 -m venv "$target/python-venv"
    "$python" -m pip install --quiet --disable-pip-version-check -r "$here/tests/requirements.txt"
    cp "$here/tests/requirements.txt" "$target/python-venv"
fi
