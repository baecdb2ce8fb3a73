#!/usr/bin/env bash
# Install capwise from a wheel and from a git URL, without extras, and use it outside the checkout.
# The git install has the last commit. The wheel's runs the demo without scikit-learn-intelex.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
uv=$root/.venv/bin/uv
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

install() {
    "$uv" venv --quiet --python "$root/.venv/bin/python" "$1"
    "$uv" pip install --quiet --python "$1" "$2"
}

"$uv" build --quiet --out-dir dist "$root"
install wheel dist/*.whl
"$uv" pip uninstall --quiet --python wheel scikit-learn-intelex
if wheel/bin/python -c 'import daal4py' 2>/dev/null; then
    echo "installs.sh: oneDAL is still importable." >&2
    exit 1
fi
wheel/bin/capwise demo --out demo >/dev/null
test -s demo/report.html

install git "git+file://$root"
git/bin/capwise route demo/policy "What is 12 * 7?"
