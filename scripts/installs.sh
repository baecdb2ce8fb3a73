#!/usr/bin/env bash
# Install capwise from a wheel and from a git URL, without extras, and run the demo outside the checkout.
# Then run tests of the learners there with scikit-learn-intelex removed. The git install has the last commit.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
uv=$root/.venv/bin/uv
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

demo_from() {
    "$uv" venv --quiet --python "$root/.venv/bin/python" "$1"
    "$uv" pip install --quiet --compile-bytecode --python "$1" "$2"
    "$1/bin/capwise" demo --out "$1-demo" >/dev/null
    test -s "$1-demo/report.html"
    "$1/bin/capwise" route "$1-demo/policy" "What is 12 * 7?"
}

"$uv" build --quiet --out-dir dist "$root"
demo_from wheel dist/*.whl
demo_from git "git+file://$root"
cmp wheel-demo/policy/policy.json git-demo/policy/policy.json

"$uv" pip uninstall --quiet --python wheel scikit-learn-intelex
"$uv" pip install --quiet --python wheel pytest hypothesis openai httpx2
if wheel/bin/python -c 'import daal4py' 2>/dev/null; then
    echo "installs.sh: oneDAL is still importable." >&2
    exit 1
fi
OMP_NUM_THREADS=1 LOKY_MAX_CPU_COUNT=1 wheel/bin/pytest -q -p no:cacheprovider "$root/tests/train/test_blend.py" "$root/tests/train/test_methods.py" -k "not estimator and not side_by_side"
