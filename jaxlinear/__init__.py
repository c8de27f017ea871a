"""Least squares, ridge, PCA and LDA as pure JAX functions, for `jit`, `vmap` and `grad`."""

from . import losses
from ._api.inputs import complete_rows
from ._api.status import FitError, FitWarning, Status
from ._descent.loop import Trace
from ._diagnostics.compare import Comparison, compare
from ._diagnostics.gradient_check import GradientCheck, check_gradient
from ._inference.inference import inference
from ._inference.result import Inference
from ._inference.vif import vif
from ._lda.closed_form import lda
from ._lda.cross_validation import LDACV, lda_cv
from ._lda.fit import LDAFit
from ._lda.iterative import lda_gd
from ._moments import ClassMoments, Moments, class_moments, moments
from ._pca.closed_form import pca
from ._pca.fit import PCAFit
from ._pca.iterative import pca_gd
from ._regression.closed_form import normal_equation, ols, ridge
from ._regression.cross_validation import RidgeCV, ridge_cv
from ._regression.curvature import Curvature, curvature
from ._regression.fit import LinearFit
from ._regression.grouped import ols_by_group
from ._regression.iterative import ols_gd, ridge_gd
from ._regression.rolling import rolling_ols

__version__ = "0.2.0"

__all__ = [
    "LDACV",
    "ClassMoments",
    "Comparison",
    "Curvature",
    "FitError",
    "FitWarning",
    "GradientCheck",
    "Inference",
    "LDAFit",
    "LinearFit",
    "Moments",
    "PCAFit",
    "RidgeCV",
    "Status",
    "Trace",
    "check_gradient",
    "class_moments",
    "compare",
    "complete_rows",
    "curvature",
    "inference",
    "lda",
    "lda_cv",
    "lda_gd",
    "losses",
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
]
