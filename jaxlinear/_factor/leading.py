"""A few leading eigenpairs of a large covariance, from products with the rows alone."""

import jax
import jax.numpy as jnp
from jax import Array

from .._linalg.iterations import lanczos
from .._math.arithmetic import epsilon, norm, normal_noise, reciprocal, safe_sqrt
from .._math.rows import Rows
from .._stats.matrix_free import MatrixFreeSummary, centring, covariance_times, relative_weights
from .._status import Status, flag
from .spectrum import Spectrum, with_status
from .tolerances import TRUSTED_ERROR, resolution

SPARE_VECTORS = 6
FEWEST_PASSES, MOST_PASSES = 12, 240


def _block_size(rows: Rows, k: int) -> int:
    size = k + max(SPARE_VECTORS, k // 2)
    return min(size + -size % 8, rows.X.shape[1])


def _affordable_passes(rows: Rows, k: int) -> int:
    """How many passes cost as much as forming and decomposing the whole covariance."""
    small, large = sorted(rows.X.shape)
    return small * (large + 12 * small) // (6 * large * max(_block_size(rows, k), 32))


def pays(rows: Rows, k: int) -> bool:
    return _affordable_passes(rows, k) >= FEWEST_PASSES


def by_iteration(summary: MatrixFreeSummary, k: int, key: Array | None) -> tuple[Spectrum, Array]:
    """The pairs, and whether they are as accurate as a decomposition's."""
    rows, eps = summary.rows, epsilon(summary.rows.X)
    size = norm(summary.std)  # a total variance of 1 keeps float32 products in range
    inverse_scale = reciprocal(size) * (
        jnp.ones_like(summary.xx) if summary.inverse_scale is None else summary.inverse_scale
    )
    centred = centring(summary.row_centre, inverse_scale, summary.valid, rows)
    rows = rows._replace(weights=relative_weights(rows, summary))
    passes = MOST_PASSES if key is not None else min(_affordable_passes(rows, k), MOST_PASSES)
    shape = len(inverse_scale), _block_size(rows, k)
    start = normal_noise(jax.random.key(0) if key is None else key, shape, rows.X.dtype)
    tolerance = eps ** (2 / 3)
    values, vectors, residuals, gaps = lanczos(
        lambda vectors: covariance_times(rows, centred, vectors),
        start.astype(inverse_scale.dtype),
        k,
        tolerance,
        passes,
        gives_up=key is None,
    )
    singular = safe_sqrt(values) * size
    roundoff = resolution(rows.X) / 4 * singular[0]
    error = roundoff * (2 * singular + roundoff)
    found = with_status(singular**2, vectors, error, summary, k)
    unsettled = jnp.any((found.values > 0) & (residuals > TRUSTED_ERROR / 2 * gaps))
    converged = jnp.all(residuals <= tolerance * gaps) & (found.status == 0)
    return found._replace(status=found.status | flag(unsettled, Status.NOT_CONVERGED)), converged
