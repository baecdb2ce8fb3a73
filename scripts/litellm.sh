#!/usr/bin/env bash
# Run a command with LiteLLM's proxy installed in an environment of its own, since it pins many packages.
#
#   scripts/litellm.sh -- COMMAND...
#   scripts/litellm.sh -- .venv/bin/pytest tests/serve
#
# COMMAND finds the proxy's executable in CAPWISE_LITELLM. This checkout is installed beside it, for the hook.
# CAPWISE_TOOLS (default .tools) keeps the environment between runs.
set -euo pipefail

[[ ${1:-} == -- ]] && shift
[[ $# -gt 0 ]] || { echo "usage: scripts/litellm.sh -- COMMAND..." >&2; exit 2; }

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
mkdir -p "${CAPWISE_TOOLS:=$root/.tools}"
environment=$(cd "$CAPWISE_TOOLS" && pwd)/litellm
requirement='litellm[proxy]==1.108.*'
python=$root/.venv/bin/python
[[ -x $python ]] || python=python3

wanted=$(echo "$requirement $root" | cat - "$root/pyproject.toml" | cksum)
if [[ $(cat "$environment/installed" 2>/dev/null) != "$wanted" ]]; then
    echo "Installing $requirement in $environment" >&2
    [[ -x $environment/bin/python ]] || "$python" -m venv "$environment"
    if uv=$(PATH=$root/.venv/bin:$PATH command -v uv); then
        "$uv" pip install --quiet --python "$environment" "$requirement" --editable "$root" >&2
    else
        "$environment/bin/python" -m pip install --quiet "$requirement" --editable "$root" >&2
    fi
    echo "$wanted" >"$environment/installed"
fi
CAPWISE_LITELLM=$environment/bin/litellm exec "$@"
