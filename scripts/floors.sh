#!/usr/bin/env bash
# Check that the lowest versions in pyproject.toml work: install them in a scratch environment, and run the
# demo and some quick tests there. Arguments replace those tests.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

uv=$(PATH=$PWD/.venv/bin:$PATH command -v uv) || { echo "scripts/floors.sh needs uv." >&2; exit 2; }
python=$PWD/.venv/bin/python
[[ -x $python ]] || python=python3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH

"$uv" venv --quiet --python "$python" "$scratch/env"
install=("$uv" pip install --quiet --python "$scratch/env")
"${install[@]}" --resolution lowest-direct --requirements pyproject.toml --extra serve
"$uv" pip freeze --quiet --python "$scratch/env" >"$scratch/floors.txt"
"${install[@]}" --constraints "$scratch/floors.txt" . hypothesis openpyxl psutil pytest pyyaml

(cd "$scratch" && env/bin/capwise demo >demo.txt) || { cat "$scratch/demo.txt"; exit 1; }
[[ $# -gt 0 ]] || set -- tests/core tests/endpoints tests/predict/test_trees.py tests/train/test_accelerated.py \
    tests/train/test_blend.py tests/pricing tests/serve/gateway/test_upstream.py
"$scratch/env/bin/python" -m pytest --quiet -p no:cacheprovider "$@"
