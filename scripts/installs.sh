#!/usr/bin/env bash
# Install capwise from a wheel and from a git URL, without extras, and run the demo outside the checkout.
# The git install has the last commit and no scikit-learn-intelex, and must still give the same policy.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
uv=$root/.venv/bin/uv
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

demo_from() {
    "$uv" venv --quiet --python "$root/.venv/bin/python" "$1"
    "$uv" pip install --quiet --python "$1" "$2"
    [[ -z ${3:-} ]] || "$uv" pip uninstall --quiet --python "$1" "$3"
    "$1/bin/capwise" demo --out "$1-demo" >/dev/null
    test -s "$1-demo/report.html"
    "$1/bin/capwise" route "$1-demo/policy" "What is 12 * 7?"
}

"$uv" build --quiet --out-dir dist "$root"
demo_from wheel dist/*.whl
demo_from git "git+file://$root" scikit-learn-intelex
cmp wheel-demo/policy/policy.json git-demo/policy/policy.json
if git/bin/python -c 'import daal4py' 2>/dev/null; then
    echo "installs.sh: oneDAL is still importable." >&2
    exit 1
fi
