"""Beyond one plain fit: shared data, gradients, many fits from one table, and descent."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import drop_ins
import jax
import jax.numpy as jnp
import many_features
import one_table
import optax
import shared_work
import streams
from adam_scan import adam_scan
from harness import compare, machine, save, show
from own_loss import logistic
from shared_work import Races

import jaxlinear as jl
from jaxlinear._command.bench.timing import jitted
from jaxlinear._command.models import MODELS


def descent(scale: int) -> Races:
    data = MODELS["ols"].data((1024 * scale, 512, 8))
    arrays, error = jax.device_put(data), MODELS["ols"].error(data)
    fits = {
        "jaxlinear": partial(jl.ols_gd, optimizer=optax.adam(0.05), steps=500, tol=0),
        "optax scan": adam_scan,
    }
    found = [jitted(name, jax.vmap(fit), *arrays, error=error) for name, fit in fits.items()]
    yield f"500 Adam steps, {len(data[0])}x512x8", found


def singular_member(scale: int) -> Races:
    X, y = data = MODELS["ols"].data((8192 * scale, 128, 8))
    X, y, error = jnp.asarray(X), jnp.asarray(y), MODELS["ols"].error(data)
    tables = {"jaxlinear": X.at[-1, :, 1].set(X[-1, :, 0]), "none singular": X}
    found = [
        jitted(name, jax.vmap(jl.ols), table, y, error=error) for name, table in tables.items()
    ]
    yield f"one singular member in {len(X)}x128x8", found


def main() -> None:
    workloads = {
        f.__name__: f
        for f in (
            *many_features.WORKLOADS,
            *drop_ins.WORKLOADS,
            *shared_work.WORKLOADS,
            *streams.WORKLOADS,
            *one_table.WORKLOADS,
            descent,
            logistic,
            singular_member,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=workloads, default=list(workloads))
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 10], help="times the size")
    parser.add_argument("--out", type=Path, default=Path("results"), help="for JSON and chart")
    parser.add_argument(
        "--quick", action="store_true", help="of many features, race only the one-liner"
    )
    options = parser.parse_args()
    many_features.ALL_PEERS = not options.quick
    warnings.simplefilter("ignore")
    print(machine(), "\n")
    results = []
    for name in options.only:
        for scale in options.scales:
            for job, contenders in workloads[name](scale):
                # A larger size shows our own growth, for which the peers are not needed.
                ours = [c for c in contenders if c.name.startswith("jaxlinear")]
                rows = compare(job, contenders if scale == 1 else ours)
                show(rows)
                results += rows
        save(results, options.out / "workloads")


if __name__ == "__main__":
    main()
