"""Rows spread over devices: four CPU devices here, or every accelerator that there is."""

import jax
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jaxlinear as jl

jax.config.update("jax_num_cpu_devices", 4)
mesh = jax.make_mesh((jax.device_count(),), ("rows",))
rng = np.random.default_rng(0)
X = rng.standard_normal((1000 * mesh.size, 3), "float32")
y = X @ np.array([1, 2, 3], "float32") + rng.standard_normal(len(X), "float32")
X, y = jax.device_put((X, y), NamedSharding(mesh, P("rows")))

print("jit:      ", jax.jit(jl.ols)(X, y))


@jax.jit
@jax.shard_map(mesh=mesh, in_specs=P("rows"), out_specs=P())
def summarise(X, y):
    return jl.moments(X, y).all_reduce("rows")


print("shard_map:", jl.LinearFit.from_moments(summarise(X, y)))
