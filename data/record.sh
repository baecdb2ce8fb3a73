#!/usr/bin/env bash
# Record the example again: about an hour and a quarter of one core. If it is stopped, run it again to go on.
# Delete data/*.journal.jsonl to start afresh.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

collect() {
    # The port is the one in models.toml.
    CAPWISE_OLLAMA_PORT=11500 scripts/ollama.sh 360m 1.7b -- .venv/bin/capwise collect data/questions.csv \
        --config data/models.toml --prices data/prices.csv --concurrency 8 "$@"
}

.venv/bin/python data/generate.py data/questions.csv
collect --caps 256 --out data/outcomes.parquet
collect --caps 16,64,256 --sweep --repeats 2 --sample 10 --out data/sweep.parquet
