"""Least squares on a matrix as it is given: stand-ins for `jnp.linalg.lstsq` and for `solve`."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._api import arrays, complex_data, frames, inputs, options
from ..._api.arrays import Data
from ..._api.fitting import compiled_fit
from ..._api.messages import explain
from ..._api.padding import padded
from ..._api.result import Result, nan_if_invalid, pytree
from ..._backend import sum_rows
from ..._factor import factorise, route_about, summarise
from ..._factor.ridge_path import svd_path
from ..._factor.tolerances import NEGLIGIBLE, TRUSTED_ERROR, unrepresentable
from ..._linalg.small import short_sum
from ..._math.arithmetic import epsilon, norm, reciprocal, safe_sqrt, zero_unless
from ..._math.compensated import power_of_two
from ..._math.implicit import with_derivative
from ..._math.rows import Rows
from ..._stats.matrix_free import MatrixFreeSummary
from ..._stats.summary import Summary
from ..._status import Status, flag, has, unless_invalid
from .solve import estimate, representable

_ADVICE = {
    Status.ILL_CONDITIONED: (
        "a column is so short beside the others that it is either rounding noise or in tiny units, "
        "or under two digits can be trusted, or a figure is out of range; to cut noise as NumPy "
        "does pass lstsq an rcond such as 1e-12, to keep every column pass rcond=0, or else bring "
        "the units nearer to 1 or use float64"
    ),
}


@pytree
class LeastSquares(Result):
    """The outcome of `lstsq`. It unpacks and indexes as `(x, residuals, rank, s)`, in a batch too.

    Attributes:
        x: (n,) or (n, k).
        residuals: (k,), or (1,) if b has one axis: the sums of squares of b − a @ x.
        rank: of a.
        s: (min(m, n),), the singular values of a, the largest first.
        status: bits of `Status`.
    """

    x: Array
    residuals: Array
    rank: Array
    s: Array
    status: Array

    def __iter__(self) -> Iterator[Array]:  # type: ignore[override]
        return iter((self.x, self.residuals, self.rank, self.s))

    def __getitem__(self, index: Any) -> Any:
        return tuple(iter(self))[index]

    def __len__(self) -> int:
        return 4

    def _explain(self, status: np.ndarray) -> str:
        return explain(status, advice=_ADVICE)

    def __repr__(self) -> str:
        return self._describe("x", "residuals", "rank", "s")


def normal_equation(X: Data, y: Data) -> Array:
    """θ that minimises ‖y − Xθ‖², for X exactly as given: no intercept is added.

    X and y may be complex. Inside a transformation nothing can warn, so use `lstsq` there to see
    the status.

    >>> import jaxlinear as jl
    >>> jl.normal_equation([[1, 0], [1, 1], [1, 2]], [1, 3, 5]).round(4).tolist()
    [1.0, 2.0]
    """
    if not (complex_data.is_complex(X) or complex_data.is_complex(y)):
        table = inputs.supervised(X, y)
        return inputs.report(_solution_alone(padded(table.rows), None), table).x
    frames.check_order(X=X, y=y)
    X, y = complex_data.parts(X, "X"), complex_data.parts(y, "y")
    arrays.per_row(y[0], "y", len(arrays.matrix(X[0])), most_axes=2)
    real = complex_data.as_real(X, y)
    return real.solution(normal_equation(real.X, real.y))


def lstsq(a: Data, b: Data, rcond: Any = None, *, numpy_resid: bool = False) -> LeastSquares:
    """The x of least norm that minimises ‖b − a @ x‖², as `jnp.linalg.lstsq` returns it.

    Args:
        a: (m, n), real or complex.
        b: (m,) or (m, k).
        rcond: singular values up to this share of the largest are cut, and the gradient is that of
            the truncated solution. As in NumPy, a number that is not between 0 and 1 cuts only
            rounding. By default the rank is judged on columns of unit length, whatever their units.
            A column that NumPy would cut for its length alone is then kept, but is flagged.
        numpy_resid: give no residuals unless m > n and the rank is n, as NumPy does. That cannot
            be known under `jit` or `vmap`.

    >>> import jaxlinear as jl
    >>> x, residuals, rank, s = jl.lstsq([[1, 0], [1, 1], [1, 2]], [1, 3, 5])
    >>> x.round(4).tolist(), int(rank)
    ([1.0, 2.0], 2)
    """
    frames.check_order(a=a, b=b)
    a, b = complex_data.parts(a, "a"), complex_data.parts(b, "b")
    arrays.require_known_shape(a[0], "a")
    m, n = _checked_shape(a[0].shape, b[0].shape)
    real, dtype = complex_data.as_real(a, b), arrays.float_type(a[0], b[0])
    rcond = None if rcond is None else arrays.shaped(rcond, "rcond", (), dtype)
    if real.X.size:
        # With no targets, a column of zeros still gives the rank and the singular values.
        y = real.y if real.y.size else np.zeros(len(real.y), dtype)
        table = inputs.supervised(real.X, y)
        found = LeastSquares(*_solve(padded(table.rows), rcond, k=min(real.X.shape)))
        if not real.y.size:
            found = dataclasses.replace(
                found, x=found.x[:, None][:, :0], residuals=found.residuals[:0]
            )
    else:
        table, found = None, _of_nothing(arrays.cast(real.y, dtype), n=real.X.shape[1])
    x, residuals, rank, s = found
    if real.doubled:
        rank, s = _halved(rank, s)
    if real.paired:
        residuals = jnp.add(*jnp.split(residuals, 2))
    if options.boolean(numpy_resid, "numpy_resid") and (m <= n or _known(rank) < n):
        residuals = residuals[:0]
    found = LeastSquares(real.solution(x), residuals, rank.astype(int), s, found.status)
    return inputs.report(found, table)


@jax.jit
def _halved(rank: Array, s: Array) -> tuple[Array, Array]:
    """The rank and singular values of a complex matrix, from its real form of twice the size.

    Each value is there twice. The two are averaged, since only their sum has a derivative.
    """
    return (rank + 1) // 2, s[::2] / 2 + s[1::2] / 2


def _checked_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    if len(a) != 2:
        raise TypeError(f"a has shape {a}; pass a matrix, or map over a batch with jax.vmap")
    if len(b) not in (1, 2):
        raise TypeError(f"b has shape {b}; pass (m,) or (m, k), or map over a batch with jax.vmap")
    if a[0] != b[0]:
        raise ValueError(f"a has {a[0]} rows but b has {b[0]}; pass one row of b for each of a")
    return a


def _known(rank: Array) -> Array:
    if arrays.is_traced(rank):
        raise TypeError("numpy_resid=True needs the rank, which is traced here; leave it out")
    return arrays.on_host(rank)  # type: ignore[return-value]


@compiled_fit("n")
def _of_nothing(y: Array, *, n: int) -> LeastSquares:
    """The result for a matrix with no rows or no columns."""
    valid, x = jnp.all(lax.is_finite(y)), jnp.zeros((n, *y.shape[1:]))
    squares = jnp.atleast_1d(jnp.sum(zero_unless(valid, y).astype(float) ** 2, 0))
    status = unless_invalid(valid, flag(n > 0, Status.RANK_DEFICIENT))
    return LeastSquares(x, squares, jnp.int32(0), jnp.zeros(0), status)


@compiled_fit(linear_in_y=True, shares_X=True)
def _solution_alone(rows: Rows, _: None) -> LeastSquares:
    summary = summarise(rows, route=route_about(rows, False, "deferred"))
    x, rank, status = _least_norm(summary, rows.X.dtype)
    return LeastSquares(x.reshape(len(x), *rows.target_shape), None, rank, None, status)  # type: ignore[arg-type]


@compiled_fit("k", shares_X=True)
def _solve(rows: Rows, rcond: Array | None, *, k: int) -> tuple[Array, ...]:
    """The fields of `LeastSquares`."""
    route = route_about(rows, False, "deferred") if rcond is None else "triangle"
    centred, dtype = summarise(rows, route=route), rows.X.dtype
    summary = centred.about_zero()
    x, rank, status = (
        _least_norm(centred, dtype) if rcond is None else _truncated(summary, rcond, k, dtype)
    )
    valid = ~has(status, Status.INVALID_INPUT)

    if isinstance(summary, MatrixFreeSummary):
        summary = summary.after(x)
    axes = factorise(summary).eigenpairs(k)
    s = safe_sqrt(axes.values) * safe_sqrt(summary.count)
    lost = has(axes.status, Status.ILL_CONDITIONED) | unrepresentable(s[0], dtype)
    lost |= jnp.any((jnp.arange(k) < rank) & ~(s > float(jnp.finfo(dtype).tiny)))
    # With a rank as large as the number of rows, every equation holds exactly.
    residuals, vague = zero_unless(rank < summary.count, _residuals(rows, x, summary, valid))
    # The NaNs go in before the last flag, or reading x would compute all that the flag is about.
    found = LeastSquares(x.reshape(len(x), *rows.target_shape), residuals, rank, s, status)
    return *nan_if_invalid(found), status | flag(valid & (lost | vague), Status.ILL_CONDITIONED)


def _least_norm(centred: Summary, dtype: Any) -> tuple[Array, Array, Array]:
    """The solution of least norm, with the rank and the status."""
    x, _, rank, _, status, *_ = estimate(centred, None, False, dtype)
    # A wide system of full row rank has one answer too.
    status &= ~flag(rank >= centred.count, Status.RANK_DEFICIENT)
    # Scaling each column to unit length makes a regressor even out of rounding noise, such as
    # sin(πk). Only the user knows if it is that, but a column of ones never is.
    lengths = jnp.hypot(centred.std, centred.abs_mean)
    cut = np.finfo(np.float64).eps * jnp.maximum(centred.count, len(x)) * norm(lengths)
    is_long = (lengths > cut) | (~centred.varies & (centred.abs_mean == 1))
    return x, rank, status | flag(rank > jnp.sum(is_long), Status.ILL_CONDITIONED)


def _residuals(rows: Rows, x: Array, summary: Summary, valid: Array) -> tuple[Array, Array]:
    """The sums of squares, and whether one that is not about zero has lost its digits or range."""

    def squares(block: Rows, x: Array, unit: Array, valid: Array) -> Array:
        X, y = (part([jnp.zeros((1, 1))], valid) for part in (block.centred_X, block.centred_y))
        return jnp.sum(((y - X @ x) / unit) ** 2, 0)

    unit, root_count = power_of_two(summary.y_std), safe_sqrt(summary.count)
    found = sum_rows(squares, rows, x, unit, valid)
    residuals, size = found * unit * unit, safe_sqrt(found) * unit
    share = epsilon(x) * lax.sqrt(short_sum((summary.std[:, None] * x * reciprocal(size)) ** 2, 0))
    real, limits = (
        size > NEGLIGIBLE * TRUSTED_ERROR * summary.y_std * root_count,
        jnp.finfo(rows.X.dtype),
    )
    vague = (2 * share + (root_count * share) ** 2 > TRUSTED_ERROR) | (
        residuals < float(limits.tiny)
    )
    return residuals, jnp.any(real & vague | ~(residuals < float(limits.max)))


def _truncated(summary: Summary, rcond: Array, k: int, dtype: Any) -> tuple[Array, Array, Array]:
    """The solution without the singular values under `rcond`, with the rank and the status."""
    frozen, rcond = lax.stop_gradient((summary, rcond))
    path = svd_path(frozen, False)
    cut = zero_unless((rcond > 0) & (rcond < 1), rcond) * path.singular[0]
    kept = path.singular > cut
    inside, error = path._replace(
        singular=zero_unless(kept, path.singular), data_error=0 * cut
    ).fit(0 * cut)
    x, rank = path.right.T @ inside, jnp.sum(kept, dtype=jnp.int32)
    least = NEGLIGIBLE * frozen.y_std * reciprocal(path.singular[0])
    trusted = jnp.all(norm(error) <= TRUSTED_ERROR * jnp.maximum(norm(inside), least))
    status = flag(~(trusted & representable(x, x[:1], frozen, dtype)), Status.ILL_CONDITIONED)
    # A value that is lost in rounding, though `rcond` would have kept it.
    lost = ((path.singular == 0) & (path.roundoff >= cut))[:k]
    status |= flag(jnp.any(lost), Status.RANK_DEFICIENT)

    def correction(_: Array, inputs: tuple[Summary, Array], moved: tuple[Summary, Array]) -> Array:
        """x = V S⁻¹ Vᵀ cov(a, b) on the kept axes, where S is diagonal but within a tie moves."""
        values, vectors, couplings, _ = factorise(moved[0]).eigenpairs(k)
        gains = zero_unless(jnp.arange(k) < inputs[1], reciprocal(values))[:, None]
        first = gains * (vectors @ moved[0].xy)
        second = gains * (couplings @ first)
        return vectors.T @ (first - second + gains * (couplings @ second))

    status = unless_invalid(summary.valid & ~jnp.isnan(rcond), status)
    return with_derivative(correction, x, (summary, rank)), rank, status
