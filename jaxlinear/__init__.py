"""Least squares, ridge, PCA and LDA as pure JAX functions, for `jit`, `vmap` and `grad`."""

from . import losses
from ._api.inputs import complete_rows
from ._descent.any_loss import Minimum, descend
from ._descent.trace import Trace
from ._diagnostics.compare import Comparison, compare
from ._diagnostics.gradient_check import GradientCheck, check_gradient
from ._models.eigenpairs import Eigenpairs, eigenpairs
from ._models.inference.inference import inference
from ._models.inference.result import Inference
from ._models.inference.vif import vif
from ._models.inference.wald import WaldTest
from ._models.lda.closed_form import lda
from ._models.lda.cross_validation import LDACV, lda_cv
from ._models.lda.fit import LDAFit
from ._models.lda.iterative import lda_gd
from ._models.pca.closed_form import pca
from ._models.pca.fit import PCAFit
from ._models.pca.iterative import pca_gd
from ._models.regression.closed_form import ols, ridge
from ._models.regression.cross_validation import RidgeCV, ridge_cv
from ._models.regression.curvature import Curvature, curvature
from ._models.regression.fit import LinearFit
from ._models.regression.grouped import ols_by_group
from ._models.regression.iterative import ols_gd, ridge_gd
from ._models.regression.lstsq import LeastSquares, lstsq, normal_equation
from ._models.regression.rolling import rolling_ols
from ._models.whitening import Whitening, whitening
from ._moments import ClassMoments, Moments, class_moments, moments
from ._status import FitError, FitWarning, Status

__version__ = "0.5.0"

__all__ = [
    "LDACV",
    "ClassMoments",
    "Comparison",
    "Curvature",
    "Eigenpairs",
    "FitError",
    "FitWarning",
    "GradientCheck",
    "Inference",
    "LDAFit",
    "LeastSquares",
    "LinearFit",
    "Minimum",
    "Moments",
    "PCAFit",
    "RidgeCV",
    "Status",
    "Trace",
    "WaldTest",
    "Whitening",
    "check_gradient",
    "class_moments",
    "compare",
    "complete_rows",
    "curvature",
    "descend",
    "eigenpairs",
    "inference",
    "lda",
    "lda_cv",
    "lda_gd",
    "losses",
    "lstsq",
    "moments",
    "normal_equation",
    "ols",
    "ols_by_group",
    "ols_gd",
    "pca",
    "pca_gd",
    "ridge",
    "ridge_cv",
    "ridge_gd",
    "rolling_ols",
    "vif",
    "whitening",
]
