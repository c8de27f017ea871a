"""Fit a file far larger than the memory in use. Usage: stream.py [gigabytes, 2 by default]"""

import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from tqdm import tqdm

import jaxlinear as jl

FEATURES, CHUNK_ROWS = 15, 2**17
CHUNK_BYTES = CHUNK_ROWS * (FEATURES + 1) * 4
n_chunks = max(round(float(sys.argv[1] if len(sys.argv) > 1 else 2) * 1e9 / CHUNK_BYTES), 1)
rng, truth = np.random.default_rng(0), np.arange(FEATURES, dtype="float32")

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "rows.bin"
    with path.open("wb") as file:
        for _ in tqdm(range(n_chunks), "writing"):
            rows = rng.standard_normal((CHUNK_ROWS, FEATURES + 1), "float32") + 100
            rows[:, -1] += rows[:, :-1] @ truth
            rows.tofile(file)

    seen = jl.moments(np.empty((0, FEATURES), "float32"), np.empty(0, "float32"))
    for index in tqdm(range(n_chunks), "fitting"):
        # A map for each chunk lets its pages go, and waiting keeps chunks from queueing up.
        chunk = np.memmap(path, "float32", "r", index * CHUNK_BYTES, (CHUNK_ROWS, FEATURES + 1))
        seen = jax.block_until_ready(seen.merge(jl.moments(chunk[:, :-1], chunk[:, -1])))
    del chunk

fit = jl.LinearFit.from_moments(seen).check()
print(
    f"{seen.count:,.0f} rows, {n_chunks * CHUNK_BYTES / 1e9:.2f} GB, "
    f"in chunks of {CHUNK_BYTES / 1e6:.0f} MB"
)
print(f"largest distance from the true coefficients: {np.abs(fit.coef - truth).max():.1e}")
