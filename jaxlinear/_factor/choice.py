"""The square factor that suits a summary."""

from jax import Array

from .._stats.deferred import DeferredSummary
from .._stats.summary import Summary
from .._stats.triangular import TriangularSummary
from .cholesky import Cholesky
from .factor import Method
from .fast import FastCholesky
from .qr import QRFactor
from .refined import RefinedFactor


def square_factor(
    summary: Summary,
    penalty: Array | None = None,
    method: Method = "auto",
    reveals_rank: bool = True,
) -> Cholesky | QRFactor | RefinedFactor:
    if isinstance(summary, TriangularSummary):
        return QRFactor(summary, penalty, method)
    if isinstance(summary, DeferredSummary):
        return RefinedFactor(summary, penalty, method)
    return (FastCholesky if summary.fast else Cholesky)(summary, penalty, method, reveals_rank)
