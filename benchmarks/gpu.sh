#!/usr/bin/env bash
# The benchmark, the tests that depend on the device, and the outside peers, within eight minutes.
# First: pip install ".[cuda,test,benchmarks]". Results go to the folder given, or to results/.
set -uo pipefail
cd "$(dirname "$0")/.."
out=${1:-results}
export XLA_PYTHON_CLIENT_PREALLOCATE=false  # test workers and PyTorch share the card

python -c 'import jax, sys; sys.exit(jax.default_backend() == "cpu" and "JAX finds no accelerator")' || exit
mkdir -p "$out"
status=0
timeout 150 python -m jaxlinear bench --method closed fast --json "$out/bench.json" --plot "$out/bench.png" || status=1
timeout 170 python -m pytest -q -n 6 tests/test_{accuracy,methods,regression,pca,lda,drop_ins,batching}.py \
    -k 'not memory and not bootstrap and not square_matrix' || status=1
# The outside peers come last, so that running out of time costs only them.
timeout 150 python benchmarks/speed.py --quick --models ols --out "$out" || status=1
exit $status
