#!/usr/bin/env bash
# The tests that depend on the device, and the benchmark at GPU sizes, within eight minutes.
# First: pip install ".[cuda,test,benchmarks]". Results go to the folder given, or to results/.
set -uo pipefail
cd "$(dirname "$0")/.."
out=${1:-results}
export XLA_PYTHON_CLIENT_PREALLOCATE=false  # test workers and PyTorch share the card

python -c 'import jax, sys; sys.exit(jax.default_backend() == "cpu" and "JAX finds no accelerator")' || exit
status=0
timeout 170 python -m pytest -q -n 6 tests/test_{accuracy,regression,pca,lda,batching}.py \
    -k 'not memory and not bootstrap and not square_matrix' || status=1
# The slow peers come last, so that running out of time costs only them.
timeout 200 python benchmarks/speed.py --quick --out "$out" || status=1
timeout 90 python benchmarks/speed.py --models ols --shapes 131072x64x8 --out "$out/all_peers" || status=1
exit $status
